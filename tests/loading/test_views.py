"""Several views of a record, mixing, output types, and the memory cache."""

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches
from support.images import encode, textured
from support.records import damage_record, dataset_of, small_rows, write_records
from tonearm import _image_formats as formats
from tonearm import ops
from tonearm._loading import pipeline

SIMCLR = "random_resized_crop(24) | flip | color_jitter(0.8, 0.8, 0.8, 0.2, p=0.8) | gaussian_blur"


def test_each_view_is_what_its_recipe_gives_alone(photos):
    recipes = {"a": SIMCLR, "b": "imagenet_eval(16, 20)", "c": "crop(9, top=20, left=30) | flip(1)"}
    together = list(tonearm.Loader(photos, 8, recipes))
    for number, recipe in enumerate(recipes.values()):
        alone = tonearm.Loader(photos, 8, recipe)
        assert_same_batches([(batch[number], batch[3]) for batch in together], alone)


def test_views_draw_apart_and_do_not_depend_on_which_are_asked_for(photos):
    recipes = {"a": SIMCLR, "b": SIMCLR}
    ((a, b),) = tonearm.Loader(photos, 45, recipes, fields=("a", "b"), threads=3)
    assert all((one != other).any() for one, other in zip(a, b, strict=True))
    assert_same_batches(tonearm.Loader(photos, 45, recipes, fields=("b",), threads=1), [(b,)])


def test_views_have_their_own_functions_and_cannot_spoil_each_other(photos):
    recipes = {
        "black": ["resize(8)", ops.Apply(lambda image, rng: image * 0)],
        "erased": "random_erasing(1) | resize(8)",
        "kept": [ops.Apply(lambda image, rng: image), "resize(8)"],
    }
    ((black, _, kept, display),) = tonearm.Loader(photos, 45, recipes, fields=(*recipes, "display"))
    assert not black.any()
    assert_same_batches(
        [(kept,), (display,)], [*tonearm.Loader(photos, 45, "resize(8)", fields=("image",))] * 2
    )


@pytest.fixture
def decodes(monkeypatch):
    calls, real = [], formats.pixels_of_pillow
    monkeypatch.setattr(formats, "pixels_of_pillow", lambda *a: calls.append(None) or real(*a))
    return calls


@pytest.fixture
def bitmaps(tmp_path):
    return dataset_of(tmp_path, [encode(textured(40, 50, seed=n), "BMP") for n in range(20)])


