"""Users' own functions."""

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, images_of
from tonearm import ops


def test_a_function_runs_between_native_ops(photos):
    def invert_in_place(image, rng):
        assert (image.shape, image.dtype) == ((20, 20, 3), np.uint8)
        image[:] = 255 - image
        return image[::-1]

    actual = images_of(photos, ["resize(20)", ops.Apply(invert_in_place), "crop(9) | unit"])
    expected = [(255 - image)[::-1][:9, :9] / 255 for image in images_of(photos, "resize(20)")]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_function_may_keep_its_input_and_change_the_form(photos):
    kept = []

    def to_gray(image, rng):
        kept.append(image)
        return image.mean(axis=2)

    actual = images_of(photos, ["imagenet_eval(8, 8)", ops.Apply(to_gray)], threads=1)
    np.testing.assert_array_equal(kept, images_of(photos, "imagenet_eval(8, 8)"))
    np.testing.assert_array_equal(actual, np.mean(kept, axis=3, keepdims=True))


def test_the_generator_is_seeded_for_the_sample(photos):
    noise = ops.Apply(lambda image, rng: rng.random((2, 2, 3)))
    one, several = (tonearm.Loader(photos, 45, noise, threads=threads) for threads in (1, 5))
    first_epoch = list(one)
    assert_same_batches(several, first_epoch)
    assert len(np.unique([first_epoch[0][0], next(iter(one))[0]])) > 2 * 45 * 12 - 3


def test_its_error_reaches_the_user_with_the_record_even_when_skipping(photos):
    def fail(image, rng):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        images_of(photos, ops.Apply(fail), on_error="skip")
    assert "record 0 (byte 0, photo0.jpg)" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda image, rng: None, "not NoneType"),
        (lambda image, rng: {"image": image}, "albumentations"),
        (lambda image, rng: image.transpose(2, 0, 1), "height × width × channels"),
    ],
)
def test_a_result_that_is_no_image_is_explained(photos, fn, message):
    with pytest.raises(tonearm.UsageError, match=message):
        images_of(photos, ops.Apply(fn))
