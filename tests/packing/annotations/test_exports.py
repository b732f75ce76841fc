"""What annotation tools export opens from the export's root, and packs to the same samples."""

import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.annotated import (
    CLASSES,
    SCENES,
    coco_of,
    voc_of,
    write,
    write_images,
    write_labels,
)
from support.exports import (
    IDS,
    create_ml,
    cvat,
    cvat_yolo,
    label_studio,
    label_studio_coco,
    label_studio_min,
    labelme,
    pascal_voc,
    roboflow_retinanet,
    ultralytics,
)
from support.images import encode
from support.packing import snapshot

COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [9, 9, 9]])


def scenes_in(data):
    names, found = data.targets["objects"].classes, {}
    for position, file in enumerate(data.column("image/filename")):
        objects = data.sample(position)["objects"]
        pairs = zip(objects["labels"], objects["boxes"].round(3).tolist(), strict=True)
        found[file.decode()] = [(names[label], *box) for label, box in pairs]
    return found


EXPORTS = [
    *(cvat, cvat_yolo, labelme, label_studio, label_studio_min, label_studio_coco, create_ml),
    *(roboflow_retinanet, pascal_voc, ultralytics),
]


@pytest.mark.filterwarnings("ignore:The class masks")
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_opens_in_place_and_packs_from_its_root(export, src, out, tmp_path):
    export(src)
    before = snapshot(src)
    assert scenes_in(pickle.loads(pickle.dumps(tonearm.Dataset(src, labels=src)))) == SCENES
    tonearm.pack(src, out, labels=src)
    assert scenes_in(tonearm.Dataset(out)) == SCENES
    assert snapshot(src) == before
    archive = shutil.make_archive(tmp_path / "export", "zip", src)
    assert scenes_in(tonearm.Dataset(archive, labels=archive)) == SCENES


@pytest.mark.filterwarnings("ignore:The class masks")
@pytest.mark.parametrize("export", EXPORTS[:-1])
def test_annotations_are_never_passed_over_in_silence(export, src, out):
    export(src)
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.pack(src, out)
    tonearm.pack(src, out, **caught.value.suggestions[0])
    assert scenes_in(tonearm.Dataset(out)) == SCENES


def test_a_data_yaml_needs_no_argument_and_no_names(src):
    ultralytics(src)
    assert scenes_in(tonearm.Dataset(src)) == SCENES
    write(src / "data.yaml", "train: images/train\nnc: 4\n")
    with pytest.warns(tonearm.TonearmWarning, match="backgrounds/c.jpg"):
        assert tonearm.Dataset(src).targets["objects"].classes[1:] == list("0123")


def test_flip_idx_swaps_mirrored_points(src, out):
    write_images(src / "images", ["a.jpg"])
    write(src / "labels/a.txt", "0 0.5 0.5 0.8 0.8 0.5 0.5 2 0.75 0.25 2 0.125 0.5 1\n")
    write(src / "data.yaml", "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nnames: [face]")
    tonearm.pack(src, out)
    for data in map(tonearm.Dataset, (src, out)):
        (((objects,),),) = tonearm.Loader(data, 1, "flip(p=1)", fields=("objects",))
        assert objects["keypoints"].tolist() == [[[32, 20, 2], [56, 20, 1], [16, 10, 2]]]


def test_polygons_become_masks_and_a_group_is_one_object(src):
    squares = [[[x, 4], [x + 8, 4], [x + 8, 12], [x, 12]] for x in (0, 16, 40)]
    shapes = [
        {"label": "cat", "points": points, "shape_type": "polygon", "group_id": group}
        for points, group in zip(squares, (1, 1, None), strict=True)
    ]
    write(write_images(src, ["a.jpg"]) / "a.json", {"shapes": shapes, "imagePath": "a.jpg"})
    objects = tonearm.Dataset(src, labels=src).sample(0)["objects"]
    assert objects["boxes"].tolist() == [[0, 4, 24, 12], [40, 4, 48, 12]]
    assert objects["masks"].sum(axis=(1, 2)).tolist() == [128, 64]


def test_boxes_load_without_drawing_any_mask(src, monkeypatch):
    content = coco_of()
    for number, entry in enumerate(content["annotations"]):
        entry |= {"segmentation": [[0, 0, 9e7, 0, 0, 9e7]], "iscrowd": int(number == 0)}
    data = tonearm.Dataset(write_images(src), labels=write(src / "a.json", content))
    batches = tonearm.Loader(data, 1, fields=("boxes",))
    assert [len(objects["boxes"]) for ((objects,),) in batches] == [2, 1, 0]


