import io
import multiprocessing
import pickle

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.batches import images_of, run_python
from support.images import banded, encode, textured, to_pillow
from support.records import write_records
from tonearm import ops

RANDOM = "random_resized_crop(16) | flip | rand_augment | normalize | random_erasing"
IMAGE = textured(40, 56)


def loaded(folder, row, recipe, reading=None, **options):
    data = tonearm.Dataset(write_records(folder / "a", [row]), label=False, **reading or {})
    ((images,),) = tonearm.Loader(data, 1, recipe, fields=("image",), **options)
    return images[0]


def files_of(photos):
    return photos.column("image/encoded")


@pytest.mark.parametrize(
    "recipe",
    [
        None,
        "imagenet_eval(24, 32)",
        "inception_eval(31)",
        "decode(reduce=True) | resize(5)",
        "resize(8) | unit | cast('float16') | flatten",
        RANDOM,
        ["resize(8)", ops.Apply(lambda image, rng: image + rng.normal(size=image.shape))],
    ],
)
def test_calls_in_order_give_a_loaders_first_epoch(photos, recipe):
    transform = tonearm.transform(recipe, seed=5)
    for file, expected in zip(files_of(photos), images_of(photos, recipe, seed=5), strict=True):
        np.testing.assert_array_equal(transform(file), expected, strict=True)


def test_an_index_and_an_epoch_give_that_records_draws(photos):
    loader = tonearm.Loader(photos, 4, RANDOM, shuffle=True, seed=3, fields=("image", "index"))
    loader.set_epoch(7)
    transform, files = tonearm.transform(RANDOM, seed=3), files_of(photos)
    for image, index in zip(*next(iter(loader)), strict=True):
        np.testing.assert_array_equal(transform(files[index], index=index, epoch=7), image)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_every_form_of_an_image_gives_the_same(tmp_path, mode, channels):
    image = to_pillow(textured(40, 56, 4)).convert(mode)
    (path := tmp_path / "a.png").write_bytes(file := encode(image, "PNG"))
    expected = loaded(tmp_path, {"image/encoded": file}, "resize(20)", {"channels": channels})
    forms = [file, bytearray(file), path, str(path), image, Image.open(path)]
    if mode in ("RGB", "L"):
        forms += [np.asarray(image), np.asfortranarray(image)]
    for form in forms:
        actual = tonearm.transform("resize(20)", channels=channels)(form)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_only_the_recipe_turns_a_photo_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = encode(IMAGE, "PNG", exif=exif)
    for form in (file, Image.open(io.BytesIO(file))):
        np.testing.assert_array_equal(tonearm.transform()(form), IMAGE)
        upright = tonearm.transform("decode(exif=True)")(form)
        np.testing.assert_array_equal(upright, np.rot90(IMAGE, -1))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", ">u2", "float32", "float64"])
def test_arrays_of_any_type_and_band_count_are_raw_records(tmp_path, dtype):
    array = banded(20, 24, 6).astype(dtype)
    name = array.dtype.name
    reading = {"shape": array.shape, "dtype": name, "channels": "stored"}
    expected = loaded(tmp_path, {"image": array.astype(name).tobytes()}, "resize(9)", reading)
    actual = tonearm.transform("resize(9)", channels="stored")(array)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_16_bit_files_keep_every_bit_unless_bytes_are_asked_for():
    values = IMAGE[:, :, 0].astype(np.uint16) * 255
    file = encode(Image.fromarray(values), "PNG")
    for form in (file, Image.open(io.BytesIO(file))):
        np.testing.assert_array_equal(tonearm.transform(channels=1)(form)[:, :, 0], values)
        cut = tonearm.transform(channels=1, dtype="uint8")(form)
        np.testing.assert_array_equal(cut[:, :, 0], (values >> 8).astype(np.uint8), strict=True)


def test_floats_from_0_to_1_are_normalised_as_bytes_are():
    normalize = tonearm.transform("normalize")
    np.testing.assert_allclose(normalize(IMAGE / 255), normalize(IMAGE), atol=1e-5)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_layouts_are_a_loaders(tmp_path, framework, channels_last):
    pytest.importorskip(framework)
    options, file = {"framework": framework, "channels_last": channels_last}, encode(IMAGE)
    expected = loaded(tmp_path, {"image/encoded": file}, "unit", **options)
    actual = pickle.loads(pickle.dumps(tonearm.transform("unit", **options)))(file)
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_used_transform_pickles_and_goes_on():
    transform = tonearm.transform(RANDOM)
    first = transform(IMAGE)
    second = pickle.loads(pickle.dumps(transform))(IMAGE)
    np.testing.assert_array_equal(second, transform(IMAGE))
    assert not np.array_equal(first, second)


class Repeated:
    def __init__(self):
        self.transform = tonearm.transform(RANDOM)

    def __len__(self):
        return 4

    def __getitem__(self, _):
        return self.transform(IMAGE)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("persistent", [False, True])
def test_data_loader_workers_and_epochs_draw_differently_and_follow_the_seed(persistent):
    torch = pytest.importorskip("torch")

    def two_epochs():
        loader = torch.utils.data.DataLoader(
            Repeated(),
            num_workers=2,
            persistent_workers=persistent,
            multiprocessing_context="fork",
            generator=torch.Generator().manual_seed(1),
        )
        return [image.numpy().tobytes() for _ in range(2) for image in loader]

    images = two_epochs()
    assert len(set(images)) == 8
    assert two_epochs() == images


@pytest.mark.filterwarnings("ignore:.*fork")
def test_copies_in_a_process_pool_draw_differently():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        images = pool.map(tonearm.transform(RANDOM), [IMAGE] * 4, chunksize=1)
    assert len({image.tobytes() for image in images}) == 4


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("absent.jpg", r"absent\.jpg: "),
        (encode(IMAGE)[:-200], "the JPEG"),
        (b"photo.jpg", "no known format"),
        (Image.open(io.BytesIO(encode(IMAGE)[:-200])), "cannot be decoded"),
        (IMAGE.transpose(2, 0, 1), "channels last"),
        (IMAGE[None], r"shape \(1, 40, 56, 3\)"),
        (IMAGE[:0], "shape"),
        (IMAGE > 9, "bool"),
        (None, "not NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_an_error_that_says_why(image, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.transform("resize(8)")(image)


@pytest.mark.parametrize("recipe", ["resize(8) | mixup", "iou_crop", "yolo_train", "cover"])
def test_ops_that_need_more_than_an_image_are_refused(recipe):
    with pytest.raises(tonearm.UsageError, match="needs a Loader"):
        tonearm.transform(recipe)


def test_it_imports_no_framework():
    code = """
        import sys, numpy, tonearm
        tonearm.transform("imagenet_train")(numpy.zeros((9, 9), "uint8"))
        assert not {"torch", "jax"} & sys.modules.keys()
    """
    assert run_python(code).stderr == ""
