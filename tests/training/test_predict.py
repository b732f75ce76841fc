import csv
import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.cli import run_command
from support.images import encode
from support.records import write_records
from support.training import CLASSES, tinted, write_folders
from tonearm._training.output_files import csv_file


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "images" / name for name in ("=b.png", "g.bmp", "r.jpg")]
    paths[0].parent.mkdir()
    for label, path in enumerate(paths):
        Image.fromarray(tinted(label, 500 + label, side=40)).save(path)
    return paths


def test_files_folders_and_globs_give_classes_by_name(run, files):
    for data in (files, files[0].parent, f"{files[0].parent}/*"):
        found = tonearm.predict(data, run, top=2).predictions
        assert [(p.id, p.classes[0], len(p.classes)) for p in found] == [
            (str(file), name, 2) for file, name in zip(files, CLASSES, strict=True)
        ]


def test_a_loose_photo_gets_the_pixels_that_evaluation_gives_it(run, tmp_path):
    exif, image = Image.Exif(), tinted(0, 1, 30) // 2 + tinted(1, 2, 30) // 2
    exif[0x0112] = 6
    (path := tmp_path / "a.png").write_bytes(encode(np.rot90(image), "PNG", exif=exif))
    (prediction,) = tonearm.predict(path, run).predictions
    chance = prediction.probabilities[prediction.classes.index("blue")]
    upright = write_folders(tmp_path / "upright", [(image, "blue")])
    assert -np.log(chance) == pytest.approx(tonearm.evaluate(upright, run).loss, rel=1e-6)


def test_a_folder_gives_every_image_unless_a_split_is_named(run, tints):
    assert tonearm.predict(tints, run).count == 120
    found = tonearm.predict(tints, run, split="val").predictions
    assert [p.id for p in found] == sorted(map(str, tints.glob("validation/*/*")))


def test_a_bad_file_is_named(run, files):
    files[2].write_bytes(files[2].read_bytes()[:-40])
    with pytest.raises(tonearm.TonearmError, match=r"r\.jpg: the JPEG"):
        tonearm.predict(files, run)
    with pytest.warns(tonearm.TonearmWarning, match=r"r\.jpg"):
        result = tonearm.predict(files[::-1], run, on_error="skip")
    assert ([p.index for p in result.predictions], result.skipped) == ([1, 2], [0])


def test_a_kaggle_submission_from_unlabelled_records(run, tmp_path):
    ids = ["=1+1", "-5", "a,b"]
    rows = ({"image/encoded": encode(tinted(n, n), "PNG"), "id": key} for n, key in enumerate(ids))
    data, path = write_records(tmp_path / "test.tfrecord", rows), tmp_path / "submission.csv"
    tonearm.predict(data, run, predictions=path, id="id", probabilities=True)
    header, *table = csv.reader(path.read_text().splitlines())
    assert (header, [row[0] for row in table]) == (["id", *CLASSES], ["'=1+1", "-5", "a,b"])
    chances = np.array([row[1:] for row in table], float)
    assert chances.argmax(axis=1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    with pytest.raises(tonearm.UsageError, match="another kind"):
        tonearm.predict(data, run, predictions=data)


def test_the_three_commands(tints, files, out):
    flags = ["--model", "softmax", "--out", out, "--epochs", 2, "--balanced", "--json"]
    trained = json.loads(run_command("train", tints, *flags).stdout)
    scored = json.loads(
        run_command("eval", tints, "--model", out, "--weights", "last", "--json").stdout
    )
    assert (scored["count"], scored["top1"]) == (30, trained["top1"])
    assert scored["loss"] == pytest.approx(trained["loss"], rel=1e-4)
    assert "r.jpg: red " in run_command("predict", out, *files).stdout


def test_control_characters_cannot_split_a_row(tmp_path):
    with csv_file(tmp_path / "a.csv", ["name"]) as write:
        write(["x\r=1+1\x1b[2J"])
    assert (tmp_path / "a.csv").read_bytes() == b"name\nx\\r=1+1\\x1b[2J\n"