def test_views_share_one_decode(bitmaps, decodes):
    list(tonearm.Loader(bitmaps, 8, dict.fromkeys("abcd", SIMCLR)))
    assert len(decodes) == 20


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ({"label": "flip"}, {}, "cannot be called 'label'"),
        ({}, {}, "from 1 to"),
        ({"a": "flip"}, {"fields": ("image",)}, "no field 'image'"),
        ({"a": "vgg_eval", "b": "flip"}, {}, "same decode"),
        ({"a": "mixup", "b": "flip"}, {}, "several views"),
        ("normalize | rand_augment", {}, "needs uint8"),
        ("mixup | flip", {}, "must come before"),
        ("normalize | cast('uint8')", {}, "from 0 to 255"),
        ("solarize(0.2)", {}, "given as p="),
        ("rotate(9, fill=(1, 2))", {}, "each of 3 channels"),
        ("rand_augment(policy='torchvision', magnitude_std=1)", {}, "magnitude_std"),
        ("gaussian_blur(4)", {}, "odd"),
        ("rand_augment(2, 15)", {}, "from 0 to 10"),
        ("decode(reduce=True)", {"cache": "memory"}, "Choose one"),
        ("flip", {"cache_bytes": 5}, "Choose one with cache"),
        ("flip", {"cache": "memory", "cache_bytes": "lots"}, "number of bytes"),
    ],
)
def test_mistakes_are_named(photos, recipe, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.Loader(photos, 8, recipe, **options)


def test_stored_floats_are_refused_at_once_by_ops_that_need_bytes(tmp_path):
    data = dataset_of(tmp_path, [textured(9, 9).astype(np.float32)])
    with pytest.raises(tonearm.UsageError, match="stored as floats"):
        tonearm.Loader(data, 1, "color_jitter(0.4, p=0.01)")
    to_levels = ops.Apply(lambda image, rng: image.astype(np.uint8))
    assert (
        next(iter(tonearm.Loader(data, 1, [to_levels, "color_jitter(0.4)"])))[0].dtype == np.uint8
    )


class TestMixing:
    def batches(self, photos, mix, **options):
        """Each as (mixed images, soft labels, plain images, one-hot labels)."""
        loaders = (
            tonearm.Loader(photos, 7, f"resize(20) | unit{more}", one_hot=True, **options)
            for more in (f" | {mix}", "")
        )
        return [(*mixed, *plain) for mixed, plain in zip(*loaders, strict=True)]

    def test_mixup_blends_images_and_labels_alike(self, photos):
        shares = set()
        for mixed, soft, plain, hard in self.batches(photos, "mixup(1)"):
            own = soft[0, hard[0].argmax()]
            np.testing.assert_allclose(mixed, own * plain + (1 - own) * plain[::-1], atol=1e-6)
            np.testing.assert_allclose(soft, own * hard + (1 - own) * hard[::-1], atol=1e-6)
            shares.add(own)
        assert len(shares) == 7

    @pytest.mark.parametrize("channels_last", [True, False])
    def test_cutmix_swaps_one_box_and_labels_follow_its_area(self, photos, channels_last):
        for mixed, soft, plain, hard in self.batches(photos, "cutmix", channels_last=channels_last):
            if not channels_last:
                mixed, plain = mixed.transpose(0, 2, 3, 1), plain.transpose(0, 2, 3, 1)
            changed = (mixed != plain).any(axis=(0, 3))
            box = np.outer(changed.any(axis=1), changed.any(axis=0))
            np.testing.assert_array_equal(mixed, np.where(box[:, :, None], plain[::-1], plain))
            np.testing.assert_allclose(soft, hard + box.mean() * (hard[::-1] - hard), atol=1e-6)

    def test_with_both_each_batch_gets_one_and_p_spares_some(self, photos):
        many, kinds = photos.subset(list(range(42)) * 20), []
        for mixed, _, plain, _ in self.batches(many, "mixup(1, p=0.5) | cutmix(p=0.5)"):
            copied = (mixed == plain) | (mixed == plain[::-1])
            kinds.append("none" if (mixed == plain).all() else "cut" if copied.all() else "blend")
        assert [round(kinds.count(kind) / 30) for kind in ("none", "cut", "blend")] == [2, 1, 1]

    def test_an_op_that_never_applies_takes_no_turns_from_the_other(self, photos):
        batches = self.batches(photos, "cutmix(p=0) | mixup(9)")
        assert all((mixed != plain).any() for mixed, _, plain, _ in batches)

    def test_it_repeats_on_resume_and_leaves_out_skipped_records(self, tmp_path):
        damage_record(path := write_records(tmp_path / "a", small_rows(12)), 5)
        data = tonearm.Dataset(path, on_error="skip", num_classes=12)
        first, second = (tonearm.Loader(data, 4, "mixup(1)", threads=n) for n in (1, 3))
        with pytest.warns(tonearm.TonearmWarning, match="Skipped"):  # noqa: PT031
            batches = iter(first)
            next(batches)
            second.load_state_dict(first.state_dict())
            rest = list(batches)
            assert_same_batches(second, rest)
        np.testing.assert_allclose(rest[0][1].sum(axis=0)[4:8], [1, 0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32"])
def test_a_cast_gives_the_nearest_values_of_its_type(photos, dtype, framework):
    pytest.importorskip("jax")
    ((exact, _),) = tonearm.Loader(photos, 45, "resize(9, 'tf2')")
    ((cast, _),) = tonearm.Loader(
        photos, 45, f"resize(9, 'tf2') | cast('{dtype}')", framework=framework
    )
    assert cast.dtype.name == dtype
    expected = np.floor(exact + 0.5) if dtype == "uint8" else exact
    np.testing.assert_array_equal(np.asarray(cast), expected.astype(cast.dtype))


class TestMemoryCache:
    @pytest.mark.parametrize("budget", [None, 150_000, 0])
    @pytest.mark.parametrize("recipe", [SIMCLR, "random_erasing(1) | inception_train(20)"])
    def test_batches_are_the_same_with_and_without_it(self, photos, recipe, budget):
        options = {"shuffle": True, "fields": ("image", "label", "display", "feature:pair")}
        cached = tonearm.Loader(photos, 8, recipe, cache="memory", cache_bytes=budget, **options)
        plain = tonearm.Loader(photos, 8, recipe, **options)
        for _ in range(3):
            assert_same_batches(cached, plain)
        used = cached._runner.pipeline.job.cache_use()[0]
        assert (used > 0) == (budget != 0)
        assert used <= (10**6 if budget is None else budget)

    @pytest.mark.parametrize(("budget", "again"), [("1 MB", 0), (65_000, 10)])
    def test_later_epochs_decode_only_what_did_not_fit(self, bitmaps, decodes, budget, again):
        loader = tonearm.Loader(bitmaps, 8, SIMCLR, cache="memory", cache_bytes=budget)
        first, second = list(loader), list(loader)
        assert len(decodes) == 20 + again
        assert (first[0][0] != second[0][0]).any()

    def test_a_full_cache_of_the_usual_size_says_so_once(self, bitmaps, monkeypatch):
        monkeypatch.setattr(pipeline, "_USUAL_CACHE_BYTES", 65_000)
        list(loader := tonearm.Loader(bitmaps, 8, cache="memory"))
        with pytest.warns(tonearm.TonearmWarning, match="cache_bytes"):
            list(loader)
        list(loader)

    @pytest.mark.parametrize("cache", ["memory", None])
    def test_damage_below_the_window_is_found_with_and_without_it(self, tmp_path, cache):
        jpeg = encode(textured(200, 200))
        data = dataset_of(tmp_path, [jpeg[: len(jpeg) // 2] + b"\xff\xd9"])
        with pytest.raises(tonearm.RecordError, match="JPEG"):
            list(tonearm.Loader(data, 1, "crop(9)", cache=cache))
