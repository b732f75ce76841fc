"""Every container trains where it lies, and advice about the data works when it is pasted."""

import itertools
import shutil

import numpy as np
import pytest

import tonearm
from support.advice import follow_in_python, follow_with_flags, offered_flags, offered_keywords
from support.checkpoints import archive
from support.cli import as_json, run_command
from support.images import encode
from support.records import image_row, write_records
from support.tasks import lit_row
from support.training import CLASSES, tinted, write_folders
from tonearm import targets

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def write_containers(folder):
    """The same images and classes in each, under the container's own keys."""
    pairs = [(tinted(n % 3, n), CLASSES[n % 3]) for n in range(24)]
    files = [(encode(image, "PNG"), name) for image, name in pairs]
    members = {}
    for n, (file, name) in enumerate(files):
        members |= {f"{n}.png": file, f"{n}.cls": str(CLASSES.index(name)).encode()}
    table = pa.table(dict(zip(("image", "label"), zip(*files, strict=True), strict=True)))
    pq.write_table(table, folder / "a.parquet")
    photos = write_folders(folder / "photos", pairs)
    tonearm.pack(photos, folder / "packed")
    return [
        *(photos, folder / "packed", folder / "a.parquet", pairs),
        archive(folder / "a.tar", members, "w"),
        shutil.make_archive(folder / "a", "zip", photos),
    ]


def test_a_run_from_any_container_scores_and_predicts_every_other_alike(tmp_path):
    sources = write_containers(tmp_path)
    for number, source in enumerate(sources):
        tonearm.train(source, "softmax", out := tmp_path / f"run{number}", epochs=1)
        losses = [tonearm.evaluate(other, out).loss for other in sources]
        assert losses == pytest.approx([losses[0]] * len(sources), rel=1e-4)
        assert losses[0] < 0.9 * np.log(3)
        assert tonearm.predict(source, out).count == 24


def test_predictions_name_an_archives_members_with_their_folders(run, tmp_path):
    for name in CLASSES:
        write_folders(tmp_path / "photos", [(tinted(0, 0), name)])
    zipped = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos")
    ids = [one.id for one in tonearm.predict(zipped, run).predictions]
    assert ids == [f"{name}/000.png" for name in sorted(CLASSES)]


def test_the_commands_take_a_label_file_and_a_schema(tmp_path, out):
    images = write_folders(tmp_path / "images", [(tinted(n % 3, n), "") for n in range(24)])
    rows = "".join(f"{n:03}.png,{CLASSES[n % 3]}\n" for n in range(24))
    (labels := tmp_path / "labels.csv").write_text(f"file,colour\n{rows}")
    as_json("train", images, "--labels", labels, "--model", "softmax", "--out", out)
    as_json("inspect", images, "--labels", labels, "--save-schema", schema := tmp_path / "s.json")
    scored = as_json("eval", images, "--labels", labels, "--schema", schema, "--model", out)
    assert (scored["top1"], [entry["name"] for entry in scored["per_class"]]) == (1, CLASSES)


def _beside_names(folder):
    (folder / "labels.txt").write_text("\n".join(CLASSES))
    return [image_row(tinted(n % 3, n), n % 3 + 1) for n in range(12)]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("make_rows", "words"),
    [
        (lambda _: [image_row(tinted(0, n), n % 3 - 1) for n in range(12)], "has no label"),
        (_beside_names, "no name for the label 3"),
        (lambda _: [image_row(np.float32(tinted(0, n)) / 255, n % 2) for n in range(8)], "type"),
    ],
    ids=["unlabelled", "from one", "floats"],
)
def test_advice_on_the_data_works_and_is_not_needed_again(tmp_path, make_rows, words):
    (data := tmp_path / "set").mkdir()
    write_records(data / "train.tfrecord", make_rows(data))
    runs = (tmp_path / f"run{n}" for n in itertools.count())

    def train(**arguments):
        return tonearm.train(data, "softmax", next(runs), epochs=1, **arguments)

    with pytest.raises(tonearm.TonearmError, match=words) as caught:
        train()
    offer = offered_keywords(str(caught.value))[0]
    assert tonearm.evaluate(data, train(**offer).out, on_error="skip").count >= 8
    command = _train_command(data, next(runs))
    run_command(*command, *offered_flags(run_command(*command, status=None).stderr)[0])


def _train_command(data, out):
    return ["train", data, "--model", "softmax", "--epochs", 1, "--out", out]


def test_advice_on_a_target_is_spelled_as_train_takes_it(tmp_path):
    data = write_records(tmp_path / "a", (lit_row(n) | {"ids": [1 + n % 2]} for n in range(8)))
    target, runs = targets.MultiLabel("ids", classes=["a", "b"]), itertools.count()

    def train(**arguments):
        return tonearm.train(data, "softmax", tmp_path / f"{next(runs)}", epochs=1, **arguments)

    def command(flags):
        given = flags or ["--target", repr(target)]
        return [*_train_command(data, tmp_path / f"{next(runs)}"), *given]

    assert follow_in_python(train, {"target": target}, "has no name").task == "multilabel"
    follow_with_flags(command, [], "has no name")
