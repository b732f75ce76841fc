"""`preview` and the notebook view draw each target where it is."""

import numpy as np
from PIL import Image

from support.images import encode, textured
from support.records import write_records
from support.scenes import MASK_KEY, box_mask, detection_row, opened, png
from tonearm._audit.opening import Request
from tonearm._audit.preview import Sheet, preview
from tonearm._dataset.drawing import colour_of
from tonearm.targets import Keypoints, MultiLabel, Paired, Values

# Half of a tile's side, so that a stored pixel is shown as 2×2.
SIZE = 130
BOX = [20, 40, 60, 100]


def gray(seed=0):
    return np.repeat(textured(SIZE, SIZE, seed=seed)[:, :, :1], 3, axis=2)


def drawn(folder, rows, recipe=None, side=2 * SIZE, **options):
    """The result, and the tiles of the sheet's first row."""
    source = write_records(folder / "train.tfrecord", rows)
    result = preview(Request([str(source)], options), Sheet(folder / "a.png", recipe, 8))
    sheet = np.array(Image.open(result.out))
    return result, [sheet[10:, x:][:side, :side] for x in range(10, sheet.shape[1], side + 10)]


def extent(where):
    rows, columns = np.nonzero(where)
    return [columns.min() / 2, rows.min() / 2, (columns.max() + 1) / 2, (rows.max() + 1) / 2]


def coloured(tile):
    return np.ptp(tile, axis=2) > 30


def test_a_box_is_drawn_before_and_after_a_recipe_with_its_name_above(tmp_path):
    result, (before, after) = drawn(tmp_path, [detection_row(gray(), BOX)], "flip(1) | normalize")
    assert result.targets == ["objects"]
    assert extent(coloured(before)) == [20, 40 - 6, 60, 100]
    assert extent(coloured(after)) == [SIZE - 60, 40 - 6, SIZE - 20, 100]
    assert not coloured(before)[90:190, 50:110].any()


def test_masks_tint_their_own_pixels(tmp_path):
    mask = box_mask((SIZE, SIZE), BOX)
    row = {"image/encoded": encode(gray(), "PNG"), MASK_KEY: png(mask * 7)}
    _, (before, after) = drawn(tmp_path, [row], "flip(1)")
    assert extent(coloured(before)) == BOX
    assert extent(coloured(after)) == [SIZE - 60, 40, SIZE - 20, 100]
    row = detection_row(gray(), [0, 0, SIZE, SIZE]) | {"image/object/mask": [png(mask)]}
    _, (tile,) = drawn(tmp_path, [row])
    inside_the_box = np.pad(coloured(tile)[20:-20, 20:-20], 20)
    assert extent(inside_the_box) == BOX


def test_points_move_with_the_recipe(tmp_path):
    row = {"image": encode(gray(), "PNG"), "marks": [20.0, 30.0, 100.0, 90.0]}
    _, (before, after) = drawn(tmp_path, [row], "flip(1)", targets={"m": Keypoints("marks")})
    assert tuple(before[60, 40]) == tuple(after[60, 2 * SIZE - 40]) == colour_of(0)
    assert tuple(before[180, 200]) == tuple(after[180, 2 * SIZE - 200]) == colour_of(1)


def test_a_pair_has_a_tile_of_its_own(tmp_path):
    high, low = textured(300, 300), textured(150, 150, seed=1)
    row = {"image": encode(high, "PNG"), "low": encode(low, "PNG")}
    _, tiles = drawn(tmp_path, [row], "flip(1) | normalize", 150, targets={"low": Paired("low")})
    np.testing.assert_array_equal(tiles[1], low)
    np.testing.assert_array_equal(tiles[3], low[:, ::-1])


def test_an_image_with_a_bad_annotation_is_still_shown(tmp_path):
    rows = [detection_row(gray(), [60, 40, 20, 100])]
    rows += [detection_row(gray(seed), BOX) for seed in (1, 2)]
    result, tiles = drawn(tmp_path, rows, "flip(1)")
    assert result.records == [0, 1, 2]
    assert "inverted" in str(result)
    assert [coloured(tile).any() for tile in tiles] == [False, False, True, True, True, True]


def test_a_notebook_shows_rows_as_captions_that_stay_text(tmp_path):
    rows = [{"image": encode(gray()), "tags": [b"<b>", b"dog"], "pose": [0.25, -3.0]}] * 2
    data = opened(tmp_path, rows, targets={"tags": MultiLabel("tags"), "pose": Values("pose")})
    assert "<figcaption>tags: &lt;b&gt;, dog<br>pose: 0.25, -3</figcaption>" in data._repr_html_()
