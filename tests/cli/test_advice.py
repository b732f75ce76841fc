"""Advice names an option as an argument in Python, and as a flag on the command line."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tonearm
from support.cli import run_command
from support.records import damage_record, small_rows, write_records
from tonearm._errors import option, options, spelling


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