def roboflow_masks(root):
    for split in ("train", "valid"):
        write_images(root / split, ["a_jpg.rf.01.jpg"])
        write(root / split / "a_jpg.rf.01_mask.png", encode(IDS[:, :, None], "PNG"))
        write(root / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, sky\n2, road")


def cvat_masks(root):
    write_images(root / "JPEGImages", ["a.jpg"])
    for folder in ("SegmentationClass", "SegmentationObject"):
        write(root / folder / "a.png", encode(COLOURS[IDS], "PNG"))
    names = zip(["background", "sky", "road"], COLOURS.tolist(), strict=True)
    lines = ("{}:{},{},{}::\n".format(name, *colour) for name, colour in names)
    write(root / "labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(lines))
    write(root / "ImageSets/Segmentation/train.txt", "a\n")


@pytest.mark.parametrize("export", [roboflow_masks, cvat_masks])
def test_masks_open_from_the_root(export, src, out):
    export(src)
    with pytest.raises(tonearm.SchemaError, match="holds masks"):
        tonearm.pack(src, out)
    tonearm.pack(src, out, labels=src)
    for data in (tonearm.Dataset(src, "train", labels=src), tonearm.Dataset(out, "train")):
        assert (len(data), data.targets["mask"].classes) == (1, ["background", "sky", "road"])
        np.testing.assert_array_equal(data.sample(0)["mask"], IDS)


def test_a_label_file_in_each_splits_folder(src):
    for split, row in {"train": "1, 0", "valid": "0, 1", "test": "0, 1"}.items():
        write_images(src / split, ["a.jpg"])
        write(src / split / "_classes.csv", f"filename, cat, dog\na.jpg, {row}\n")
    labels = [tonearm.Dataset(src, s, labels=src).labels[0] for s in ("train", "val", "test")]
    assert labels == [0, 1, 1]


def test_label_studios_choices_are_classes(src):
    tasks = [
        {
            "data": {"image": f"/data/upload/1/{name}"},
            "annotations": [{"result": [{"from_name": "kind", "value": {"choices": [label]}}]}],
        }
        for name, label in zip(SCENES, ["dog", "cat", "dog"], strict=True)
    ]
    data = tonearm.Dataset(write_images(src), labels=write(src / "x.json", json.dumps(tasks)))
    assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [1, 0, 1])


@pytest.mark.parametrize("name", ["x.csv", "x.json"])
def test_several_of_label_studios_choices_are_tags(src, name):
    chosen = {"a.jpg": "cat", "b.png": {"choices": ["sea lion", "cat"]}}
    tasks = [{"image": image, "id": n, "choice": chosen[image]} for n, image in enumerate(chosen)]
    table = 'image,id,choice\na.jpg,0,cat\nb.png,1,"{""choices"": [""sea lion"", ""cat""]}"\n'
    write(write_images(src, list(chosen)) / name, table if name == "x.csv" else json.dumps(tasks))
    with pytest.raises(tonearm.SchemaError, match="several labels") as caught:
        tonearm.Dataset(src, labels=src)
    data = tonearm.Dataset(src, labels=src, **caught.value.suggestions[0])
    assert list(data.targets["labels"].classes) == ["cat", "sea lion"]
    assert [data.sample(n)["labels"].tolist() for n in range(2)] == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("images", "masks"),
    [("default", "defaultannot"), ("data", "masks"), ("Original", "Ground Truth")],
)
def test_a_folder_of_masks_is_no_class(src, images, masks):
    for folder in (images, masks):
        (src / folder).mkdir(parents=True)
        Image.fromarray(IDS).save(src / folder / "a.png")
    with pytest.raises(tonearm.SchemaError, match="holds masks") as caught:
        tonearm.Dataset(src)
    data = tonearm.Dataset(src, **caught.value.suggestions[0])
    np.testing.assert_array_equal([data.sample(n)["mask"] for n in range(len(data))], [IDS])


