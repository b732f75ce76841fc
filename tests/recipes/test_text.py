"""Recipes as text and as objects."""

import numpy as np
import pytest

import tonearm
from support.batches import drawn_steps, images_of
from support.images import textured
from support.records import dataset_of
from tonearm import ops
from tonearm._recipes.op import eval_recipe_of
from tonearm._recipes.plan import Plan
from tonearm._recipes.presets import PRESETS
from tonearm._recipes.text import to_ops, to_text


def test_text_and_objects_are_one_recipe():
    objects = [ops.RandomResizedCrop(224), ops.Flip(), ops.Normalize()]
    assert to_ops("random_resized_crop(224) | flip | normalize") == objects
    assert to_ops("\n random_resized_crop(size=224)  # first\n | flip()\n | normalize\n") == objects
    assert to_ops("imagenet_train") == to_ops([objects[0], "flip | normalize"]) == objects


@pytest.mark.parametrize(
    "text",
    [
        *PRESETS,
        "decode(exif=True) | crop([3, 4], left=2) | pad_crop(padding=2) | hue(-0.1, 0.3)",
        "value_range(0, 1, source=(-1, 1)) | clip(high=0.5) | normalize(0.5, [0.1, 0.2, 0.3])",
    ],
)
def test_a_recipe_prints_as_text_that_reads_back(text):
    assert to_ops(to_text(to_ops(text))) == to_ops(text)


def test_a_leading_decode_overrides_a_presets():
    assert to_ops("decode(exif=True) | vgg_eval") == [
        ops.Decode(exif=True),
        *to_ops("vgg_eval")[1:],
    ]
    assert to_ops("flip | vgg_eval")[:2] == [ops.Decode("fast"), ops.Flip()]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("flpi", "Did you mean 'flip'"),
        ("normalise", "Did you mean 'normalize'"),
        ("RandomCrop(3)", "Did you mean 'random_crop'"),
        ("imagenet_trian(224)", "Did you mean 'imagenet_train'"),
        ("resize(3, 'bicubc')", "Did you mean 'bicubic'"),
        ("resize", r"It is resize\(size, method='bilinear'\)"),
        ("resize(sise=3)", "It is resize"),
        ("resize(224, 224)", r"\(224, 224\)"),
        ("resize(0)", "size must be from 1"),
        ("resize(2.5)", "whole number"),
        ("resize(60000)", "over the limit"),
        ("flip(2)", "from 0 to 1"),
        ("contrast(2, 1)", "high must be from 2"),
        ("flip | decode", "must be the recipe's first op"),
        ("flatten | flip", "before flatten"),
        ("standardize | value_range(0, 1)", "source="),
        ("normalize((124, 117, 104), 58)", "white=255"),
        ("vgg_eval(300)", "does not fit"),
        ("flip |", "cannot be read"),
        ("flip, normalize", "not an op"),
        ("resize(len('ab'))", "plain numbers"),
        ("__import__('os').getcwd()", "not an op"),
        ("(" * 4000, "cannot be read"),
        (" | ".join(["flip"] * 101), "over the limit"),
        ("flip " * 3000, "over the limit"),
        ([ops.Flip], r"Flip\(...\)"),
        ([np.fliplr], "ops.Apply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_a_wrong_recipe_says_what_is_wrong(recipe, message):
    with pytest.raises(tonearm.UsageError, match=message):
        Plan(recipe)


@pytest.mark.parametrize(
    "recipe",
    [
        "normalize",
        "unit | normalize",
        "value_range(-1, 1) | normalize",
        "normalize((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), white=255)",
    ],
)
def test_normalize_means_the_same_on_any_scale(tmp_path, recipe):
    image = textured(5, 6)
    expected = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(
        images_of(dataset_of(tmp_path, [image]), recipe)[0], expected, atol=1e-5
    )


def test_each_op_draws_for_itself():
    ((first, second),) = drawn_steps("contrast(0.5) | contrast(0.5)", 9, 9)
    assert first != second
    assert drawn_steps("hue(0.1) | contrast(0.5) | contrast(0.5)", 9, 9)[0][1:] == [first, second]


@pytest.mark.parametrize(
    ("recipe", "channels", "message"),
    [("random_crop(9)", 3, "5x6 where the recipe crops 9x9"), ("normalize", 1, "3 channels")],
)
def test_a_recipe_that_does_not_fit_an_image_is_never_skipped(tmp_path, recipe, channels, message):
    data = dataset_of(tmp_path, [textured(5, 6)], channels=channels, on_error="skip")
    with pytest.raises(tonearm.RecordError, match=message):
        images_of(data, recipe)


def test_one_kind_of_warp_leaves_anothers_draws_alone():
    (alone,), (after,) = (
        drawn_steps(recipe, 20, 30) for recipe in ("affine(30)", "rotate(0) | affine(30)")
    )
    assert after[1:] == alone


@pytest.mark.parametrize(
    ("recipe", "is_kept"),
    [
        *(
            (text, True)
            for text in ("rotate((90, 90))", "gaussian_blur(5, 2.0)", "solarize", "grayscale")
        ),
        *(
            (text, True)
            for text in ("quarter_turns(1)", "color_jitter((0.5, 0.5))", "vertical_flip(1)")
        ),
        *(
            (text, False)
            for text in ("rotate(9)", "gaussian_blur", "grayscale(0.2)", "quarter_turns")
        ),
        *(
            (text, False)
            for text in ("affine(0, 0.1)", "color_jitter(hue=0.1)", "random_erasing(1)")
        ),
    ],
)
def test_validation_keeps_only_augmentations_with_no_chance_in_them(recipe, is_kept):
    assert eval_recipe_of(to_ops(recipe)) == to_ops(recipe) * is_kept


@pytest.mark.parametrize("size", [(64, 256), (256, 64), (60, 64), 64])
def test_the_eval_form_of_a_resized_crop_sees_most_of_an_image_of_its_shape(tmp_path, size):
    height, width = size if isinstance(size, tuple) else (size, size)
    rows, columns = np.indices((height, width), np.uint8)
    data = dataset_of(tmp_path, [np.dstack([rows, columns, rows])])
    (image,) = images_of(data, eval_recipe_of([ops.RandomResizedCrop(size)]))
    assert image.shape[:2] == (height, width)
    seen = (int(np.ptp(image[..., 0])) + 1) * (int(np.ptp(image[..., 1])) + 1)
    assert 0.72 < seen / (height * width) < 0.82
