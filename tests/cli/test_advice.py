"""Advice names an argument in Python and a flag on the command line, and works when pasted."""

import inspect
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import typer

import tonearm
from support.advice import follow_in_python, follow_with_flags, offered_command, offered_flags
from support.annotated import coco_of, write, write_images, write_labels
from support.cli import as_json, run_command, shell_words
from support.images import banded, encode, textured
from support.packing import class_folders, make_images
from support.records import damage_record, image_row, small_rows, write_records
from support.scenes import detection_row, png, scene
from tonearm._cli import app
from tonearm._cli.options import DataFlags, reading_data
from tonearm._errors import option, options, spelling
from tonearm.targets import Keypoints, Mask, Objects, Paired


@pytest.mark.parametrize(
    ("arguments", "in_python", "as_flag"),
    [
        (["pixel_order"], "pixel_order=", "--pixel-order"),
        (["split", "val"], 'split="val"', "--split val"),
        (["label_offset", 0], "label_offset=0", "--label-offset 0"),
        (["shape", (28, 28, 1)], "shape=(28, 28, 1)", "--shape 28,28,1"),
        (["recipe", "resize(224)"], 'recipe="resize(224)"', "--recipe 'resize(224)'"),
        (["on_error", "skip"], 'on_error="skip"', "--skip-bad"),
        (["label", False], "label=False", "--no-label"),
    ],
)
def test_an_option_has_two_spellings(arguments, in_python, as_flag):
    assert option(*arguments) == in_python
    with spelling(flags=True):
        assert option(*arguments) == as_flag


def test_several_options_can_be_pasted_together():
    assert options(shape=(4, 5), dtype="uint8") == 'shape=(4, 5), dtype="uint8"'
    with spelling(flags=True):
        assert options(shape=(4, 5), dtype="uint8") == "--shape 4,5 --dtype uint8"


def test_the_spelling_reaches_other_threads_and_is_restored_after_an_error():
    with spelling(flags=True):
        with pytest.raises(KeyError), spelling(flags=False):
            raise KeyError
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(option, "split").result() == "--split"
    assert option("split") == "split="


def test_a_command_advises_flags_and_leaves_a_users_text_alone(tmp_path):
    rows = [row | {"filename": "split=.png"} for row in small_rows(3)]
    damage_record(path := write_records(tmp_path / "label=False", rows), 1)
    with pytest.raises(tonearm.RecordError, match='or pass on_error="skip"'):
        list(tonearm.Loader(tonearm.Dataset(path), 3))
    printed = run_command("bench", path, status=1).stderr
    assert f"{path}: record 1" in printed
    assert "split=.png" in printed
    assert "or pass --skip-bad" in printed
    assert "on_error" not in printed


ARGUMENTS = [
    {"split": "test-hard", "schema": Path("my schema.json"), "task": "regression"},
    {"labels": ["a,b.csv", "it's.json"], "file_column": "2", "label_column": "a,b"},
    {"image": "a,b", "label": "$label", "label_offset": -1, "num_classes": 3},
    {"image": ["a,b", "c"], "label": False, "on_error": "skip"},
    {"shape": (4, 5, 3), "dtype": "int16", "pixel_order": "HWC-BGR", "channels": "stored"},
    {"shape": ("w", "image/h", 3), "channels": 1, "value_range": (-0.5, 1e9)},
    {"shape": ("a,b", "h", "c"), "value_range": (0, 4095), "background": None},
    {"background": (0, 128, 255), "classes": ["-1", "sea lion", "雪", "😀"]},
    {"classes": ["only"]},
    {"classes": ["[UNK]", " padded", "\x1b[31m", "a,b", 'say "hi"']},
    {"targets": {"it's": Objects("b", keypoints=Keypoints("k")), "m": Mask("$m", classes=["a"])}},
]


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_both_spellings_give_the_arguments_back(arguments):
    assert eval(f"dict({options(**arguments)})", {"tonearm": tonearm}) == {
        name: str(v) if name == "schema" else list(map(str, v)) if name == "labels" else v
        for name, v in arguments.items()
    }
    echo, parsed = typer.Typer(), []

    @echo.command()
    @reading_data()
    def command(*, flags: DataFlags):
        parsed.append(flags.arguments)

    with spelling(flags=True):
        line = options(**arguments)
    assert line.isprintable()
    echo(shell_words(line), standalone_mode=False)
    assert parsed == [arguments]


