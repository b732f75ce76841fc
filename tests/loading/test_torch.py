import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches
from support.records import damage_record, small_rows, write_records

torch = pytest.importorskip("torch")


def first(photos, recipe="imagenet_train((12, 16))", **options):
    return next(iter(tonearm.Loader(photos, 5, recipe, **options)))


@pytest.mark.parametrize("channels_last", [True, False])
def test_tensors_are_nchw_in_the_memory_order_asked(photos, channels_last):
    fields = ("image", "display", "label", "feature:weight")
    arrays = first(photos, fields=fields)
    tensors = first(
        photos, fields=fields, framework="torch", channels_last=channels_last, device="cpu"
    )
    memory = torch.channels_last if channels_last else torch.contiguous_format
    for images in tensors[:2]:
        assert images.shape == (5, 3, 12, 16)
        assert images.is_contiguous(memory_format=memory)
    moved = [tensor.permute(0, 2, 3, 1) for tensor in tensors[:2]] + list(tensors[2:])
    assert_same_batches([[tensor.numpy() for tensor in moved]], [arrays])


@pytest.mark.parametrize("channels_last", [True, False])
def test_flattened_images_are_in_hwc_order(photos, channels_last):
    vectors, _ = first(photos, "scene(6) | flatten", framework="torch", channels_last=channels_last)
    np.testing.assert_array_equal(vectors, first(photos, "scene(6)")[0].reshape(5, 108))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataset_works_in_pytorchs_own_loader(tmp_path, start):
    data = tonearm.Dataset(write_records(tmp_path / "a.gz", small_rows(20)))
    expected = list(tonearm.Loader(data, 4))
    loader = torch.utils.data.DataLoader(data, 4, num_workers=2, multiprocessing_context=start)
    assert_same_batches(([part.numpy() for part in batch] for batch in loader), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_error_crosses_from_a_pytorch_worker(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(4)), 2)
    with pytest.raises(tonearm.RecordError, match="record 2"):
        list(torch.utils.data.DataLoader(tonearm.Dataset(path), 4, num_workers=1))


def test_pytorchs_samplers_can_be_the_order(photos):
    sampler = torch.utils.data.WeightedRandomSampler(torch.eye(45)[7], 3)
    ((indices,),) = tonearm.Loader(photos, 3, order=lambda epoch: sampler, fields=("index",))
    assert indices.tolist() == [7, 7, 7]
