"""`--target` is parsed, never run, and what an error offers for it can be pasted into a shell."""

import json

import pytest

import tonearm
from support.cli import run_command, shell_words
from support.images import encode, textured
from support.records import write_records
from tonearm._cli.options import _parse_targets as parse_targets
from tonearm._errors import spelling, target_option
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Values


def test_every_kind_survives_advice_and_a_shell():
    targets = {
        "objects": Objects("b", "l", keypoints=Keypoints(("x", "y")), features={"a": "area"}),
        "mask": Mask("m", 0, colours=[(0, 0, 0), (9, 8, 7)], classes=["it's", 'a "b"']),
        "marks": Keypoints("$HOME/`pwd`", flip_pairs=[(0, 1)]),
        "pair": Paired("back\\slash", shape=(4, 4, 1)),
        "tags": MultiLabel(("a=b", "c")),
        "values": Values("v"),
    }
    with spelling(flags=True):
        words = shell_words(target_option(targets))
    assert words[::2] == ["--target"] * len(targets)
    assert parse_targets(words[1::2]) == targets


def test_a_target_may_be_copied_from_python():
    assert parse_targets([' m = targets.Mask("k")']) == {"m": Mask("k")}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["Mask('k', ignore=0)"], "does not begin with NAME="),
        (["m=Maks('k')"], "Choose from: Keypoints, Mask"),
        (["m=Mask(image/mask)"], "use both kinds"),
        (["m=Mask(str(1))"], "must be plain"),
        (["m=Objects(str(1))"], "no kind of target 'str'"),
        (["m=Mask('k'"], "cannot be read"),
        (["m=Mask"], "is a call"),
        (["m=Mask('k', colors=[])"], "It takes key, ignore, colours"),
        (["m=Mask('k', ignore=1, ignore=2)"], "twice|repeated"),
        (["m=Mask(3)"], "must name features"),
    ],
)
def test_a_wrong_target_is_explained(texts, message):
    with pytest.raises(tonearm.UsageError, match=message):
        parse_targets(texts)


def test_the_choice_that_a_command_offers_works(tmp_path):
    rows = [
        {"image": encode(textured(40, 40, seed=n), "PNG"), "box": [10.0, 10.0, 15.0, 16.0]}
        for n in range(4)
    ]
    path = write_records(tmp_path / "train.tfrecord", rows)
    bench = ["bench", path, "--seconds", 0, "--recipe", "flip", "--json"]
    offered = run_command(*bench, "--target", "cars=Objects('box')", status=2).stderr
    choice = shell_words(offered.splitlines()[1])
    assert choice == ["--target", "cars=Objects('box', format='xyxy')"]
    assert json.loads(run_command(*bench, *choice).stdout)["batch_shape"][1:] == [64, 64, 3]
