"""inspect, verify, repair, preview and extract, as commands."""

import gzip

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.cli import as_json, run_command
from support.images import encode, textured
from support.packing import make_images, snapshot
from support.records import damage_record, flipped, record_offsets, small_rows, write_records
from tonearm._records.examples import encode_record


def row(seed, label, name="a.jpg", **options):
    image = encode(textured(40, 48, seed=seed), **options)
    return {"image/encoded": image, "image/class/label": label, "image/filename": name}


def test_inspect_describes_every_split_and_its_line_of_python_runs(tmp_path):
    images = [textured(32, 32, seed=n) for n in range(9)]
    write_records(tmp_path / "train.tfrecord", [row(0, 0), row(1, 1), row(2, 1, format="PNG")])
    write_records(
        tmp_path / "val.tfrecord", ({"x": np.float32(p).tobytes(), "y": 0} for p in images)
    )
    (tmp_path / "labels.txt").write_text("0:cat\n1:\x1b[31mdog")
    result = as_json("inspect", tmp_path, "--stats")
    assert (result["splits"], result["classes"]) == (
        {"train": 3, "validation": 9},
        ["cat", "\x1b[31mdog"],
    )
    train, validation = result["details"].values()
    assert (train["formats"], train["sizes"]) == ({"JPEG": 2, "PNG": 1}, {"40x48": 3})
    assert train["histogram"] == {"0": 1, "1": 2}
    np.testing.assert_allclose(validation["mean"], np.mean(images, axis=(0, 1, 2)) / 255)
    np.testing.assert_allclose(validation["std"], np.std(images, axis=(0, 1, 2)) / 255)
    np.testing.assert_array_equal(eval(validation["python"])[0][0], images[0])
    printed = run_command("inspect", tmp_path).stdout
    assert "\x1b" not in printed
    assert r"\x1b[31mdog" in printed
    assert "Going on with --image x" in printed


def test_inspect_shows_records_that_hold_no_images(tmp_path):
    write_records(tmp_path / "a", [{"fare": 2.5, "company": "Cabs"}, {"fare": 4.0}])
    (facts,) = as_json("inspect", tmp_path)["details"].values()
    assert facts["features"] == {
        "company": "text, such as 'Cabs'; in 1 of 2",
        "fare": "float32, 2.5 to 4",
    }
    assert "read_examples" in facts["python"]


