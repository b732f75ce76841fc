"""The manual's examples run as they are written, and its reference explains everything."""

import re
import runpy
import shutil

import pytest
import typer
from typer.testing import CliRunner

from support.manual import ROOT, examples_of, write_inputs
from tonearm._cli import app
from tonearm._recipes.plan import Plan

# Their Python goes into the source.
FOR_CONTRIBUTORS = ("docs/architecture.md",)
PAGES = [
    page
    for page in ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
    if page not in FOR_CONTRIBUTORS and examples_of(page)
]
REFERENCE = runpy.run_path(ROOT / "scripts" / "reference.py")
COMMANDS = dict(REFERENCE["commands"](typer.main.get_command(app)))


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


def run_examples(page):
    """Run a page's examples in order, in this process. Return what its commands printed."""
    names, printed = {}, ""
    for example in examples_of(page):
        if example.runs and example.language == "python":
            exec(example.code, names)
        for program, *arguments in example.commands() if example.runs else ():
            # The inputs stand in for what the demo leaves, and it has a test of its own.
            if program == "tonearm" and arguments[0] != "demo":
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                printed += result.output
    return printed


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_in_order(inputs, tmp_path, monkeypatch, page):
    pytest.importorskip("timm", reason="needs the train extra")
    for package in re.findall(
        r"(?m)^(?:from|import) (accelerate|datasets)\b", (ROOT / page).read_text()
    ):
        pytest.importorskip(package)
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    run_examples(page)


def test_the_reference_gives_every_argument_a_type_and_a_meaning():
    page = (ROOT / "docs" / "reference.md").read_text()
    assert page.count("\n- **`") > 400
    assert re.findall(r"(?m)^- \*\*`\w+`\*\* \((?:``.*|.*\): *$(?!\n  ))", page) == []
    assert re.findall(r"(?m)^\| `[^|]*` \| +\|", page) == []


@pytest.mark.parametrize("page", PAGES)
def test_even_commands_that_are_not_run_have_real_flags_and_recipes(page):
    for words in (words for example in examples_of(page) for words in example.commands()):
        if words[0] == "torchrun" and "tonearm" in words:
            words = words[words.index("tonearm") :]
        if words[0] == "python" and words[1].startswith("examples/"):
            assert (ROOT / words[1]).is_file()
        if words[0] == "tonearm" and words[1] != "--version":
            length = 3 if words[1] == "cache" else 2
            command = COMMANDS[" ".join(words[:length])]
            Plan(command.make_context(words[1], words[length:]).params.get("recipe"))