def test_masks_under_other_names_are_no_class(src):
    write_images(src, ["images/img_1.png", "masks/mask_1.png"])
    with pytest.raises(tonearm.SchemaError, match="Give each mask its image's name"):
        tonearm.Dataset(src)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VGG.*Export COCO"),
        ("a.jpg.json", '{"objects": [{"classTitle": "cat"}]}', "Supervisely.*Export COCO"),
        (
            "x.json",
            '[{"data": {"image": "a.jpg"}, "annotations": [{"result": [{"from_name": "c", '
            '"to_name": "image", "type": "textarea", "value": {"text": ["A cat."]}}]}]}]',
            "'textarea' are not read. In Label Studio, export CSV",
        ),
        ("boxes.csv", "a.jpg,cat,1,2,30,20\n", "If four are a box, add a header"),
        ("_annotations.txt", "b.jpg\na.jpg 1,2,30,20,0 4,4,9,9,1\n", "Keras YOLO.*Export COCO"),
        (
            "annotations.jsonl",
            '{"image": "a.jpg", "prefix": "<OD>", "suffix": "cat<loc_1><loc_2><loc_30><loc_40>"}',
            "Florence-2.*Export COCO",
        ),
        (
            "via.csv",
            'filename,region_shape_attributes\na.jpg,"{""name"":""rect"",""x"":1}"\n',
            "VGG.*Export COCO",
        ),
        ("b.csv", "file,bbox,class\na.jpg,1 1 5 5,cat\na.jpg,2 2 6 6,cat\n", "four columns"),
        ("a.txt", "Car 0 0 -1.5 5 7 30 20 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n", "KITTI.*Export COCO"),
        ("a.txt", "1 1 9 1 9 9 1 9 plane 0\n", "DOTA.*Export COCO"),
        ("a.xml", "<annotations><version/><track/></annotations>", "CVAT for video.*Export COCO"),
        (
            "a.xml",
            '<annotations><meta/><image name="a.jpg"><cuboid label="x"/></image></annotations>',
            "'cuboid' are not read. In CVAT, export COCO",
        ),
    ],
)
def test_a_format_that_is_not_read_is_named(src, name, content, message):
    write(write_images(src, ["a.jpg"]) / name, content)
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.Dataset(src, labels=src)


def test_a_bad_annotation_stops_opening_or_is_skipped(src):
    write_labels("voc", write_images(src))
    write(src / "b.xml", voc_of("b.png", [("cat", 30, 4, 10, 20)]))
    with pytest.raises(tonearm.RecordError, match=r"b\.xml, object 1: .*inverted"):
        tonearm.Dataset(src, labels=src)
    data = tonearm.Dataset(src, labels=src, on_error="skip")
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        batches = list(tonearm.Loader(data, 1, fields=("index", "objects")))
    assert [int(index) for indices, _ in batches for index in indices] == [0, 2]


def test_an_image_may_be_called_sample_or_license(src):
    scenes = {"sample_1.jpg": SCENES["a.jpg"], "license_plate.png": SCENES["b.png"]}
    for kind in ("yolo", "voc"):
        root = write_labels(kind, write_images(src / kind, scenes), scenes)
        write(root / "LICENSE.txt", "Do as you like.")
        assert scenes_in(tonearm.Dataset(root, labels=root)) == scenes
        with pytest.raises(tonearm.SchemaError, match="may label them"):
            _ = tonearm.Dataset(root).labels


@pytest.mark.parametrize("folders", [("obj_Train_data", "obj_Validation_data"), ("obj", "obj")])
def test_darknets_splits_are_kept(src, folders):
    for folder, split, name in zip(folders, ["train", "valid"], SCENES, strict=False):
        write_labels("yolo", write_images(src / folder, [name]), {name: SCENES[name]})
        write(src / f"{split}.txt", f"data/{folder}/{name}\n")
    for split, name in zip(["train", "val"], SCENES, strict=False):
        assert scenes_in(tonearm.Dataset(src, split, labels=src)) == {name: SCENES[name]}
    with pytest.raises(tonearm.SchemaError, match="may label them"):
        _ = tonearm.Dataset(src).labels


def test_cvats_subsets_may_repeat_the_names_of_frames(src, out):
    for subset, objects in zip(["default", "Test"], SCENES.values(), strict=False):
        write_images(src / "images" / subset, ["a.jpg"])
        write(src / f"annotations/instances_{subset}.json", coco_of({"a.jpg": objects}))
    tonearm.pack(src, out, labels=src)
    found = [scenes_in(tonearm.Dataset(out, split))["a.jpg"] for split in ("train", "test")]
    assert found == [SCENES["a.jpg"], SCENES["b.png"]]


def test_cvats_default_list_is_trained_on(src, out):
    write_images(src / "JPEGImages")
    write_labels("voc", src / "Annotations")
    write(src / "ImageSets/Main/default.txt", "a\nb\n")
    write(src / "ImageSets/Main/Test.txt", "b\n")
    with pytest.warns(tonearm.TonearmWarning, match="Left out 1 .*c.jpg"):
        assert tonearm.pack(src, out, labels=src).splits == {"train": 1, "test": 1}


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "csv"])
def test_label_studios_names_find_the_images_that_were_uploaded(kind, src):
    write_labels(kind, src / "labels", {f"0a1b2c3d-{name}": o for name, o in SCENES.items()})
    write_images(src / "images")
    assert scenes_in(tonearm.Dataset(src, labels=src)) == SCENES


