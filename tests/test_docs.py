"""The Python in the docs runs as it stands."""

import re
from pathlib import Path

import numpy as np
import pytest

from support.pictures import encode, textured
from support.records import picture_row, write_records
from support.scenes import scene_row

ROOT = Path(__file__).parents[1]
# Their Python goes into the source.
FOR_CONTRIBUTORS = ("architecture.md", "adding-an-op.md")
SNIPPETS = {
    page.name: snippets
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name not in FOR_CONTRIBUTORS
    if (snippets := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets_run_in_order(tmp_path, monkeypatch, page):
    pytest.importorskip("timm", reason="needs the train extra")
    rows = (picture_row(encode(textured(40, 50, seed=n)), n % 3) for n in range(100))
    write_records(tmp_path / "flowers" / "train.tfrecord", rows)
    write_records(tmp_path / "raccoons" / "train.tfrecord", map(scene_row, range(8)))
    marks = {"label/marks": np.linspace(0.1, 0.9, 10)}
    write_records(
        tmp_path / "faces" / "train.tfrecord", [picture_row(encode(textured(40, 50))) | marks] * 8
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in SNIPPETS[page]:
        exec(snippet, names)
    assert "tonearm" in names