def flags_by_command():
    commands = typer.main.get_command(app).commands
    return {
        name: {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        for name, command in commands.items()
    }


def test_every_command_that_opens_data_has_a_flag_for_each_argument_of_dataset():
    not_flags = {"source", "transform", "target_transform", "on_error"}
    with spelling(flags=True):
        wanted = set(map(option, inspect.signature(tonearm.Dataset).parameters.keys() - not_flags))
    flags = flags_by_command()
    about_labels = {"--label", "--no-label", "--label-offset", "--num-classes"}
    for name in flags.keys() - {"demo", "export", "recipes", "cache"}:
        missing = (wanted | {"--skip-bad", "--no-label"}) - flags[name]
        # predict reads no labels.
        assert missing <= (about_labels if name == "predict" else set()), name


def test_flags_are_written_out_only_where_python_never_shows_them_and_they_exist():
    known = set().union(*flags_by_command().values(), ["--version", "--help"])
    of_other_programs = {"--head", "--sort", "--symlinks"}
    for path in Path(tonearm.__file__).parent.rglob("*.py"):
        text = path.read_text()
        if not {"_cli", "_audit", "_errors.py"} & {*path.parts}:
            # A whole command may be quoted anywhere.
            text, allowed = re.sub(r"`[^`]*`", "", text), of_other_programs
        else:
            allowed = known
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w-])", text)) <= allowed, path


# Each of these writes data that is refused, and returns it with any arguments.

REFUSALS = {}


def refused(words, command="bench"):
    def register(make):
        REFUSALS[make.__name__] = make, words, command
        return make

    return register


def photo(seed):
    return encode(textured(24, 32, seed=seed), "PNG")


def records(folder, rows, names=None):
    write_records(folder / "train.tfrecord", rows)
    if names:
        (folder / "labels.txt").write_text(names)
    return {}


def labelled(folder, labels, names=None):
    return records(folder, [image_row(photo(n), label) for n, label in enumerate(labels)], names)


def sized(pixels, **more):
    return {"image": pixels.tobytes(), "h": len(pixels), "w": pixels.shape[1], "c": 3, **more}


@refused("several splits", command=None)
def two_splits(folder):
    write_records(folder / "val.tfrecord", small_rows(2))
    return records(folder, small_rows(3))


@refused("Several features")
def two_images(folder):
    return records(folder, [{"left eye": photo(n), "right,eye": photo(n + 9)} for n in range(4)])


@refused("no feature gives their shape")
def no_shape(folder):
    return records(folder, [{"image": banded(24, 40, 3, n).tobytes()} for n in range(9)])


@refused("nothing gives their type")
def no_type(folder):
    return records(folder, [sized(banded(24, 32, 3, n) / np.float32(255)) for n in range(9)])


@refused("swapped")
def swapped_sides(folder):
    return records(folder, [sized(banded(24, 40, 3, n), h=40, w=24) for n in range(9)])


@refused("channel by channel")
def planes(folder):
    images = (banded(24, 32, 3, n).transpose(2, 0, 1) for n in range(9))
    return records(folder, [sized(image, h=24, w=32) for image in images])


@refused("black and white")
def no_range(folder):
    records(folder, [sized(banded(24, 32, 3, n) * np.float32(37.7) - 99) for n in range(4)])
    return {"dtype": "float32"}


@refused("which feature is the label", command="extract")
def unusual_label(folder):
    return records(folder, [{"image": photo(n), "kind": n % 2, "site": n % 3} for n in range(9)])


@refused("others under")
def two_label_keys(folder):
    return records(folder, [{"image": photo(n), ["label", "class"][n % 2]: 1} for n in range(9)])


@refused("-1 and 1")
def signs(folder):
    return labelled(folder, [-1, 1, 1])


@refused("names only for 0 to 1")
def too_few_classes(folder):
    return labelled(folder, [1, 2]) | {"classes": ["a", "b"]}


@refused("has no name for the label", command="extract")
def short_names_file(folder):
    return labelled(folder, [0, 1, 4], "0:a\n1:b")


@refused("may count from 1", command="extract")
def names_from_one(folder):
    return labelled(folder, [1, 2], "a\nb\nc")


@refused("may be a heading", command="extract")
def heading(folder):
    return labelled(folder, [0, 1], "class names\ncat\ndog")


@refused("does not have the class")
def unlisted_name(folder):
    return labelled(folder, ["cat", "emu, the"], "cat\ndog")


@refused("may mean that there is no label")
def gap_or_class(folder):
    return labelled(folder, ["cat", "NA", "dog"])


@refused("one class or two")
def two_spellings(folder):
    return labelled(folder, ["sea lion", "Sea_Lion"])


@refused("several labels")
def lists(folder):
    return labelled(folder, ["cat", "dog", "cat;dog"])


@refused("may mean that there is no label")
def folder_called_na(folder):
    class_folders(folder, 1, ["cat", "NA"])
    return {}


