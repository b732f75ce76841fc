"""Every fast path agrees with the plain one, for any recipe and any size."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support import reference
from support.batches import drawn_steps, images_of, op_by_op, portable_code
from support.images import encode, textured
from support.records import dataset_of
from support.shared import shared
from tonearm import ops

SIDES = st.one_of(st.integers(1, 4), st.integers(1, 70))
SIZES = st.tuples(SIDES, SIDES)
SOURCE_SIZES = st.one_of(SIZES, st.sampled_from([(1, 1), (1, 900), (700, 2), (150, 201)]))
CHANNELS = st.sampled_from([3, 3, 1])

CROPS = st.one_of(
    st.builds(ops.CenterCrop, SIZES),
    st.builds(ops.CropOrPad, SIZES),
    st.builds(ops.CentralCrop, st.floats(0.05, 1)),
    st.builds(ops.PadCrop, padding=st.integers(0, 9)),
    st.just(ops.DistortedBox()),
    st.sampled_from([ops.Flip(), ops.Flip(1)]),
)
TONES = st.sampled_from(
    [
        ops.Brightness(40),
        ops.Contrast(0.2, 1.8),
        ops.Standardize(),
        ops.Clip(-0.5, 200),
        ops.Normalize(0.4, 0.3),
        ops.ValueRange(-1, 1, source=(0, 255)),
    ]
)
COLOURS = st.sampled_from([ops.Saturation(0, 2), ops.Hue(0.5)])


def resizes(*methods):
    method = st.sampled_from(methods)
    return st.one_of(
        st.builds(ops.Resize, SIZES, method),
        st.builds(ops.RandomResizedCrop, SIZES, method=method),
        st.builds(ops.Cover, st.integers(1, 9), st.sampled_from(["center", "random"]), method),
        st.tuples(
            st.builds(ops.ResizeShorter, st.integers(1, 9), method), st.builds(ops.CropOrPad, SIZES)
        ),
    )


ANY_RESIZE = resizes("bilinear", "bicubic", "tf1", "tf2")
ON_ANY_PIXELS = st.sampled_from(
    [
        ops.VerticalFlip(1),
        ops.QuarterTurns(),
        ops.QuarterTurns(3),
        ops.Rotate(180, method="nearest"),
        ops.Affine(30, 0.3, (0.5, 2), 20, fill=7),
        ops.GaussianBlur(),
        ops.RandomErasing(1, value="random"),
    ]
)
ON_BYTES = st.sampled_from(
    [
        ops.ColorJitter(1, 1, 1, 0.5),
        ops.HsvJitter(0.5, 2, 1),
        ops.Solarize(),
        ops.RandAugment(9),
        ops.TrivialAugment(),
    ]
)
RECIPES = st.lists(
    st.one_of(CROPS, ANY_RESIZE, TONES, COLOURS, ON_ANY_PIXELS), min_size=1, max_size=6
)


def assert_close(actual, expected, recipe):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    # Standardising a nearly flat image magnifies rounding, by up to the root of its size.
    magnifies = ops.Standardize() in recipe
    tolerance = 0 if expected.dtype == np.uint8 else 2e-2 if magnifies else 1e-3
    np.testing.assert_allclose(actual * 1.0, expected * 1.0, rtol=0, atol=tolerance)


@settings(max_examples=150)
@given(RECIPES, SOURCE_SIZES, CHANNELS, st.sampled_from(["raw", "float", "JPEG", "PNG"]))
def test_fused_and_op_by_op_agree(tmp_path, recipe, size, channels, form):
    image = textured(*size)
    stored = {"raw": image, "float": image.astype(np.float32)}.get(form)
    data = dataset_of(
        tmp_path, [encode(image, form) if stored is None else stored], channels=channels
    )
    assert_close(images_of(data, recipe)[0], op_by_op(data, recipe), recipe)


@settings(max_examples=120)
@given(
    st.lists(st.one_of(CROPS, resizes("bilinear"), ON_ANY_PIXELS, ON_BYTES, ON_BYTES), max_size=6),
    SOURCE_SIZES,
    CHANNELS,
    st.sampled_from(["", "normalize(0.5, 0.2) | cast('float16')"]),
)
def test_augmentations_of_bytes_fuse_and_vectorise_exactly(tmp_path, recipe, size, channels, end):
    data = dataset_of(tmp_path, [encode(textured(*size))], channels=channels)
    (fused,) = images_of(data, [recipe, end])
    with portable_code():
        np.testing.assert_array_equal(fused, op_by_op(data, [recipe, end]), strict=True)


@settings(max_examples=150)
@given(RECIPES, SOURCE_SIZES, CHANNELS, st.booleans())
def test_vector_and_portable_kernels_give_the_same_bits(tmp_path, recipe, size, channels, last):
    data = dataset_of(tmp_path, [textured(*size)], channels=channels)
    (vector,) = images_of(data, recipe, channels_last=last)
    with portable_code():
        (portable,) = images_of(data, recipe)
    np.testing.assert_array_equal(
        vector if last else vector.transpose(1, 2, 0), portable, strict=True
    )


@settings(max_examples=150)
@given(
    st.lists(COLOURS, max_size=1),
    st.lists(st.one_of(CROPS, resizes("tf1", "tf2"), TONES), max_size=5),
    SIZES,
    CHANNELS,
)
def test_results_follow_the_plain_formulas(tmp_path, colours, others, size, channels):
    recipe, image = colours + others, textured(*size, channels)
    (actual,) = images_of(dataset_of(tmp_path, [image], channels=channels), recipe)
    assert_close(actual, reference.run_steps(image, *drawn_steps(recipe, *size)), recipe)


@settings(max_examples=150)
@given(SOURCE_SIZES, SIZES, st.sampled_from([0, 1]), CHANNELS, st.booleans())
@example((3000, 5), (2, 5), 1, 3, False)
def test_antialiased_resizes_are_pillows(tmp_path, source, size, method, channels, floats):
    image = textured(*source, channels).astype(np.float32 if floats else np.uint8)
    recipe = ops.Resize(size, ["bilinear", "bicubic"][method])
    (actual,) = images_of(dataset_of(tmp_path, [image], channels=channels), recipe)
    difference = np.abs(actual * 1.0 - reference.resize(image, *size, method))
    assert actual.dtype == image.dtype
    assert difference.max() <= (1e-3 if floats else 2)
    assert difference.size < 500 or difference.mean() < 0.15


@settings(max_examples=30)
@given(st.floats(-0.5, 0.5), st.floats(0, 3), st.floats(0, 2), CHANNELS)
def test_hsv_jitter_follows_colorsys(tmp_path, hue, saturation, value, channels):
    image = textured(20, 33, channels)
    image[0, :3] = [[0], [255], [90]]
    recipe = ops.HsvJitter((hue, hue), (saturation, saturation), (value, value))
    (actual,) = images_of(dataset_of(tmp_path, [image], channels=channels), recipe)
    np.testing.assert_allclose(actual, reference.hsv(image, hue, saturation, value), atol=0.51)


@given(SOURCE_SIZES, SIZES)
def test_cover_scales_as_little_as_it_can_and_crops_anywhere(source, size):
    ((resize, (_, centre)),) = drawn_steps(ops.Cover(size, method="tf2"), *source)
    spare = np.subtract(resize[1][:2], size)
    assert spare.min() == 0
    scale = max(np.divide(size, source))
    np.testing.assert_allclose(resize[1][:2], np.multiply(source, scale), atol=0.5)
    np.testing.assert_allclose(centre, [*spare / 2, *size], atol=0.5)
    if spare.max() < 9:
        samples = drawn_steps(ops.Cover(size, "random"), *source, range(200))
        assert {sum(steps[-1][1][:2]) for steps in samples} == set(range(int(spare.max()) + 1))


def test_statistics_of_a_large_white_image_do_not_overflow(tmp_path):
    image = np.full((700, 700, 3), 255, np.uint8)
    image[:9, :9] = textured(9, 9)
    (actual,) = images_of(dataset_of(tmp_path, [image]), "standardize")
    np.testing.assert_allclose(actual, reference.standardize(image), rtol=1e-5, atol=1e-5)


def assert_windows_equal_the_whole(folder, jpeg, count, decode="decode", channels=3):
    data = dataset_of(folder, [jpeg], channels=channels).subset([0] * count)
    boxes = [decode, "distorted_box((0, 1), (0.02, 5), min_covered=0) | flip | distorted_box"]
    whole_first = [decode, ops.Apply(lambda image, rng: image), boxes[1]]
    for window, expected in zip(images_of(data, boxes), images_of(data, whole_first), strict=True):
        np.testing.assert_array_equal(window, expected)


@settings(max_examples=100)
@given(
    SOURCE_SIZES,
    st.fixed_dictionaries(
        {
            "subsampling": st.sampled_from([0, 1, 2]),
            "progressive": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 3]),
        }
    ),
    st.sampled_from([ops.Decode(), ops.Decode("fast")]),
    CHANNELS,
)
def test_windowed_and_whole_decoding_agree(tmp_path, size, options, decode, channels):
    assert_windows_equal_the_whole(
        tmp_path, encode(textured(*size), **options), 12, decode, channels
    )


def test_windows_of_unusual_jpegs(tmp_path):
    files = sorted(shared("data/image-formats/jpeg").glob("*/*"))
    assert files
    for file in files:
        assert_windows_equal_the_whole(tmp_path, file.read_bytes(), 60)


@pytest.mark.parametrize(
    "recipe", ["imagenet_eval(32, 36)", "imagenet_train(24)", "resize(20, 'tf2') | standardize"]
)
def test_reduced_decoding_is_close_and_is_used(tmp_path, recipe):
    smooth = reference.resize(textured(30, 40), 601, 803, 1)
    data = dataset_of(tmp_path, [encode(smooth)]).subset([0] * 8)
    full, reduced = images_of(data, recipe), images_of(data, f"decode(reduce=True) | {recipe}")
    assert 0 < np.abs(np.subtract(full, reduced)).mean() < 0.1
