"""The manual prints the table of conventions as the code has it."""

from pathlib import Path

from tonearm._conventions.table import TABLE

PAGE = Path(__file__).parents[2] / "docs" / "conventions.md"


def test_the_page_has_every_convention_and_no_other():
    rows = (
        f"| {role} | {', '.join(f'`{key}`' for key in keys)} | {writers} |\n"
        for role, writers, keys in TABLE
    )
    table = f"| Feature | Keys | Written by |\n|---|---|---|\n{''.join(rows)}\n"
    assert table in PAGE.read_text(), table
