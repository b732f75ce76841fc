import io

import numpy as np
import pytest
from PIL import Image

from support.batches import drawn_steps, images_of
from support.images import encode, textured, to_pillow
from support.records import dataset_of
from support.shared import shared
from tonearm import ops

torch = pytest.importorskip("torch")
transforms = pytest.importorskip("torchvision.transforms")

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def assert_within_levels(actual, image):
    expected = transforms.Normalize(MEAN, STD)(transforms.ToTensor()(image)).permute(1, 2, 0)
    levels = np.abs(actual - expected.numpy()) * STD * 255
    assert levels.mean() <= 0.5
    assert levels.max() <= 2.001


def opened(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


@pytest.mark.parametrize("source", ["drawn", "imagenet"])
def test_imagenet_eval(tmp_path, source):
    if source == "drawn":
        sizes = [(375, 500), (500, 333), (256, 257), (259, 256), (1, 1), (30, 900), (1500, 1100)]
        files = [encode(textured(*size)) for size in sizes]
    else:
        files = [file.read_bytes() for file in sorted(shared("data/imagenet-sample").iterdir())]
    theirs = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    for ours, file in zip(
        images_of(dataset_of(tmp_path, files), "imagenet_eval"), files, strict=True
    ):
        assert_within_levels(ours, theirs(opened(file)))


def test_imagenet_train_with_our_draws(tmp_path):
    file = encode(textured(300, 420))
    images = images_of(dataset_of(tmp_path, [file] * 10), "imagenet_train")
    for ours, steps in zip(images, drawn_steps("imagenet_train", 300, 420, range(10)), strict=True):
        theirs = transforms.functional.resized_crop(
            opened(file), *map(int, steps[0][1]), (224, 224)
        )
        flipped = ("mirror", []) in steps
        assert_within_levels(ours, transforms.functional.hflip(theirs) if flipped else theirs)


@pytest.mark.parametrize("size", [(375, 500), (40, 600), (9, 7)])
def test_random_resized_crop_draws_as_torchvision_does(size):
    count, blank = 4000, torch.empty(1, *size)
    torch.manual_seed(0)
    draw = transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)])
    ours = np.array([steps[0][1] for steps in drawn_steps("imagenet_train", *size, range(count))])
    for one, other in zip(ours.T, theirs.T, strict=True):
        gaps = [abs(np.mean(one <= value) - np.mean(other <= value)) for value in np.unique(other)]
        assert max(gaps) < 0.04


@pytest.mark.parametrize("side", range(3, 16))
def test_center_crop_rounds_and_pads_as_torchvision_does(tmp_path, side):
    image = textured(10, 11)
    (ours,) = images_of(dataset_of(tmp_path, [image]), ops.CenterCrop(side))
    np.testing.assert_array_equal(ours, transforms.CenterCrop(side)(to_pillow(image)))
