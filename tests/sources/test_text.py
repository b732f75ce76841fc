"""`targets.Text`, and the caption that is found by its name."""

import pytest

import tonearm
from support.records import small_rows, write_records
from tonearm.targets import Text

CAPTIONS = ["a cat", "", "naïve café\n", "猫"]


def captioned(path, key, texts=CAPTIONS, **options):
    rows = (row | {key: text} for row, text in zip(small_rows(len(texts)), texts, strict=True))
    return tonearm.Dataset(write_records(path / f"{key}.tfrecord", rows), **options)


def texts_of(data, field="caption", recipe="resize(4)", **options):
    loader = tonearm.Loader(data, 3, recipe, fields=(field,), shuffle=False, **options)
    return [text for (batch,) in loader for text in batch]


@pytest.mark.parametrize("key", ["txt", "text", "caption", "TEXT"])
def test_a_caption_is_found_by_its_name(tmp_path, key):
    data = captioned(tmp_path, key)
    assert data.targets == {"caption": Text(key)}
    assert texts_of(data) == CAPTIONS == [data.sample(n)["caption"] for n in range(4)]
    assert tonearm.Schema.from_dict(data.schema.to_dict()) == data.schema


def test_any_feature_can_be_a_text_beside_the_caption(tmp_path):
    data = captioned(tmp_path, "txt", targets={"name": Text("filename")})
    assert texts_of(data, "name") == [f"small{n}.png" for n in range(4)]
    assert texts_of(data, recipe={"a": "resize(4)", "b": "resize(2)"}) == CAPTIONS


def test_numbers_are_no_caption(tmp_path):
    assert captioned(tmp_path, "text", [1, 2, 3]).targets == {}


def test_concatenated_sets_keep_their_own_keys(tmp_path):
    both = tonearm.concat([captioned(tmp_path, "txt"), captioned(tmp_path, "text", ["x", "y"])])
    assert texts_of(both) == [*CAPTIONS, "x", "y"]


@pytest.mark.parametrize(
    ("bad", "problem"), [(b"\xff", "not UTF-8"), ([], "0 texts"), (["a", "b"], "2 texts")]
)
def test_a_bad_text_is_a_bad_record(tmp_path, bad, problem):
    data = captioned(tmp_path, "note", ["a", bad, "c"], targets={"caption": Text("note")})
    with pytest.raises(tonearm.RecordError, match=f"record 1 .*{problem}"):
        texts_of(data)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        assert texts_of(data, on_error="skip") == ["a", "c"]


def test_texts_are_not_mixed(tmp_path):
    with pytest.raises(tonearm.UsageError, match="cannot blend 'caption'"):
        texts_of(captioned(tmp_path, "txt"), recipe="resize(4) | mixup(0.2)")


def test_a_missing_caption_says_where_and_what_to_pass(tmp_path):
    both = tonearm.concat([captioned(tmp_path, "txt"), captioned(tmp_path, "prompt")])
    with pytest.raises(tonearm.UsageError, match=r"prompt.tfrecord has none.*Text\(.*are .*prompt"):
        texts_of(both)
