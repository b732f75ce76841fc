"""The augmentations against torchvision and timm: at fixed parameters, then in distribution."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.batches import drawn_steps, images_of
from support.images import textured, to_pillow
from support.records import dataset_of

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
auto_augment = pytest.importorskip("timm.data.auto_augment")
F = v2.functional
BILINEAR, NEAREST = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.NEAREST
# With no black and no white, so that stretching it changes it.
IMAGE = (textured(61, 84) * 0.7 + 30).astype(np.uint8)


def blurred(image, size, sigma):
    return F.to_pil_image(F.gaussian_blur(F.pil_to_tensor(image), size, sigma))


def difference(actual, expected):
    return np.abs(actual.astype(int) - np.atleast_3d(np.asarray(expected)))


# The oracle, and the most by which a level may differ.
FIXED = {
    "vertical_flip(1)": (F.vertical_flip, 0),
    **{f"quarter_turns({k})": (lambda i, k=k: i.rotate(90 * k, expand=True), 0) for k in range(4)},
    "grayscale": (lambda i: F.rgb_to_grayscale(i, len(i.getbands())), 0),
    "solarize(100)": (lambda i: F.solarize(i, 100), 0),
    "color_jitter(brightness=(1.6, 1.6))": (lambda i: F.adjust_brightness(i, 1.6), 0),
    "color_jitter(contrast=(0.3, 0.3))": (lambda i: F.adjust_contrast(i, 0.3), 0),
    "color_jitter(contrast=(1.9, 1.9))": (lambda i: F.adjust_contrast(i, 1.9), 0),
    "color_jitter(saturation=(1.7, 1.7))": (lambda i: F.adjust_saturation(i, 1.7), 0),
    "color_jitter(hue=(0.2, 0.2))": (lambda i: F.adjust_hue(i, 0.2), 6),
    "color_jitter(hue=(-0.4, -0.4))": (lambda i: F.adjust_hue(i, -0.4), 6),
    "gaussian_blur(23, 1.7)": (lambda i: blurred(i, 23, 1.7), 1),
    "gaussian_blur(3, 5)": (lambda i: blurred(i, 3, 5.0), 1),
    "rotate((25, 25), fill=9)": (lambda i: F.rotate(i, 25, BILINEAR, fill=9), 1),
    "rotate((-70, -70), method='nearest')": (lambda i: F.rotate(i, -70, NEAREST), 255),
    "affine((20, 20), 0, (1.3, 1.3), (15, 15), shear_y=(-8, -8))": (
        lambda i: F.affine(i, 20, [0, 0], 1.3, [15, -8], BILINEAR),
        1,
    ),
}


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("recipe", FIXED)
def test_fixed_parameters_give_torchvisions_pixels(tmp_path, recipe, channels):
    image, (oracle, most) = IMAGE[:, :, :channels].copy(), FIXED[recipe]
    (actual,) = images_of(dataset_of(tmp_path, [image], channels=channels), recipe)
    gap = difference(actual, oracle(to_pillow(image)))
    assert gap.max() <= most
    assert (gap > 0).mean() < 0.02


def outcomes(tmp_path, recipe, count):
    data = dataset_of(tmp_path, [IMAGE]).subset([0] * count)
    return np.concatenate([images for images, _ in tonearm.Loader(data, count, recipe)])


def distinct(images):
    """Each different image, with how often it occurs."""
    counts = Counter(image.tobytes() for image in images)
    shape = images[0].shape
    return [(np.frombuffer(key, np.uint8).reshape(shape), times) for key, times in counts.items()]


def share_of_each(images, candidates):
    """Each image must be one of the candidates, which is then counted."""
    counts = Counter()
    for image, times in distinct(images):
        gaps = [(difference(image, candidate) > 1).mean() for candidate in candidates]
        # A pixel that lies right on the edge of a fill may fall either way.
        assert min(gaps) < 0.005
        counts[np.argmin(gaps)] += times
    return np.array([counts[number] for number in range(len(candidates))]) / len(images)


def assert_same_distribution(ours, transform):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    theirs = np.stack([np.asarray(transform(to_pillow(IMAGE))) for _ in ours])
    candidates = [image for image, _ in distinct(theirs)]
    shares = [share_of_each(images, candidates) for images in (ours, theirs)]
    assert (shares[0] > 0).sum() == (shares[1] > 0).sum() > 15
    assert np.abs(shares[0] - shares[1]).max() < 0.04


@pytest.mark.parametrize("magnitude", [4, 9])
def test_rand_augment_is_timms(tmp_path, magnitude):
    options = {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BILINEAR}
    transform = auto_augment.rand_augment_transform(f"rand-m{magnitude}-n1-inc1", options)
    ours = outcomes(tmp_path, f"rand_augment(1, {magnitude}, magnitude_std=0)", 1500)
    assert_same_distribution(ours, transform)


@pytest.mark.parametrize("magnitude", [9, 26])
def test_rand_augment_is_torchvisions(tmp_path, magnitude):
    ours = outcomes(tmp_path, f"rand_augment(1, {magnitude}, policy='torchvision')", 1500)
    assert_same_distribution(ours, v2.RandAugment(1, magnitude, interpolation=BILINEAR))


@pytest.mark.parametrize(
    ("recipe", "transform"),
    [
        ("trivial_augment", v2.TrivialAugmentWide(interpolation=BILINEAR)),
        (
            "color_jitter(0.4, 0.4, 0.4, 0.1, p=0.8)",
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        ),
        (
            "affine(10, (0.3, 0.05), (0.8, 1.1), 5)",
            v2.RandomAffine(10, (0.3, 0.05), (0.8, 1.1), 5, BILINEAR),
        ),
        (
            "random_erasing(0.7)",
            v2.Compose([v2.PILToTensor(), v2.RandomErasing(0.7), v2.ToPILImage()]),
        ),
        (
            "rand_augment",
            auto_augment.rand_augment_transform(
                "rand-m9-mstd0.5-inc1", {"img_mean": (124, 116, 104), "interpolation": 2}
            ),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_random_parameters_change_images_as_much(tmp_path, recipe, transform):
    ours = outcomes(tmp_path, recipe, 2000)
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    theirs = np.stack([np.asarray(transform(to_pillow(IMAGE))) for _ in ours])
    changes = [np.sort(difference(images, IMAGE).mean(axis=(1, 2, 3))) for images in (ours, theirs)]
    # The Kolmogorov-Smirnov distance, with a little slack for rounding.
    below = [[np.searchsorted(c, changes[1] + 0.05, "right") / len(c)] for c in changes]
    assert np.abs(np.subtract(*below)).max() < 0.06


def test_a_shift_is_torchvisions(tmp_path):
    recipe = "affine(translate=(0.4, 0.2), fill=(1, 2, 3))"
    (((_, matrix),),) = drawn_steps(recipe, *IMAGE.shape[:2])
    (actual,) = images_of(dataset_of(tmp_path, [IMAGE]), recipe)
    assert matrix[2] or matrix[5]
    expected = F.affine(to_pillow(IMAGE), 0, [-matrix[2], -matrix[5]], 1, 0, fill=[1, 2, 3])
    np.testing.assert_array_equal(actual, expected)


def test_erasing_noise_is_normal(tmp_path):
    plain, erased = (
        outcomes(tmp_path, f"normalize | random_erasing({p}, value='random')", 50) for p in (0, 1)
    )
    noise = erased[plain != erased]
    assert abs(noise.mean()) < 0.01
    assert abs(noise.std() - 1) < 0.01
    assert np.mean(np.abs(noise) > 2) == pytest.approx(0.0455, abs=0.003)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("channels_last", [True, False])
def test_casts_round_as_pytorch_does(tmp_path, dtype, channels_last):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(90, 70, 3)) * 10.0 ** rng.integers(-9, 7, (90, 70, 3))).astype("f4")
    values[0, :8, 0] = [np.inf, -np.inf, np.nan, 65519.9, 65520, 2**-25, 1 + 2**-11, 1 + 2**-8]
    data = dataset_of(tmp_path, [values])
    (cast,) = images_of(data, f"cast('{dtype}')", framework="torch", channels_last=channels_last)
    expected = torch.from_numpy(values).permute(2, 0, 1).to(getattr(torch, dtype))
    torch.testing.assert_close(cast, expected, rtol=0, atol=0, equal_nan=True)
