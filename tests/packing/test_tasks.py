"""Multi-label and regression sets, from label files as people write them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.packing import make_images, rows_by_file
from tonearm._dataset.dataset import split_of
from tonearm.targets import MultiLabel, Values

FIXTURES = Path(__file__).parents[1] / "fixtures"
TAGS = {"a.png": {"cat", "dog"}, "b.png": {"emu"}, "c.png": set(), "d.png": {"cat", "dog", "emu"}}


@pytest.fixture
def packed(src, out):
    make_images(src, *TAGS)

    def pack(text, task, name="l.csv", **options):
        (labels := src.parent / name).write_text(text)
        return tonearm.pack(src, out, labels=labels, task=task, overwrite=True, **options)

    return pack


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\na,cat dog\nb,emu\nc,\nd,emu cat dog\n",
        "file,tags\na,cat|dog\nb,emu|\nc,\nd,emu | cat | dog\n",
        "file,tags\na,cat;dog\nb,emu\nc,\nd,emu;cat;dog;cat\n",
        'file,tags\na,"cat, dog"\nb,emu\nc,\nd,"emu,cat,dog"\n',
        "file,tags\na,cat,dog\nb,emu\nc\nd,emu,cat,dog\n",
        "file,tags,Unnamed: 2,Unnamed: 3\na,cat,dog,\nb,emu,,\nc,,,\nd,emu,cat,dog\n",
        "a.png,cat,dog\nb.png,emu\nc.png\nd.png,emu,cat,dog\n",
        "a.png cat dog\nb.png emu\nc.png\nd.png emu cat dog\n",
        "file;tags\na;cat,dog\nb;emu\nc;\nd;emu,cat,dog\n",
        """,file,labels\n0,a,"['cat', 'dog']"\n1,b,['emu']\n2,c,[]\n3,d,['emu' 'cat' 'dog']\n""",
        "site,file,labels,age\nx,a,cat dog,3\ny,b,emu,4\ny,c,,5\nx,d,emu cat dog,6\n",
        "file,cat,dog,emu\na,1,1,0\nb,0,0,1\nc,0,0,0\nd,1.0,1,1\n",
        "file,cat,dog,emu\na,1,1,\nb,,,1\nc,,,\nd,1,1,1\n",
        "file,site,cat,dog,emu\na,x,TRUE,TRUE,FALSE\nb,y,no,no,yes\nc,y,0,0,0\nd,z,1,1,1\n",
        json.dumps([{"file": name, "tags": sorted(tags)} for name, tags in TAGS.items()]),
    ],
)
def test_tags_in_any_form(packed, out, text):
    result = packed(text, "multilabel")
    data = tonearm.Dataset(out)
    ((name, target),) = data.targets.items()
    assert (name, type(target)) == ("labels", MultiLabel)
    assert list(target.classes) == result.classes == ["cat", "dog", "emu"]
    assert split_of(data).task == result.task == "multilabel"
    assert rows_by_file(out) == TAGS
    assert data.labels.tolist() == [-1] * 4


def test_a_space_is_part_of_a_name_where_punctuation_separates(packed, out):
    packed("file,tags\na,No Finding\nb,Mass|Pleural Effusion\nc,Mass\nd,Mass\n", "multilabel")
    assert rows_by_file(out)["b.png"] == {"Mass", "Pleural Effusion"}
    text = "file,tags\na,sea lion\nb,cat emu\nc,\nd,\n"
    packed(text, "multilabel", classes=["emu", "sea lion", "cat"])
    assert [rows_by_file(out)[name] for name in ("a.png", "b.png")] == [
        {"sea lion"},
        {"cat", "emu"},
    ]
    packed("file,tags\na,cat dog\nb,emu\nc,\nd,emu|cat|dog\n", "multilabel")
    assert rows_by_file(out)["a.png"] == {"cat dog"}


@pytest.mark.parametrize(
    "cells", [["0 3", "1", "", "3 1"], ["1 0 0 1", "0 1 0 0", "0 0 0 0", "0 1 0 1"]]
)
def test_integer_tags_keep_their_values(packed, out, cells):
    packed("id,target\n" + "".join(map("{},{}\n".format, TAGS, cells)), "multilabel")
    assert tonearm.Dataset(out).targets["labels"].classes == ["0", "1", "2", "3"]
    assert rows_by_file(out) == dict(zip(TAGS, [{"0", "3"}, {"1"}, set(), {"1", "3"}], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "file,y,x\na,1.5,-2\nb,1250,0\nc,0.001,7\nd,3,8\n",
        "file;y;x\na;1,5;-2\nb;1.250,0;0\nc;0,001;7\nd;3;8\n",
        ',file,y,site,x,patient_id\n0,a,1.5,k,−2,4\n1,b,"1,250",l,0,5\n2,c,1e-3,m,7,6\n3,d,+3,n,8.,7\n',
    ],
)
@pytest.mark.parametrize("layout", ["slim", "raw"])
def test_values_in_any_form(packed, out, text, layout):
    text = text.replace("y", "top", 1).replace("x", "xmin", 1)
    result = packed(text, "regression", layout=layout, max_side=8, seed=1)
    data = tonearm.Dataset(out)
    assert data.targets == {"values": Values(("top", "xmin"))}
    assert result.values == ["top", "xmin"]
    _, values = next(iter(tonearm.Loader(data, 4, fields=("image", "values"))))
    expected = np.array([[0.001, 7], [1.5, -2], [3, 8], [1250, 0]], np.float32)
    np.testing.assert_array_equal(values[np.argsort(values[:, 0])], expected)


def test_the_values_are_chosen_by_heading_or_by_the_user(packed, out):
    text = "file,age,target\na,30,2\nb,40,3\nc,50,5\nd,60,7\n"
    assert packed(text, "regression").values == ["target"]
    assert tonearm.Dataset(out).labels.tolist() == [-1] * 4
    assert packed(text, "regression", label_column="target,age").values == ["target", "age"]
    assert rows_by_file(out)["d.png"] == [7, 60]
    assert packed("a.png 1\nb.png 2\nc.png 3\nd.png 4.5", "regression").values == ["value"]


def test_y_beside_x_is_a_coordinate(packed):
    assert packed("file,X,Y\na,1,2\nb,3,4\nc,5,6\nd,7,8\n", "regression").values == ["X", "Y"]


def test_a_point_that_may_separate_thousands_is_refused(packed, out):
    text = "file;price\na;1.200\nb;950\nc;2.500\nd;7\n"
    with pytest.raises(tonearm.TonearmError, match=r"line 2: the mark in '1\.200'"):
        packed(text, "regression")
    packed(text.replace(";", ","), "regression")
    packed(text.replace("2.500", "2.5"), "regression")
    assert rows_by_file(out)["c.png"] == [2.5]


@pytest.mark.parametrize("spellings", [("p{}", "P{}"), ("{}", "{:03}")])
def test_a_group_that_is_spelled_in_two_ways_stays_together(src, out, spellings):
    groups = {f"{n}-{k}.png": form.format(n) for n in range(12) for k, form in enumerate(spellings)}
    rows = "".join(f"{name},{int(name[-5])},{group}\n" for name, group in groups.items())
    (labels := src.parent / "l.csv").write_text("file,label,patient\n" + rows)
    tonearm.pack(make_images(src, *groups), out, labels=labels, group="patient", val_fraction=0.4)
    train, validation = (
        {name.split(b"-")[0] for name in tonearm.Dataset(out, split).column("image/filename")}
        for split in ("train", "validation")
    )
    assert (len(train), len(validation), train & validation) == (7, 5, set())


@pytest.mark.parametrize(
    ("task", "heading"), [(None, "Label"), ("multilabel", "tags"), ("regression", "target")]
)
def test_another_column_does_not_stand_in_silently_for_an_empty_one(packed, task, heading):
    text = f"file,{heading},camera\na,,2\nb,,3\nc,,2\nd,,3\n"
    with pytest.raises(tonearm.SchemaError, match=f"'{heading}' is empty.* in camera"):
        packed(text, task)
    packed(text, task, label_column="camera")


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("regression", "file,y\na,1\nb,NaN\nc,2\n", "line 3: 'NaN' is not a plain number"),
        ("regression", "file,p,q\na,1,5%\nb,2,6%\n", "line 2: '5%' is not a plain number"),
        ("regression", "file,w,h\na,1,2 cm\nb,3,4cm\n", "line 2: '2 cm' is not a plain number"),
        ("multilabel", "file,p,q,r\na,1,0,x\nb,0,1,\n", "line 2: 'r' holds 'x'"),
        ("regression", "file,p,q\na,3,2\nb,,6\nc,4,4\n", "line 3: there is no value for p"),
        ("regression", "file;y\na;1,250\nb;7\n", "line 2: .* decimals or thousands"),
        ("regression", "file;y\na;1,25\nb;7.5\n", "line 2: .* decimal comma"),
        ("regression", "file,y\na,1\nb,2,5\nc,3\n", "line 3 has 3 cells"),
        ("regression", "file,y\na,1\nb,1e39\n", "line 3: .* too large"),
        ("regression", "file,male,age\na,0,30\nb,1,40\n", "could be in any of these"),
        ("regression", "file,kind\na,cat\nb,dog\n", "line 2: 'cat' is not a plain number"),
        ("multilabel", "file,p,q\na,1,-1\nb,0,-1\nc,1,1\n", "line 2: 'q' holds '-1'"),
        ("multilabel", "file,p,q\na,1,0\nb,0,2\nc,1,1\nd,1,0\n", "line 3: 'q' holds '2'"),
        (
            "multilabel",
            "file,tags\na,cat dog\nb,NaN\n",
            "line 3: .*'NaN' may mean that there is no",
        ),
        ("multilabel", "file,tags\na,cat\na,dog\n", "line 3: .* one row"),
        ("multilabel", "file,p,q\na,cat,dog\nb,emu,cat\n", "could be in any of these"),
        ("multilabel", "file,tags,age\na,cat,dog,3\nb,emu,4\n", "line 2 has 4 cells"),
        ("multilabel", "file,tags\na,[]\nb,[]\n", "gives no labels"),
        (None, "file,tags\na,0 2\nb,1\n", 'task="multilabel"'),
        (None, "file,y\na,0.5\nb,1.5\n", 'task="regression"'),
    ],
)
def test_what_is_unclear_stops_the_pack(packed, out, task, text, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        packed(text, task)
    assert not out.exists()


def test_a_task_needs_a_label_file(src, out):
    with pytest.raises(tonearm.UsageError, match="label file"):
        tonearm.pack(make_images(src, "cat/a.png"), out, task="multilabel")


@pytest.mark.parametrize(("task", "cells"), [("multilabel", "cat dog"), ("regression", "2.5")])
def test_a_test_folder_has_no_target_rather_than_an_empty_one(src, out, task, cells):
    make_images(src, "train/a.png", "test/b.png")
    (labels := src / "train.csv").write_text(f"file,target\na.png,{cells}\n")
    assert tonearm.pack(src, out, labels=labels, task=task).unlabelled == 1
    assert len(tonearm.Dataset(out, "train").targets) == 1
    assert tonearm.Dataset(out, "test").targets == {}


def test_rare_tags_and_every_range_of_values_are_held_out(src, out):
    make_images(src, *(f"{n}.png" for n in range(60)))
    rows = (f"{n}.png,common{' rare' * (n < 5)},{n * n}\n" for n in range(60))
    (labels := src / "l.csv").write_text("file,tags,y\n" + "".join(rows))
    for seed in range(3):
        options = {"labels": labels, "val_fraction": 0.2, "seed": seed, "overwrite": True}
        tonearm.pack(src, out, task="multilabel", **options)
        assert sum("rare" in tags for tags in rows_by_file(out, "val").values()) == 1
        tonearm.pack(src, out, task="regression", **options)
        held_out = np.sqrt(tonearm.Dataset(out, "val").column("y"))
        assert len(held_out) == 12
        assert np.diff([0, *np.sort(held_out), 60]).max() < 18


def test_packing_again_keeps_the_task_and_its_values(packed, out, tmp_path):
    again = tmp_path / "again"
    packed("file,xmin,area\na,10,90\nb,12,80\nc,3,70\nd,4,60\n", "regression")
    tonearm.pack(out, again, max_side=8)
    assert rows_by_file(again) == rows_by_file(out)
    packed("file,tags\na,cat dog\nb,emu\nc,\nd,emu cat dog\n", "multilabel")
    tonearm.pack(tonearm.Dataset(out), again, classes=["emu", "dog", "cat"], overwrite=True)
    assert tonearm.Dataset(again).targets["labels"].classes == ["emu", "dog", "cat"]
    assert rows_by_file(again) == TAGS
    # These two number their tags differently.
    with pytest.raises(tonearm.SchemaError, match="concat"):
        tonearm.Dataset([out, again])
    tonearm.pack([out, again], tmp_path / "both")
    assert rows_by_file(tmp_path / "both") == TAGS


def test_tags_are_read_without_the_manifest(packed, out):
    packed("file,emu,dog,cat\na,0,1,1\nb,1,0,0\nc,0,0,0\nd,1,1,1\n", "multilabel")
    shutil.rmtree(out / ".tonearm")
    assert tonearm.Dataset(out).targets["labels"].classes == ["emu", "dog", "cat"]
    assert rows_by_file(out) == TAGS


def test_version_2_sets_open():
    """Users' packed sets depend on these fixtures. Never regenerate them."""
    tags, values = (FIXTURES / "packed-v2" / task for task in ("multilabel", "regression"))
    assert rows_by_file(tags) == {"1.png": {"ant", "bee"}, "2.png": set(), "3.png": {"bee"}}
    assert rows_by_file(values) == {"1.png": [1.5, 20], "2.png": [-2, 30], "3.png": [0.25, 40]}
    assert tonearm.Dataset(values).targets == {"values": Values(("weight", "age"))}
