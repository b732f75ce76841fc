"""Boxes and masks against torchvision's v2 transforms, at fixed parameters."""

import numpy as np
import pytest

from support.batches import drawn_steps, images_of
from support.images import textured, to_pillow
from support.records import dataset_of
from support.scenes import one_by_one, opened, scene_row

torch = pytest.importorskip("torch")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
v2 = pytest.importorskip("torchvision.transforms.v2")
F = v2.functional
# Its masks take the pixel at the corner unless they are resized as images.
EXACT = v2.InterpolationMode.NEAREST_EXACT
needs_make_params = pytest.mark.skipif(
    not hasattr(v2.Transform, "make_params"), reason="needs torchvision 0.21"
)


def resized(size, **options):
    def transform(value):
        if isinstance(value, tv_tensors.Mask):
            return F.resize_image(value, size, EXACT, **options)
        return F.resize(value, size, **options)

    return transform


FIXED = {
    "flip(1)": F.horizontal_flip,
    "vertical_flip(1)": F.vertical_flip,
    "crop((30, 41), top=5, left=9)": lambda value: F.crop(value, 5, 9, 30, 41),
    "center_crop((33, 80))": lambda value: F.center_crop(value, [33, 80]),
    "resize((31, 91))": resized([31, 91]),
    "resize_shorter(77)": resized([77]),
    "resize_shorter(77, max_side=89)": resized([77], max_size=89),
    "pad_to((70, 75))": lambda value: F.pad(value, [0, 0, 75 - 67, 70 - 49]),
    "quarter_turns(1)": lambda value: F.rotate(value, 90, expand=True),
    "rotate((25, 25))": lambda value: F.rotate(value, 25),
    "affine((10, 10), scale=(1.3, 1.3), shear=(8, 8))": lambda value: F.affine(
        value, 10, [0, 0], 1.3, [8, 0]
    ),
}


@pytest.mark.parametrize("recipe", FIXED)
def test_boxes_and_masks(tmp_path, recipe):
    data = opened(tmp_path, [scene_row(n, (49, 67), 5) for n in range(3)])
    for n, (objects, mask) in enumerate(one_by_one(data, recipe, "objects", "mask")):
        stored = data.sample(n)
        boxes = tv_tensors.BoundingBoxes(
            stored["objects"]["boxes"], format="XYXY", canvas_size=(49, 67)
        )
        theirs = F.clamp_bounding_boxes(FIXED[recipe](boxes)).numpy()
        left = (theirs[:, 2:] > theirs[:, :2]).all(axis=1)
        np.testing.assert_allclose(objects["boxes"], theirs[left], atol=2e-3)
        assert objects["labels"].tolist() == (np.flatnonzero(left) + 1).tolist()

        # Their padding is 0, so the ids are moved up by one.
        ids = FIXED[recipe](tv_tensors.Mask(stored["mask"][None] + 1))[0].numpy() - 1
        instances = FIXED[recipe](tv_tensors.Mask(stored["objects"]["masks"])).numpy()[left]
        # Their warps work in float32, which can tip a pixel on an edge.
        most = 0.002 if recipe.startswith(("rotate", "affine")) else 0
        assert np.mean(mask != ids) <= most
        assert np.mean(objects["masks"] != instances) <= most


@pytest.mark.parametrize("size", [(31, 91), (120, 13)])
def test_nearest_is_pillows(tmp_path, size):
    image = textured(49, 67)
    data = dataset_of(tmp_path, [image])
    expected = np.asarray(to_pillow(image).resize(size[::-1], 0))
    np.testing.assert_array_equal(images_of(data, f"resize({size}, 'nearest')")[0], expected)
    cropped = images_of(data, f"resize({size}, 'nearest') | crop(9, top=7, left=3)")[0]
    np.testing.assert_array_equal(cropped, expected[7:16, 3:12])


def assert_same_spread(ours, theirs):
    quantiles = [
        np.quantile(values, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0) for values in (ours, theirs)
    ]
    np.testing.assert_allclose(*quantiles, atol=0.07 * np.ptp(theirs))


@needs_make_params
def test_scale_jitter_and_zoom_out_draw_as_theirs_do():
    torch.manual_seed(0)
    image, records = torch.zeros(3, 49, 67), range(1500)
    sizes = [v2.ScaleJitter((100, 100)).make_params([image])["size"] for _ in records]
    assert_same_spread(
        [s[0][1][:2] for s in drawn_steps("scale_jitter(100)", 49, 67, records) if s], sizes
    )
    margins = [v2.RandomZoomOut().make_params([image])["padding"] for _ in records]
    windows = [steps[0][1] for steps in drawn_steps("zoom_out(p=1)", 49, 67, records)]
    assert_same_spread([(-x, -y, w + x - 67, h + y - 49) for y, x, h, w, *_ in windows], margins)


@needs_make_params
def test_iou_crop_draws_as_theirs_does(tmp_path):
    torch.manual_seed(0)
    data = opened(tmp_path, [scene_row(0, (49, 67), 5)] * 2)
    boxes = tv_tensors.BoundingBoxes(
        data.sample(0)["objects"]["boxes"], format="XYXY", canvas_size=(49, 67)
    )
    theirs = []
    for _ in range(400):
        drawn = v2.RandomIoUCrop().make_params([boxes])
        kept = int(drawn["is_within_crop_area"].sum()) if drawn else 5
        theirs.append((drawn.get("height", 49), drawn.get("width", 67), 10 * kept))
    samples = one_by_one(data.subset([0] * 1000), "iou_crop", "size", "objects")
    ours = [(*size, 10 * len(objects["boxes"])) for size, objects in samples]
    np.testing.assert_allclose(np.mean(ours, axis=0), np.mean(theirs, axis=0), rtol=0.07)


def test_letterbox_centres_the_image_on_its_fill(tmp_path):
    photo = textured(49, 67)
    (image,) = images_of(dataset_of(tmp_path, [photo]), "letterbox(100, fill=(1, 2, 3))")
    inside = np.asarray(to_pillow(photo).resize((100, 73), 2))
    assert np.abs(image[13:86].astype(int) - inside).max() <= 1
    assert (np.r_[image[:13], image[86:]] == (1, 2, 3)).all()
