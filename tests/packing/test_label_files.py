"""Label files as people save them."""

import json
import unicodedata

import pytest

import tonearm
from support.packing import labels_by_file, make_images, names_by_file

EXPECTED = {"1.png": "sea lion", "2.png": "猫", "10.png": "café"}
ROWS = [("10.png", "café"), ("1.png", "sea lion"), ("2.png", "猫")]


def rows(template):
    return "".join(template.format(name, label, id=name[:-4]) for name, label in ROWS)


def pack_with(src, out, text, name="labels.csv", **options):
    path = src.parent / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return tonearm.pack(src, out, labels=path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\r\n" + rows("{id},{1}\r\n"),
        rows("{id},{1}\n"),
        rows("{0},{1}\r"),
        "\ufeffFile Name;LABEL\n" + rows("{0};{1}\n"),
        "sep=;\nid;label\n" + rows("{id};{1}\n"),
        "My labels, March\n\nimage,class\n,\n" + rows("\n {0} , {1} ,,\n"),
        "文件名,类别\n" + rows("{0},{1}\n"),
        "label\tfile\n" + rows("{1}\t{0}\n"),
        "file,label\n(png),(free text)\n" + rows("{0},{1}\n"),
        '"id","label"\n' + rows('"{id}","{1}"\n'),
        ",id,label\n0,10,café\n1,1,sea lion\n2,2,猫\n",
        "id,width,label\n" + rows("{id},640,{1}\n"),
        rows("{0} {1}\n"),
        rows("{id}.PNG,{1}\n"),
        rows("000{id},{1}\n"),
        rows("{id}.0,{1}\n"),
        rows("C:\\data\\src\\{0},{1}\n"),
        rows("renamed/{0},{1}\n"),
        "id,label\n" + rows("{id},{1}\n") + "id,label\n" + rows("{id},{1}\n"),
        unicodedata.normalize("NFD", rows("{0},{1}\n")),
        json.dumps([{"image_url": f"x/{n}", "label_id": y, "image_id": n} for n, y in ROWS]),
        json.dumps(dict(ROWS), indent=2),
    ],
)
def test_every_spelling_gives_the_same_set(src, out, text):
    result = pack_with(make_images(src, *EXPECTED), out, text)
    assert names_by_file(out) == EXPECTED
    assert result.classes == ["café", "sea lion", "猫"]
    assert result.rows_without_image == result.images_without_label == []


@pytest.mark.parametrize(
    "text",
    [
        "a b.jpg 10\nc.jpg   2\nd.jpg 0\n",
        "file,label\na b.jpg,10.0\nc.jpg,2.0\nd.jpg,0.0\n",
        "a b.jpg 1.000000e+01\nc.jpg 2.000000e+00\nd.jpg 0.000000e+00\n",
        '[{"image_id": "a b.jpg", "label_id": "10"}, {"image_id": "c.jpg", "label_id": 2},'
        ' {"image_id": "d.jpg", "label_id": "0"}]',
    ],
)
def test_integer_labels_keep_their_values(src, out, text):
    pack_with(make_images(src, "a b.jpg", "c.jpg", "d.jpg"), out, text)
    assert labels_by_file(out) == {"a b.jpg": 10, "c.jpg": 2, "d.jpg": 0}


def test_integer_ids_are_told_from_integer_labels(src, out):
    make_images(src, *(f"{n}.png" for n in range(12)))
    pack_with(src, out, "".join(f"{n % 3},{n}\n" for n in range(12)))
    assert labels_by_file(out) == {f"{n}.png": n % 3 for n in range(12)}


def test_what_does_not_match_is_counted(src, out):
    make_images(src, "3.png", "4.png", "5.png", "6.png")
    with pytest.warns(tonearm.TonearmWarning, match="Left out 2"):
        result = pack_with(src, out, "id,label\n1,x\n2,x\n3,a\n4,b\n5,\n9,x\n")
    assert names_by_file(out) == {"3.png": "a", "4.png": "b"}
    assert result.rows_without_image == ["1", "2", "9"]
    assert result.images_without_label == ["5.png", "6.png"]
    assert "rows with no image    3: 1, 2, 9" in str(result)


def test_kaggles_training_labels_never_label_its_test_images(src, out):
    make_images(src, "train/1.png", "train/2.png", "test/1.png", "test/2.png")
    with pytest.raises(tonearm.TonearmError, match=r"could be any of test/1\.png, train/1\.png"):
        pack_with(src, out, "id,label\n1,a\n2,b\n")
    pack_with(src, out, "id,label\n1,a\n2,b\n", "trainLabels.csv")
    assert labels_by_file(out, "train") == {"1.png": 0, "2.png": 1}
    assert labels_by_file(out, "test") == {"1.png": -1, "2.png": -1}


def test_a_row_for_another_folder_is_not_matched(src, out):
    make_images(src, "1.png", "2.png")
    result = pack_with(src, out, "src/1.png,a\nsrc/2.png,b\nother/1.png,c\n")
    assert (result.classes, result.rows_without_image) == (["a", "b"], ["other/1.png"])


