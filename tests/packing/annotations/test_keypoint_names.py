"""A keypoint's name decides what a flip does with it, and which sets it can join."""

import pytest

import tonearm
from support.annotated import HEIGHT, WIDTH, write
from support.images import encode, textured

POINTS = [20, 10, 2, 10, 5, 2, 30, 6, 2]
FACE = ["nose", "left_eye", "right_eye"]


def pack(folder, out, *name_lists, **options):
    """One image, with an object for each list of names."""
    name, kinds = f"{folder.name}.png", list(enumerate(name_lists, 1))
    write(folder / name, encode(textured(HEIGHT, WIDTH, seed=ord(name[0])), "PNG"))
    content = {
        "images": [{"id": 1, "file_name": name, "height": HEIGHT, "width": WIDTH}],
        "categories": [{"id": n, "name": f"kind {n}", "keypoints": names} for n, names in kinds],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": n, "bbox": [2, 2, 30, 15], "keypoints": POINTS}
            for n, _ in kinds
        ],
    }
    labels = write(folder.with_suffix(".json"), content)
    return tonearm.pack(folder, out, labels=labels, **options)


def flipped_heights(out):
    (((objects,),),) = tonearm.Loader(tonearm.Dataset(out), 1, "flip(p=1)", fields=("objects",))
    return objects["keypoints"][:, :, 1].round().tolist()


@pytest.mark.parametrize(
    "pair",
    [
        ("left_eye", "right_eye"),
        ("Left Eye", "Right Eye"),
        ("EYE_LEFT", "EYE_RIGHT"),
        ("LEye", "REye"),
        ("l_eye", "r_eye"),
        ("eye.L", "eye.R"),
    ],
)
def test_left_and_right_swap_however_they_are_written(src, out, pair):
    pack(src, out, ["lip", *pair])
    assert flipped_heights(out) == [[10, 6, 5]]


def test_one_classes_pairs_are_not_applied_to_another(src, out):
    with pytest.raises(tonearm.SchemaError, match="in different ways") as caught:
        pack(src, out, FACE, ["stem", "top", "bottom"])
    pack(src, out, FACE, ["stem", "top", "bottom"], **caught.value.suggestions[0])
    assert flipped_heights(out) == [[10, 5, 6]] * 2


def test_points_in_another_order_are_not_appended(tmp_path, out):
    pack(tmp_path / "a", out, FACE)
    assert pack(tmp_path / "b", out, FACE, append=True).added == {"train": 1}
    with pytest.raises(tonearm.TonearmError, match="the set's are nose, left_eye, right_eye"):
        pack(tmp_path / "c", out, ["nose", "right_eye", "left_eye"], append=True)
    with pytest.raises(tonearm.TonearmError, match="different keypoints"):
        pack(tmp_path / "c", out, FACE[::-1], append=True)
    assert len(tonearm.Dataset(out)) == 2
