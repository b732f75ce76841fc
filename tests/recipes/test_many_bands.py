"""A recipe does to each of many bands what it does to that band alone."""

import numpy as np
import pytest

import tonearm
from support.batches import images_of
from support.images import banded
from support.records import dataset_of

PER_BAND = [
    "random_crop(17) | flip | vertical_flip | quarter_turns",
    "random_resized_crop(20)",
    *(f"resize((13, 57), method='{m}')" for m in ("bilinear", "bicubic", "tf1", "tf2", "nearest")),
    "rotate(30, fill=9) | affine(10, 0.2, shear=8, method='nearest')",
    "letterbox(32, fill=7) | zoom_out(p=1) | pad_to(150)",
    "gaussian_blur(5) | random_erasing(1) | brightness(20) | clip | cast('float16')",
]


def stored(folder, image, count=1):
    return dataset_of(folder, [image] * count, channels="stored")


@pytest.mark.parametrize("recipe", PER_BAND)
@pytest.mark.parametrize(("bands", "dtype"), [(2, "u1"), (7, "u1"), (30, "u1"), (5, "f4")])
def test_each_band_moves_as_it_would_alone(tmp_path, recipe, bands, dtype):
    image = banded(24, 40, bands).astype(dtype)
    together = images_of(stored(tmp_path / "all", image), recipe)[0]
    for band in (0, bands // 2, bands - 1):
        alone = images_of(stored(tmp_path / str(band), image[..., band, None]), recipe)[0]
        np.testing.assert_array_equal(together[..., band, None], alone, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_values_follow_numpy(tmp_path, dtype):
    image = banded(24, 40, 9).astype(dtype)
    data, values = stored(tmp_path, image), image.astype(float)
    mean, std = np.linspace(0.1, 0.9, 9), np.linspace(0.5, 0.2, 9)
    normalize, centre = tonearm.ops.Normalize(mean, std), values.mean(axis=(0, 1))
    for recipe, expected in [
        ([normalize], (values / 255 - mean) / std),
        ("contrast(2, 2)", (values - centre) * 2 + centre),
        ("standardize", (values - values.mean()) / values.std()),
    ]:
        np.testing.assert_allclose(images_of(data, recipe)[0], expected, atol=1e-4)
    planar = images_of(data, [normalize], channels_last=False)[0]
    np.testing.assert_array_equal(planar.transpose(1, 2, 0), images_of(data, [normalize])[0])


def test_padding_has_a_fill_for_each_band(tmp_path):
    photos = [banded(24, 40, 6), banded(30, 20, 6)]
    data = dataset_of(tmp_path, photos, channels="stored")
    expected = np.zeros((2, 32, 48, 6), np.uint8)
    expected[0, :30, :40] = expected[1, :30, :30] = range(6)
    expected[0, :24, :40], expected[1, :30, :20] = photos
    recipe = "pad_to(30, fill=(0, 1, 2, 3, 4, 5))"
    ((images, _),) = tonearm.Loader(data, 2, recipe, pad=16, shuffle=False)
    np.testing.assert_array_equal(images, expected)


def test_a_function_takes_and_gives_many_bands(tmp_path):
    photo = banded(24, 40, 7)
    recipe = [tonearm.ops.Apply(lambda image, rng: image[..., 1:]), tonearm.ops.Flip(1)]
    np.testing.assert_array_equal(images_of(stored(tmp_path, photo), recipe)[0], photo[:, ::-1, 1:])


@pytest.mark.parametrize(
    "recipe",
    ["hue(0.1)", "saturation(0.2)", "color_jitter(0.1)", "grayscale", "rand_augment", "normalize"],
)
def test_colour_ops_are_refused_up_front(tmp_path, recipe):
    with pytest.raises(tonearm.UsageError, match="these images have 6 bands"):
        tonearm.Loader(stored(tmp_path, banded(24, 40, 6)), 1, recipe)


def test_torch_gets_bands_first_and_resized_as_it_would(tmp_path):
    torch = pytest.importorskip("torch")
    image = banded(24, 40, 6).astype(np.float32) * 200
    data = stored(tmp_path, image)
    ((images, _),) = tonearm.Loader(data, 1, "resize((10, 50))", framework="torch")
    whole = torch.from_numpy(image).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(whole, (10, 50), mode="bilinear", antialias=True)
    torch.testing.assert_close(images, expected, rtol=1e-5, atol=0.1)