def test_splits_come_from_a_column_or_from_several_files(src, tmp_path):
    make_images(src, "a.png", "b.png", "c.png")
    pack_with(src, tmp_path / "column", "file,y,Split\na,u,train\nb,v,train\nc,v,val\n")
    (tmp_path / "train.txt").write_text("a.png u\nb.png v\n")
    (tmp_path / "val.txt").write_text("c.png v\n")
    tonearm.pack(src, tmp_path / "files", labels=[tmp_path / "train.txt", tmp_path / "val.txt"])
    for out in (tmp_path / "column", tmp_path / "files"):
        assert labels_by_file(out, "train") == {"a.png": 0, "b.png": 1}
        assert labels_by_file(out, "val") == {"c.png": 1}


@pytest.mark.parametrize("column", ["Colour", "colour", 3, "3"])
def test_unclear_columns_name_the_flag_that_chooses(src, out, column):
    make_images(src, "a.png", "b.png")
    text = "file,shape,Colour\na.png,round,red\nb.png,flat,blue\n"
    with pytest.raises(tonearm.UsageError, match=r"(?s)shape .*Colour .*label_column="):
        pack_with(src, out, text)
    pack_with(src, out, text, label_column=column)
    assert names_by_file(out) == {"a.png": "red", "b.png": "blue"}


def test_given_classes_number_names_or_name_numbers(src, tmp_path):
    make_images(src, "a.png", "b.png", "c.png")
    for name, text in {"names": "a,K\nb,2\nc,2\n", "numbers": "a,0\nb,1\nc,1\n"}.items():
        pack_with(src, tmp_path / name, text, classes=["K", "2", "unused"])
        assert names_by_file(tmp_path / name) == {"a.png": "K", "b.png": "2", "c.png": "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1\nb,n/a\nc,2\n", "line 2: .*'n/a' may mean that there is no label"),
        ("a,0.5\nb,1.5\nc,2\n", "whole number"),
        ("a;1.000\nb;1\nc;2\n", "line 1: .*whole number"),
        ("a,x\nb,y\nc,z\na,y\n", "line 4: .*line 1"),
        ("a,x\nb,tench, Tinca\nc,z\n", "line 2 has 3 cells"),
        ('a,x\nb,"y\nc,z\n', "quote"),
        ("a.png 1 5 9\nb.png 2 6 9\nc.png 1 7 8\n", "label_column="),
        ("a,b\nb,c\nc,a\n", "file_column="),
        ("x,1\ny,2\n", "No row"),
        ("a,x\nb,#N/A\nc,y\n", "line 2: .*there is no label"),
        ('id,label,note\na,x,"big\nb,y,\nc,y,\n', "line 2: .*quote"),
        ("id,label,Usage\na,x,train\nb,y,test\nc,y,holdout\n", "line 4: the split is 'holdout'"),
        ("a\nb\nc\n", "No row"),
        ("a,é\n".encode("cp1252"), "UTF-8"),
        ("a,x\n".encode("utf-16"), "UTF-8"),
        ('[{"image": "a", "label": [1, 2]}]', "not one value"),
        ('[{"image": "a", ', "not valid JSON"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(src, out, text, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        pack_with(make_images(src, "a.png", "b.png", "c.png"), out, text)
    assert not out.exists()


def test_two_spellings_of_a_label_may_be_one_class_or_two(src, out):
    make_images(src, "a.png", "b.png")
    with pytest.raises(tonearm.SchemaError, match="'Frog' and 'frog'") as caught:
        pack_with(src, out, "a,frog\nb,Frog\n")
    for arguments, count in zip(caught.value.suggestions, (1, 2), strict=True):
        pack_with(src, out, "a,frog\nb,Frog\n", overwrite=True, **arguments)
        assert len(set(labels_by_file(out).values())) == count


def test_a_files_name_holds_images_out_but_never_labels_a_test_folder(src, out):
    make_images(src, "train/1.png", "train/2.png", "test/1.png")
    (train := src / "train_split.csv").write_text("1.png,a\n")
    (val := src / "val_split.csv").write_text("2.png,b\n")
    with pytest.raises(tonearm.TonearmError, match="labels the train split"):
        tonearm.pack(src / "test", out, labels=train)
    tonearm.pack(src / "train", out, labels=[train, val])
    assert (labels_by_file(out, "train"), labels_by_file(out, "val")) == (
        {"1.png": 0},
        {"2.png": 1},
    )


@pytest.mark.filterwarnings("ignore:Left out")
def test_row_numbers_are_not_ids_even_when_more_of_them_match(src, out):
    make_images(src, *(f"{n}.png" for n in range(6)))
    pack_with(src, out, ",id,label\n0,5,a\n" + "".join(f"{n},90{n},b\n" for n in range(1, 6)))
    assert names_by_file(out) == {"5.png": "a"}


def test_imagenets_solution_file_gives_synsets(src, out):
    text = "ImageId,PredictionString\na,n01440764 1 2 3 4 \nb,n01440764 5 6 7 8 n01440764 1 1 2 2\n"
    assert pack_with(make_images(src, "a.JPEG", "b.JPEG"), out, text).classes == ["n01440764"]