def test_roboflows_voc_polygons_are_masks(src):
    points = enumerate([(8, 4), (40, 4), (40, 20), (8, 20)], 1)
    outline = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in points)
    content = voc_of("a.jpg", SCENES["a.jpg"][:1], extra=f"<polygon>{outline}</polygon>")
    write(write_images(src, ["a.jpg"]) / "a.xml", content)
    assert tonearm.Dataset(src, labels=src).sample(0)["objects"]["masks"].sum() == 32 * 16


def test_a_roboflow_project_may_be_named_after_a_class(src):
    content = coco_of()
    content["categories"] = [{"id": 0, "name": "dog", "supercategory": "none"}] + [
        one | {"supercategory": "dog"} for one in content["categories"]
    ]
    first = tonearm.Dataset(write_images(src), labels=write(src / "a.json", content))
    other = tonearm.Dataset(src, labels=write_labels("csv", src), classes=CLASSES[::-1])
    assert scenes_in(tonearm.concat([other, first])) == SCENES


def test_a_palette_in_any_order_is_read_by_its_colours(src):
    cvat_masks(src)
    mask = Image.fromarray(2 - IDS)
    mask.putpalette(COLOURS[::-1].tobytes())
    mask.save(src / "SegmentationClass/a.png")
    np.testing.assert_array_equal(tonearm.Dataset(src, labels=src).sample(0)["mask"], IDS)


def test_masks_in_a_folder_of_any_name_are_no_class(src, out):
    write_images(src / "images", ["a.jpg"])
    write(src / "outlines/a.png", encode(IDS[:, :, None], "PNG"))
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.pack(src, out)
    tonearm.pack(src, out, **caught.value.suggestions[0])
    np.testing.assert_array_equal(tonearm.Dataset(out).sample(0)["mask"], IDS)


def test_masks_that_most_images_lack_are_not_left_out_in_silence(src):
    pascal_voc(src)
    with pytest.warns(tonearm.TonearmWarning, match="2 of the annotated images have none"):
        assert list(tonearm.Dataset(src, labels=src).targets) == ["objects"]


def test_every_caption_of_an_image_is_kept(src):
    rows = "image,caption\na.jpg,A dog.\nb.png,A cat.\na.jpg,It runs.\n"
    data = tonearm.Dataset(write_images(src, ["a.jpg", "b.png"]), labels=write(src / "c.txt", rows))
    assert data.sample(0)["caption"] == "A dog."
    assert [list(own) for own in data.column("captions")] == [[b"A dog.", b"It runs."], [b"A cat."]]


def test_a_column_of_tags_is_no_class(src):
    labels = write(write_images(src) / "l.csv", "file,tags\na.jpg,cat dog\nb.png,emu\nc.jpg,emu\n")
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.Dataset(src, labels=labels)
    data = tonearm.Dataset(src, labels=labels, **caught.value.suggestions[0])
    assert data.targets["labels"].classes == ["cat", "dog", "emu"]


def test_255_means_in_every_split_what_it_does_in_training(src, out):
    masks = {"train": np.where(IDS == 1, 255, IDS), "val": np.where(IDS == 1, 255, 0)}
    for split, mask in masks.items():
        write_images(src / split / "images", ["a.jpg"])
        write(src / split / "masks/a.png", encode(np.uint8(mask)[:, :, None], "PNG"))
    tonearm.pack(src, out, labels=src)
    for split, mask in masks.items():
        for data in (tonearm.Dataset(src, split, labels=src), tonearm.Dataset(out, split)):
            np.testing.assert_array_equal(data.sample(0)["mask"], mask)


@pytest.mark.parametrize("place", ["src/config/set.yaml", "elsewhere/set.yaml"])
def test_a_data_yaml_may_lie_apart_from_its_set(tmp_path, place):
    root = tmp_path / "src"
    for folder, name in zip("xy", SCENES, strict=False):
        write_images(root / "images" / folder, [name])
        write_labels("yolo", root / "labels" / folder, {name: SCENES[name]})
        (root / "labels" / folder / "classes.txt").unlink()
    with pytest.raises(tonearm.SchemaError, match="may label them"):
        _ = tonearm.Dataset(root).labels
    paths = "path: /old/set\ntrain: images/x\nval: images/y\n"
    yaml = write(tmp_path / place, f"{paths}names: {CLASSES}")
    for labels in (yaml, root, None) if root in yaml.parents else (yaml,):
        assert scenes_in(tonearm.Dataset(root, "val", labels=labels)) == {"b.png": SCENES["b.png"]}


@pytest.mark.parametrize("name", ["a.TXT", "a.jpg.txt"])
def test_a_caption_file_is_found_however_it_is_named(src, name):
    write(write_images(src, ["a.jpg"]) / name, "A dog.")
    assert tonearm.Dataset(src).sample(0)["caption"] == "A dog."
