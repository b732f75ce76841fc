"""Each script in examples/ runs as its usage line says, and learns."""

import io
import json
import runpy
import tarfile
import types
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import tonearm
from support import slim
from support.annotated import voc_of, write
from support.checkpoints import write_version2
from support.images import encode, textured
from support.records import write_records
from support.scenes import MASK_KEY, detection_row, png
from support.training import CLASSES, pack_tinted, tinted, write_labelled

nn = pytest.importorskip("torch.nn")

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments):
    """In this process, since importing PyTorch takes longer than most of them."""
    script = str(EXAMPLES / f"{name}.py")
    with (
        mock.patch("sys.argv", [script, *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
    ):
        runpy.run_path(script, run_name="__main__")
    return out.getvalue()


def accuracies(printed):
    return [float(line.split()[-1]) for line in printed.splitlines() if "accuracy:" in line]


def save_images(folder, suffix, count=90):
    folder.mkdir()
    for n in range(count):
        Image.fromarray(tinted(n % 3, n, 32)).save(folder / f"{n}.{suffix}")
    return folder


def test_scene_classification(tmp_path):
    # With classes that never occur, top-3 is not right by default.
    rows = [{"image_id": f"{n}.jpg", "label_id": str(n % 3 * 5)} for n in range(90)]
    (labels := tmp_path / "labels.json").write_text(json.dumps(rows))
    images = save_images(tmp_path / "images", "jpg")
    assert accuracies(run_example("scene_classification", images, labels, tmp_path)) == [1]
    assert tonearm.evaluate(tmp_path / "records", tmp_path / "run").top1 > 0.9


def test_kaggle_cifar(tmp_path):
    labels = tmp_path / "trainLabels.csv"
    labels.write_text("id,label\n" + "".join(f"{n},{CLASSES[n % 3]}\n" for n in range(90)))
    images = save_images(tmp_path / "train", "png")
    plain, distorted = accuracies(run_example("kaggle_cifar", images, labels, tmp_path))
    assert min(plain, distorted) > 0.9


def test_fine_tune_slim(tmp_path):
    data = pack_tinted(tmp_path / "data", classes=2, side=40)
    checkpoint = write_version2(tmp_path / "model.ckpt", slim.cifarnet(side=32))
    printed = run_example("fine_tune_slim", data, tmp_path, checkpoint)
    # A few steps at the example's low rate do little for a network with random weights.
    first, *_, last = json.loads((tmp_path / "run" / "run.json").read_text())["history"]
    assert last["loss"] < first["loss"]
    assert accuracies(printed) == [round(last["top1"], 3)]
    assert Image.open(tmp_path / "images.png").size == (6 * 32, 32)


def test_imagenet_validation(tmp_path):
    variables = slim.vgg_16(classes=1000)
    variables["vgg_16/fc8/biases"][999] = 1e4
    checkpoint = write_version2(tmp_path / "vgg_16.ckpt", variables)
    write_labelled(tmp_path / "data" / "validation-00000-of-00001", [1, 7, 1000, 1000])
    printed = run_example("imagenet_validation", tmp_path / "data", checkpoint)
    assert "less 1" in printed
    assert accuracies(printed) == [0.5]


def test_cifar_own_loop(tmp_path):
    data = pack_tinted(tmp_path / "data", side=32)
    for shard in data.glob("*.tfrecord"):
        shard.rename(tmp_path / shard.name.replace("validation", "test"))
    printed = run_example("cifar_own_loop", tmp_path, tmp_path / "summaries")
    assert accuracies(printed)[0] > 0.9
    (events,) = (tmp_path / "summaries").iterdir()
    assert b"distorted_image" in events.read_bytes()


def figure(printed, name):
    (line,) = (line for line in printed.splitlines() if line.startswith(f"{name}:"))
    return float(line.split()[-1])


def write_squares(folder):
    """Both splits hold the same images, so that a few steps are enough.

    They are stored larger than the model's input, so a good score needs the inverse transform.
    """
    rows = []
    for seed, (left, top) in enumerate([(0, 8), (90, 48), (30, 40), (80, 8)]):
        image, mask = textured(144, 192, seed=seed) // 3, np.zeros((144, 192), np.uint8)
        image[top : top + 96, left : left + 96, 0] += 160
        mask[top : top + 96, left : left + 96] = 1
        mask[:4] = 11
        row = detection_row(image, [left, top, left + 96, top + 96])
        rows.append(row | {"image/object/class/text": "square", MASK_KEY: png(mask)})
    write_records(folder / "train.tfrecord", rows * 3)
    write_records(folder / "validation.tfrecord", rows)
    return folder


# timm has no weights for this one to download.
BACKBONE = "lcnet_035"


def test_camvid_segmentation(tmp_path):
    printed = run_example("camvid_segmentation", write_squares(tmp_path), BACKBONE, "64", "15")
    assert figure(printed, "trained mean IoU") > 0.75 > figure(printed, "untrained mean IoU")


class SmallBackbone(nn.Module):
    """It has no batch statistics, so it learns in a few steps of four images."""

    feature_info = types.SimpleNamespace(channels=lambda: [16, 16])

    def __init__(self, *_, **__):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 16, 4, 2, 1))

    def forward(self, images):
        fine = self.stem(images)
        return fine, fine[..., ::2, ::2]


def test_raccoon_detection(tmp_path, monkeypatch):
    """The images are stored larger than the model's input, as in `write_squares`."""
    pytest.importorskip("pycocotools")
    for n in range(20):
        image, left, top = textured(144, 192, seed=n) // 3, n * 37 % 96, n * 13 % 48
        image[top : top + 96, left : left + 96, 0] += 160
        write(tmp_path / "images" / f"{n}.jpg", encode(image))
        objects = [("square", left, top, left + 96, top + 96)]
        write(tmp_path / "labels" / f"{n}.xml", voc_of(f"{n}.jpg", objects, (144, 192)))
    folders = tmp_path / "images", tmp_path / "labels"
    monkeypatch.setattr("timm.create_model", SmallBackbone)
    printed = run_example("raccoon_detection", *folders, "small", 64, 30, 1)
    assert figure(printed, "epoch 29 loss") < figure(printed, "epoch 0 loss")
    assert figure(printed, "trained AP50") > 0.3 > figure(printed, "untrained AP50")


def test_captions_with_buckets(tmp_path):
    colours = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200), "gray": (99, 99, 99)}
    with tarfile.open(tmp_path / "00000.tar", "w") as tar:
        for n, (name, colour) in enumerate(list(colours.items()) * 24):
            image = textured(*[(40, 40), (30, 50), (50, 30)][n % 3], seed=n) // 5 + np.uint8(colour)
            for suffix, content in {"jpg": encode(image), "txt": f"a {name} one".encode()}.items():
                (member := tarfile.TarInfo(f"{n}.{suffix}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    printed = run_example("captions_with_buckets", tmp_path, 24, 4)
    # Guessing gives log 16, and knowing the colour about log 4.
    assert figure(printed, "epoch 3 loss") < min(figure(printed, "epoch 0 loss"), 1.7)


def test_dino_multi_crop(tmp_path):
    printed = run_example("dino_multi_crop", save_images(tmp_path / "images", "jpg", 64), 24, 6)
    assert figure(printed, "epoch 5 loss") < 0.8 * figure(printed, "epoch 0 loss")
    assert figure(printed, "epoch 5 prototypes in use") > 2
