"""The path to a GPU. All but the streams also runs on the CPU, as a device that is 'remote'."""

import threading

import pytest

import tonearm
from support.records import damage_record, small_rows, write_records

torch = pytest.importorskip("torch")
Torch = pytest.importorskip("tonearm._loading.frameworks").Torch
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def on_device(request, monkeypatch):
    def loader(*arguments, **options):
        return tonearm.Loader(*arguments, framework="torch", device=request.param, **options)

    if request.param == "cpu":
        monkeypatch.setattr(Torch, "is_remote_device", property(lambda self: bool(self._device)))
    return loader


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(
    ("recipe", "sent"),
    [
        ("imagenet_train(24)", "uint8"),
        ("resize(24) | value_range(-1, 1) | normalize(0.5, 0.25)", "uint8"),
        ("resize(24)", "uint8"),
        ("imagenet_train(24) | cutmix | cast('bfloat16')", "uint8"),
        ("imagenet_train(24) | mixup", "float32"),
        ("inception_train(24)", "float32"),
        ("cifar_train(24)", "float32"),
    ],
)
def test_batches_equal_the_cpus(photos, on_device, monkeypatch, recipe, sent, channels_last):
    options = {
        "fields": ("image", "label", "feature:image/filename"),
        "channels_last": channels_last,
    }
    expected = list(tonearm.Loader(photos, 8, recipe, framework="torch", **options))
    types, real = set(), Torch._tensor
    monkeypatch.setattr(
        Torch, "_tensor", lambda s, a: (a.ndim == 4 and types.add(a.dtype.name)) or real(s, a)
    )
    for batch, same in zip(on_device(photos, 8, recipe, **options), expected, strict=True):
        assert torch.equal(batch[0].cpu(), same[0])
        assert (batch[0].dtype, batch[0].stride()) == (same[0].dtype, same[0].stride())
        assert (batch[1].tolist(), batch[2]) == (same[1].tolist(), same[2])
    assert types == {sent}


def test_the_batch_that_was_sent_early_is_not_counted_as_delivered(photos, on_device):
    before = threading.active_count()
    loader = on_device(photos, 8, "resize(8)")
    batches = iter(loader)
    next(batches)
    assert loader.state_dict()["delivered"] == 8
    batches.close()
    assert threading.active_count() == before


def test_an_error_waits_for_its_batch(tmp_path, on_device):
    damage_record(path := write_records(tmp_path / "a", small_rows(12)), 5)
    batches = iter(on_device(tonearm.Dataset(path), 4))
    assert next(batches)[1].tolist() == [0, 1, 2, 3]
    with pytest.raises(tonearm.RecordError, match="record 5"):
        next(batches)


@needs_gpu
def test_memory_is_not_reused_while_a_kernel_reads_it(photos):
    sums = {}
    for device in ("cpu", "cuda"):
        loader = tonearm.Loader(photos, 5, "resize(256)", framework="torch", device=device)
        sums[device] = []
        for _ in range(5):
            for images, _ in loader:
                if device == "cuda":
                    # The sum runs long after the batch has been dropped.
                    torch.cuda._sleep(50_000_000)
                sums[device].append(images.sum())
    assert torch.stack(sums["cuda"]).tolist() == torch.stack(sums["cpu"]).tolist()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_a_missing_gpu_is_named(photos):
    with pytest.raises(tonearm.UsageError, match="finds none"):
        tonearm.Loader(photos, 8, framework="torch", device="cuda")
