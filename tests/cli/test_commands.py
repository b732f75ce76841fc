import json
from importlib.metadata import version

import pytest

import tonearm
from support.cli import run_command
from support.packing import class_folders
from support.records import damage_record, small_rows, write_records


def test_the_demo_does_the_whole_job_and_never_overwrites(tmp_path):
    pytest.importorskip("timm", reason="needs the train extra")
    assert "images a second" in run_command("demo", tmp_path).stdout
    assert tonearm.evaluate(tmp_path / "records", tmp_path / "run").top1 > 0.8
    assert "Confusion matrix" in (tmp_path / "report.html").read_text()
    assert "in use" in run_command("demo", tmp_path, status=2).stderr


def test_recipes_lists_and_spells_out():
    listed = json.loads(run_command("recipes", "--json").stdout)
    spelled = "random_resized_crop(224) | flip | normalize"
    assert listed["presets"]["imagenet_train"]["recipe"] == spelled
    assert spelled in run_command("recipes").stdout
    assert run_command("recipes", "imagenet_train").stdout == f"{spelled}\n"


def test_bad_data_exits_1_and_advises_a_flag_that_works(tmp_path):
    damage_record(write_records(tmp_path / "[bold]a.tfrecord", small_rows(3)), 1)
    refused = run_command("bench", tmp_path, status=1)
    assert refused.stdout == ""
    assert "[bold]a.tfrecord: record 1" in refused.stderr
    assert "--skip-bad" in refused.stderr
    assert "warning: Skipped" in run_command("bench", tmp_path, "--skip-bad", "--seconds", 0).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recipe", "flpi"], "Did you mean 'flip'"),
        (["--split", "test"], "no split 'test'"),
        (["--shape", "wide"], "'wide'"),
        (["--no-such-flag"], "No such option"),
    ],
)
def test_a_wrong_call_exits_2(photo_folder, flags, message):
    refused = run_command("bench", photo_folder, *flags, status=2)
    assert refused.stdout == ""
    assert message in refused.stderr


def test_the_version_is_the_packages():
    assert run_command("--version").stdout.startswith(f"tonearm {version('tonearm')} (libjpeg")


def test_pack_prints_a_summary_or_json(tmp_path):
    src = class_folders(tmp_path / "src", classes=["[red]a", "b\x1b[2J"])
    (src / "[red]a" / "bad.jpg").touch()
    assert "bad.jpg" in run_command("pack", src, tmp_path / "out", status=1).stderr
    flags = ["--skip-bad", "--val-fraction", 0.5, "--layout", "raw"]
    summary = run_command("pack", src, tmp_path / "out", *flags)
    assert summary.stderr == ""
    assert all(
        part in summary.stdout for part in (r"[red]a, b\x1b[2J", "bad.jpg: the image is empty")
    )
    assert "--overwrite" in run_command("pack", src, tmp_path / "out", status=2).stderr
    printed = run_command("pack", src, tmp_path / "out", *flags, "--overwrite", "--json").stdout
    assert sum(json.loads(printed)["splits"].values()) == 12


def test_a_newcomers_first_steps(tmp_path):
    src = class_folders(tmp_path / "src")
    (src / "lost class").mkdir()
    assert "18 records from class folders" in run_command("inspect", src).stdout
    assert "lost class/" in run_command("pack", src, tmp_path / "a", "--val-fraction=0.5").stdout
    assert "images a second" in run_command("bench", tmp_path / "a", "--seconds=0").stdout


def test_help_gives_each_commands_whole_summary():
    commands = run_command("--help").stdout.partition("Commands:")[2]
    assert "Train a model." in commands
    assert "..." not in commands


def test_inspect_points_to_verify_for_an_unreadable_image(tmp_path):
    src = class_folders(tmp_path / "src", classes=["a", "b"])
    assert "tonearm verify" not in run_command("inspect", src).stdout
    (src / "a" / "page.jpg").write_text("<html>")
    assert "tonearm verify" in run_command("inspect", src).stdout