@pytest.fixture
def flawed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    rows = [row(n, 1 + n // 20, f"{n}.jpg") for n in range(40)]
    rows[2]["image/encoded"] = rows[2]["image/encoded"][:-200]
    rows[4]["image/class/label"], rows[5]["image/class/label"] = [], 9
    rows[7]["image/encoded"], rows[8] = rows[6]["image/encoded"], row(8, 1, exif=exif)
    damage_record(write_records(tmp_path / "data" / "train.tfrecord", rows), 1)
    test = write_records(tmp_path / "data" / "test.tfrecord", [row(50, 1), row(9, 1), row(51, 2)])
    test.write_bytes(test.read_bytes()[:-3])
    (tmp_path / "data" / "labels.txt").write_text("0:a\n1:b\n2:c")
    return tmp_path / "data"


def found(problems):
    return {(p["shard"].rpartition("/")[2][:-9], p["record"], p["kind"]) for p in problems}


def test_verify_lists_every_problem(flawed):
    result = as_json("verify", flawed, status=1)
    damage = {("train", 1, "damage"), ("test", 2, "damage")}
    assert found(result["problems"]) == damage | {
        ("train", 2, "image"),
        ("train", 4, "label"),
        ("train", 5, "label"),
        ("train", 7, "duplicate"),
        ("train", 9, "leak"),
    }
    (cut,) = (problem for problem in result["problems"] if problem["kind"] == "image")
    assert (cut["filename"], cut["offset"]) == (
        "2.jpg",
        record_offsets((flawed / "train.tfrecord").read_bytes())[2],
    )
    for words in ("sorted by class", "EXIF"):
        assert words in " ".join(result["warnings"])
    assert found(as_json("verify", flawed, "--checksums-only", status=1)["problems"]) == damage


def test_verify_passes_an_intact_set(photo_folder):
    assert as_json("verify", photo_folder) == {
        "records": 45,
        "decoded": 45,
        "problems": [],
        "warnings": [],
        "notes": [],
    }


def test_repair_loses_only_the_damaged_records_and_leaves_the_input(flawed, tmp_path):
    before = snapshot(flawed)
    result = as_json("repair", flawed, tmp_path / "clean")
    assert found(result["lost"]) == {
        ("train", 1, "damage"),
        ("train", 2, "image"),
        ("test", 2, "damage"),
    }
    data, offsets = before["train.tfrecord"], record_offsets(before["train.tfrecord"])
    after = snapshot(tmp_path / "clean")
    assert after["train.tfrecord"] == data[: offsets[1]] + data[offsets[3] :]
    assert (after.keys(), snapshot(flawed)) == (before.keys(), before)
    assert "already exists" in run_command("repair", flawed, flawed, status=2).stderr


FRAMES = list(map(encode_record, small_rows(6)))


@pytest.mark.parametrize(
    "data",
    [
        b"".join([*FRAMES[:2], flipped(FRAMES[2], 1), *FRAMES[3:]]),
        gzip.compress(b"".join(FRAMES[:3]), 0)[:-60] + gzip.compress(b"".join(FRAMES[3:])),
    ],
    ids=["damaged length", "cut gzip member"],
)
def test_repair_finds_the_next_good_record(tmp_path, data):
    (tmp_path / "a.tfrecord").write_bytes(data)
    result = as_json("repair", tmp_path / "a.tfrecord", tmp_path / "b.tfrecord")
    assert [lost["record"] for lost in result["lost"]] == [2]
    assert tonearm.Dataset(tmp_path / "b.tfrecord").labels.tolist() == [0, 1, 3, 4, 5]


def test_preview_draws_images_before_and_after(tmp_path):
    image = textured(150, 150)
    write_records(tmp_path / "a", [{"image": encode(image, "PNG"), "label": "x" * 99}])
    run_command("preview", tmp_path / "a", "--out", tmp_path / "p.png", "--recipe", "flip(1)")
    sheet = np.asarray(Image.open(tmp_path / "p.png"))
    np.testing.assert_array_equal(sheet[10:160, 10:160], image)
    np.testing.assert_array_equal(sheet[10:160, 170:320], image[:, ::-1])


def test_preview_draws_the_candidates_for_unclear_pixels(tmp_path):
    write_records(tmp_path / "a", [{"image": np.random.default_rng(0).bytes(12_288)}] * 3)
    result = as_json("preview", tmp_path / "a", "--out", tmp_path / "p.png")
    assert Image.open(tmp_path / "p.png").height > 180 * len(result["candidates"]) > 500
    assert result["notes"][0].endswith(f"Going on with {result['candidates'][0]}")


def test_extract_undoes_pack(tmp_path):
    src = make_images(tmp_path / "src", "train/a/1.JPG", "train/雪/1.png", "validation/a/2.jpeg")
    tonearm.pack(src, tmp_path / "packed")
    run_command("extract", tmp_path / "packed", tmp_path / "back")
    assert snapshot(tmp_path / "back") == snapshot(src)


def test_stored_names_never_leave_the_folder_or_overwrite_one_another(tmp_path):
    names = [
        "../../x.jpg",
        "/etc/x.jpg",
        "X.jpg",
        "x.jpg",
        "..",
        "",
        "a\0b",
        "x" * 400,
        "x" * 400,
        "..\\y.png",
    ]
    rows = [row(n, ["../up", "/"][n % 2], name) for n, name in enumerate(names)]
    write_records(tmp_path / "a", rows)
    run_command("extract", tmp_path / "a", tmp_path / "deep" / "out")
    files = snapshot(tmp_path / "deep" / "out")
    assert sorted(files.values()) == sorted(row["image/encoded"] for row in rows)
    assert len({name.lower() for name in files}) == len(snapshot(tmp_path)) - 1 == len(rows)


def test_extract_writes_raw_pixels_as_png_and_stops_at_damage(tmp_path):
    damage_record(write_records(tmp_path / "a", small_rows(3)), 1)
    refused = run_command("extract", tmp_path / "a", tmp_path / "out", status=1)
    assert "record 1" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert len(as_json("extract", tmp_path / "a", tmp_path / "out", "--skip-bad")["skipped"]) == 1
    np.testing.assert_array_equal(Image.open(tmp_path / "out/2/small2.png"), textured(6, 7, seed=2))


def test_repair_keeps_odd_records_and_the_names_above_a_split(tmp_path):
    rows = small_rows(9)
    rows[4]["h"] = 5
    write_records(tmp_path / "data" / "train" / "a.tfrecord", rows)
    (tmp_path / "data" / "labels.txt").write_text("0:a")
    assert "Kept" in run_command("repair", tmp_path / "data" / "train", tmp_path / "out").stdout
    before = snapshot(tmp_path / "data")
    assert snapshot(tmp_path / "out") == {
        "a.tfrecord": before["train/a.tfrecord"],
        "labels.txt": b"0:a",
    }


def test_a_preview_shows_jitter_through_normalising(photo_folder, tmp_path):
    sheets = []
    for ending in ("color_jitter((0.3, 0.3))", "color_jitter((0.3, 0.3)) | normalize", "normalize"):
        recipe = f"resize(40) | {ending}"
        run_command("preview", photo_folder, "--recipe", recipe, "--out", tmp_path / "a.png")
        sheets.append(np.asarray(Image.open(tmp_path / "a.png")))
    jittered, normalised, plain = sheets
    np.testing.assert_array_equal(normalised, jittered)
    assert normalised.mean() < plain.mean() - 10


def test_names_stay_text_in_what_every_command_prints(tmp_path):
    name = "\x1b[2J[bold]"
    photos = make_images(tmp_path / name, f"{name}/{name}.jpg", f"{name}/a.jpg", "dog/b.jpg")
    (photos / name / f"{name}.jpg").write_bytes(b"\xff\xd8\xff")
    (photos / "dog" / f"{name}.jpg").write_bytes((photos / name / "a.jpg").read_bytes())
    (photos / f"{name}.pdf").touch()
    for command, *more in (
        ["inspect"],
        ["verify"],
        ["preview", "--out", tmp_path / f"{name}.png"],
        ["repair", tmp_path / "repaired"],
        ["extract", tmp_path / f"{name} again"],
        ["bench", "--seconds=0", "--skip-bad"],
    ):
        done = run_command(command, photos, *more, status=None)
        assert "\x1b" not in done.stdout + done.stderr
        assert r"\x1b[2J[bold]" in done.stdout + done.stderr
