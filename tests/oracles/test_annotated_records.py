"""TensorFlow parses packed annotations with the Object Detection API's and DeepLab's features."""

import json

import numpy as np
from PIL import Image

import tonearm
from support.annotated import HEIGHT, WIDTH, coco_of, write, write_images
from support.images import encode


def test_tensorflow_parses_objects_masks_and_the_label_map(tmp_path, tensorflow):
    content = coco_of()
    content["categories"][1]["keypoints"] = ["nose", "tail"]
    content["categories"].append({"id": 9, "name": 'le "café" \\ 猫'})
    for entry in content["annotations"]:
        x, y, w, h = entry["bbox"]
        entry |= {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]], "area": w * h}
    content["annotations"][0] |= {"keypoints": [16, 10, 2, 0, 0, 0], "iscrowd": 1}
    images = write_images(tmp_path / "images")
    tonearm.pack(images, tmp_path / "objects", labels=write(tmp_path / "coco.json", content))

    ids = np.random.default_rng(0).integers(0, 21, (HEIGHT, WIDTH), np.uint8)
    masks = {"a": Image.fromarray(ids), "b": Image.fromarray(ids)}
    masks["b"].putpalette(np.random.default_rng(1).bytes(768))
    masks["c"] = Image.fromarray(ids * np.uint16(1000))
    for name, mask in masks.items():
        write(tmp_path / "masks" / f"{name}.png", encode(mask, "PNG"))
    tonearm.pack(images, tmp_path / "deeplab", labels=tmp_path / "masks")

    printed = tensorflow(
        """
        from google.protobuf import descriptor_pb2, message_factory, text_format

        text, number = (tf.io.FixedLenFeature([], kind) for kind in (tf.string, tf.int64))
        common = {f"image/{key}": text for key in ("encoded", "format", "filename")}
        common |= {"image/height": number, "image/width": number}

        def parsed(folder, spec):
            for payload in tf.data.TFRecordDataset(tf.io.gfile.glob(f"{sys.argv[1]}/{folder}/t*")):
                row = tf.io.parse_single_example(payload, common | spec)
                image = tf.io.decode_image(row["image/encoded"], 3)
                assert image.shape == (row["image/height"], row["image/width"], 3)
                yield row["image/filename"].numpy().decode(), row

        kinds = {
            tf.float32: "bbox/xmin bbox/ymin bbox/xmax bbox/ymax area keypoint/x keypoint/y",
            tf.int64: "class/label is_crowd difficult keypoint/visibility keypoint/num",
            tf.string: "class/text mask keypoint/text",
        }
        lists = {key: kind for kind, keys in kinds.items() for key in keys.split()}
        spec = {f"image/object/{key}": tf.io.VarLenFeature(kind) for key, kind in lists.items()}
        found = {"objects": {}, "masks": {}}
        for name, row in parsed("objects", spec | {"image/source_id": text}):
            values = {key: row[f"image/object/{key}"].values.numpy().tolist() for key in lists}
            values["mask"] = [int(np.sum(tf.io.decode_image(m, 1) > 0)) for m in values["mask"]]
            found["objects"][name] = values

        mask = "image/segmentation/class"
        spec = {f"{mask}/encoded": text, f"{mask}/format": text, "image/channels": number}
        for name, row in parsed("deeplab", spec):
            dtype = tf.uint16 if name == "c.jpg" else tf.uint8
            ids = tf.io.decode_png(row[f"{mask}/encoded"], 1, dtype)
            found["masks"][name] = ids.numpy()[:, :, 0].tolist()

        file = descriptor_pb2.FileDescriptorProto(name="map.proto")
        item = file.message_type.add(name="Item")
        Field = descriptor_pb2.FieldDescriptorProto
        item.field.add(name="name", number=1, type=Field.TYPE_STRING)
        item.field.add(name="id", number=2, type=Field.TYPE_INT32)
        item.field.add(name="display_name", number=3, type=Field.TYPE_STRING)
        file.message_type.add(name="Map").field.add(
            name="item", number=1, type_name="Item", label=Field.LABEL_REPEATED
        )
        label_map = message_factory.GetMessages([file])["Map"]()
        text_format.Merge(open(f"{sys.argv[1]}/objects/label_map.pbtxt", "rb").read(), label_map)
        found["classes"] = [[one.id, one.name, one.display_name] for one in label_map.item]
        print(json.dumps(found, default=bytes.decode))
        """,
        tmp_path,
    )
    found = json.loads(printed)
    first = found["objects"]["a.jpg"]
    assert (first["class/label"], first["class/text"]) == ([2, 1, 2], ["dog", "cat", "dog"])
    assert (first["bbox/xmin"], first["bbox/ymax"]) == ([0.125, 0, 0.75], [0.5, 1, 0.25])
    assert first["mask"] == first["area"] == [512, 480, 160]
    assert (first["is_crowd"], first["keypoint/num"]) == ([1, 0, 0], [1, 0, 0])
    assert first["keypoint/x"] == first["keypoint/y"] == [0.25, 0, 0, 0, 0, 0]
    assert not any(found["objects"]["c.jpg"].values())
    for name, scale in {"a.jpg": 1, "b.png": 1, "c.jpg": 1000}.items():
        np.testing.assert_array_equal(found["masks"][name], ids.astype(int) * scale)
    assert found["classes"][::3] == [[1, "cat", ""], [9, 'le "café" \\ 猫', ""]]