@refused("checksum")
def damaged_record(folder):
    damage_record(write_records(folder / "train.tfrecord", small_rows(3)), 1)
    return {}


@refused("file ends")
def cut_shard(folder):
    shard = write_records(folder / "train.tfrecord", small_rows(3))
    shard.write_bytes(shard.read_bytes()[:-9])
    return {}


@refused("b.jpg")
def damaged_file(folder):
    make_images(folder, "cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    (folder / "cat/b.jpg").write_bytes((folder / "cat/b.jpg").read_bytes()[:-150])
    return {}


@refused("unequal lengths")
def bad_annotation(folder):
    rows = [detection_row(*scene(n)) for n in range(4)]
    rows[2]["image/object/class/label"] = [1]
    records(folder, rows)
    return {"targets": tonearm.Dataset(folder).targets}


@refused("format of the boxes")
def box_format(folder):
    records(folder, [{"image": photo(n), "box": [5.0, 6.0, 10.0, 11.0]} for n in range(4)])
    return {"targets": {"cars": Objects("box")}}


@refused("are in pixels")
def box_units(folder):
    box_format(folder)
    return {"targets": {"cars": Objects("box", format="xyxy", normalized=True)}}


@refused("has no name among")
def object_classes(folder):
    rows = [{"image": photo(n), "box": [5.0, 6.0, 10.0, 11.0], "y": 1 + n % 2} for n in range(4)]
    records(folder, rows)
    return {"targets": {"cars": Objects("box", "y", format="xyxy", classes=["van", "bus"])}}


@refused("no feature gives their shape")
def pair_shape(folder):
    records(folder, [{"image": photo(n), "low": banded(12, 16, 3, n).tobytes()} for n in range(9)])
    return {"targets": {"low": Paired("low")}}


def with_table(folder, text, **more):
    make_images(folder, *(f"{n}.jpg" for n in range(6)))
    return {"labels": [write(folder.parent / "labels.csv", text)], **more}


def rows_of(header, *cells):
    return "\n".join([header, *(f"{n}.jpg,{cells[n % len(cells)]}" for n in range(6))])


@refused("may label them", command="extract")
def table_beside_images(folder):
    with_table(folder, "")
    write(folder / "labels.csv", rows_of("file,label", "cat", "dog"))
    return {}


@refused("may label them", command="extract")
def coco_beside_images(folder):
    write_labels("coco", write_images(folder))
    return {}


@refused("may label them")
def masks_beside_images(folder):
    for name in "abc":
        make_images(folder, f"images/{name}.jpg")
        write(folder / "masks" / f"{name}.png", png(np.eye(12, 16, dtype=np.uint8)))
    return {}


@refused("any of these columns")
def two_label_columns(folder):
    return with_table(folder, rows_of("file,colour,animal", "red,cat", "blue,dog", "red,dog"))


@refused("several labels")
def tags_in_a_table(folder):
    return with_table(folder, rows_of("file,label", "cat", "dog", "cat;dog"))


@refused("whole number")
def fractions_in_a_table(folder):
    return with_table(folder, rows_of("file,label", "1", "2.5", "3"))


@refused("one-hot")
def two_marks_in_a_row(folder):
    return with_table(folder, rows_of("file,cat,dog", "1,0", "0,1", "1,0", "0,1", "0,1", "1,1"))


@refused("caption")
def sentences_in_a_table(folder):
    return with_table(folder, rows_of("file,label", *(f"a photo of {n} cats" for n in range(6))))


@refused("splits or classes")
def splits_or_classes(folder):
    make_images(folder, "train/a/1.jpg", "train/b/2.jpg", "extra/3.jpg")
    return {}


@refused("bbox")
def bad_coco_box(folder):
    coco = coco_of()
    coco["annotations"][0]["bbox"] = [1, 2]
    write_images(folder)
    return {"labels": [write(folder.parent / "objects.json", coco)]}


def load(source, **arguments):
    data = tonearm.Dataset(source, **arguments)
    assert len(data.classes or ()) <= data.num_classes
    fields = ("image", "label", *data.targets)
    return list(tonearm.Loader(data, 1, "resize(16) | unit", fields=fields))


@pytest.mark.filterwarnings("ignore::tonearm.TonearmWarning")
@pytest.mark.parametrize("name", REFUSALS)
def test_the_arguments_that_an_error_offers_work(tmp_path, name):
    make, words, _ = REFUSALS[name]
    assert follow_in_python(partial(load, tmp_path / "data"), make(tmp_path / "data"), words)


def flags_of(arguments):
    with spelling(flags=True):
        return shell_words(line) if (line := options(**arguments)) else []


@pytest.mark.filterwarnings("ignore::tonearm.TonearmWarning")
@pytest.mark.parametrize("name", [name for name in REFUSALS if name != "too_few_classes"])
def test_what_pack_offers_works(tmp_path, name):
    data, outputs = tmp_path / "data", (tmp_path / str(n) for n in itertools.count())
    given = REFUSALS[name][0](data)
    result = follow_in_python(lambda **more: tonearm.pack(data, next(outputs), **more), given, None)
    assert sum(result.splits.values())
    follow_with_flags(lambda flags: ("pack", data, next(outputs), *flags), flags_of(given), None)


def test_pack_offers_to_replace_or_extend_a_set(tmp_path):
    tonearm.pack(class_folders(tmp_path / "old", 1, "ab"), tmp_path / "set")
    new = class_folders(tmp_path / "new", 1, "cd")
    follow_in_python(partial(tonearm.pack, new, tmp_path / "set"), {}, "Choose another folder")
    follow_with_flags(lambda flags: ("pack", new, tmp_path / "set", *flags), [], "another folder")


@pytest.mark.parametrize(
    "name", ["signs", "heading", "damaged_file", "two_label_columns", "tags_in_a_table"]
)
def test_what_train_and_eval_offer_works(tmp_path, name):
    pytest.importorskip("timm", reason="needs the train extra")
    (make, words, _), data, runs = REFUSALS[name], tmp_path / "data", []
    given = flags_of(make(data))

    def train(flags):
        runs.append(tmp_path / str(len(runs)))
        return "train", data, "--model=softmax", "--epochs=1", "--size=8", "--out", runs[-1], *flags

    follow_with_flags(train, given, words)
    follow_with_flags(lambda flags: ("eval", data, "--model", runs[1], *flags), given, None)


def test_train_offers_to_resume_and_to_hold_out(tmp_path):
    pytest.importorskip("timm", reason="needs the train extra")
    data = class_folders(tmp_path / "data")
    train = "train", data, "--model=softmax", "--epochs=1", "--size=8", "--out"
    (flags,) = offered_flags(run_command(*train, tmp_path / "a").stderr)
    assert "--val-fraction" in flags
    run_command(*train, tmp_path / "b", *flags)
    assert "--resume" in run_command(*train, tmp_path / "b", *flags, status=2).stderr
    run_command(*train, tmp_path / "b", *flags, "--resume")


@pytest.mark.parametrize("name", [name for name, case in REFUSALS.items() if case[2]])
def test_the_flags_that_an_error_offers_work(tmp_path, name):
    (make, words, command), data, outputs = REFUSALS[name], tmp_path / "data", itertools.count()
    given = flags_of(make(data))

    def arguments(flags):
        own = ["--seconds=0", "--recipe=resize(16) | unit"]
        own = own if command == "bench" else [tmp_path / str(next(outputs))]
        return command, data, *own, *flags

    follow_with_flags(arguments, given, words)


@pytest.mark.parametrize("name", REFUSALS)
def test_the_tools_need_no_arguments_and_inspects_line_runs(tmp_path, name):
    given = flags_of(REFUSALS[name][0](tmp_path / "a"))
    run_command("preview", tmp_path / "a", *given, "--out", tmp_path / "a.png", "--count=2")
    assert as_json("verify", tmp_path / "a", *given, status=None)["decoded"]
    summary, *_ = as_json("inspect", tmp_path / "a", *given)["details"].values()
    data = eval(summary["python"], {"tonearm": tonearm})
    assert len(data.sample(1 if name == "bad_coco_box" else 0)["image"].shape) == 3
    assert len(data) == summary["records"]


def test_the_commands_that_verify_and_repair_offer_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    damaged_record(tmp_path / "it's data")
    run_command(*offered_command(run_command("verify", "it's data", status=1).stdout))
    assert as_json("verify", "repaired")["decoded"] == 2


def test_the_background_that_the_tools_offer_shows_white_drawings(tmp_path):
    drawings = np.full((3, 24, 32, 4), [255, 255, 255, 0], np.uint8)
    for number, drawing in enumerate(drawings):
        drawing[4 : 8 + number, :, 3] = 255
    records(tmp_path, [image_row(encode(drawing, "PNG")) for drawing in drawings])
    (warning,) = as_json("verify", tmp_path)["warnings"]
    (note,) = as_json("preview", tmp_path, "--out", tmp_path / "a.png")["notes"]
    (flags,) = offered_flags(warning)
    assert offered_flags(note) == [flags]
    assert as_json("verify", tmp_path, *flags)["warnings"] == []
