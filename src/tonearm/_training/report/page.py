"""An evaluation as one self-contained HTML page."""

import base64
import io
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from tonearm import ops
from tonearm._dataset.split import Split
from tonearm._errors import printable, writing
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._training.csv_files import as_texts, filename_field
from tonearm._training.metrics import Scores
from tonearm._training.models.scorer import Scorer
from tonearm._training.report import charts
from tonearm._training.results import EvalResult

_MOST_CLASSES_IN_A_TABLE = 24
_MISTAKES = 24
_CONFUSIONS = 15
_PICTURE_SIDE = 160


def write_report(
    path: Path, result: EvalResult, scores: Scores, scorer: Scorer, data: Split
) -> None:
    cells, counts = np.unique(np.c_[scores.label, scores.prediction], axis=0, return_counts=True)
    shares = counts / np.bincount(scores.label)[cells[:, 0]]
    involved = np.unique(cells).tolist()
    by_cell = {
        (t, p): (n, s)
        for (t, p), n, s in zip(cells.tolist(), counts.tolist(), shares.tolist(), strict=True)
    }
    is_small = len(involved) <= _MOST_CLASSES_IN_A_TABLE
    history = scorer.run.history if scorer.run else []

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": lambda share: f"{share:.1%}",
        "thousands": lambda count: f"{count:,}",
        "base64": lambda content: base64.b64encode(content).decode(),
        "name": lambda label: printable(scorer.name_of(label)),
    }
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        result=result,
        curves=charts.curves(history) if history else None,
        involved=involved,
        cells=by_cell,
        matrix=None
        if is_small
        else charts.confusion(cells[:, 0], cells[:, 1], shares, scorer.outputs),
        confusions=sorted(
            ((n, s, t, p) for (t, p), (n, s) in by_cell.items() if t != p), key=lambda c: -c[0]
        )[:_CONFUSIONS],
        mistakes=_mistakes(scores, data),
    )
    with writing(path), replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _mistakes(scores: Scores, data: Split) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(scores.prediction != scores.label)
    worst = wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:_MISTAKES]]
    chosen = replace(data, records=scores.index[worst])
    fields = ("display", *filename_field(data))
    recipe = ops.Resize(_PICTURE_SIDE, "bicubic")
    mistakes = []
    for entry, (pictures, *names) in zip(
        worst, EpochRunner(LoaderSpec(chosen, 1, plans_of(recipe), fields)), strict=True
    ):
        jpeg = io.BytesIO()
        Image.fromarray(pictures[0].squeeze()).save(jpeg, "JPEG", quality=85)
        mistakes.append(
            {
                "picture": jpeg.getvalue(),
                "where": printable(as_texts(names[0])[0]) if names else "",
                **{
                    name: getattr(scores, name)[entry].item()
                    for name in ("index", "label", "prediction", "confidence")
                },
            }
        )
    return mistakes
