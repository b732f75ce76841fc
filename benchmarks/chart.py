"""Draws docs/speed.svg from the tables of docs/performance.md that loading.py printed."""

import math

import matplotlib

matplotlib.use("svg")
from matplotlib import pyplot
from workloads import ROOT

RATIO = "Against the fastest"
COLUMNS = 3


def loading_rows(page: str) -> list[dict[str, str]]:
    """Each row's cells by their headings, from every table that has the ratio's column."""
    rows = []
    for block in page.split("\n\n"):
        lines = [line.strip().strip("|") for line in block.splitlines() if line.startswith("|")]
        table = [[cell.strip(" `*") for cell in line.split("|")] for line in lines]
        if table and RATIO in table[0]:
            rows += [dict(zip(table[0], cells, strict=True)) for cells in table[2:]]
    return rows


def loaders_in(rows: list[dict[str, str]]) -> list[str]:
    """Their columns lie between the workload's and the ratio's."""
    return list(dict.fromkeys(name for row in rows for name in [*row][1 : [*row].index(RATIO)]))


def draw(panel: pyplot.Axes, row: dict[str, str], loaders: list[str]) -> None:
    texts = [row.get(loader, "") for loader in loaders]
    rates = [float(text.replace(",", "") or 0) for text in texts]
    colors = [
        "#1f6feb" if loader in ("tonearm", "First epoch") else "#8c959f" for loader in loaders
    ]
    bars = panel.barh(loaders, rates, color=colors)
    panel.bar_label(bars, [text or "not run" for text in texts], padding=3, fontsize=9)
    title = f"{row['Workload']}: {row[RATIO].partition(' ')[0]}"
    panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
    panel.set(xticks=[], xlim=(0, max(rates) * 1.35), ylim=(len(loaders) - 0.4, -0.6))
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    rows = loading_rows((ROOT / "docs" / "performance.md").read_text())
    if not rows:
        raise SystemExit(f'No table in docs/performance.md has the column "{RATIO}".')
    loaders, lines = loaders_in(rows), math.ceil(len(rows) / COLUMNS)
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    size = (10, 0.3 + lines * (0.45 + 0.25 * len(loaders)))
    figure, panels = pyplot.subplots(
        lines, COLUMNS, figsize=size, sharey=True, layout="constrained"
    )
    for panel, row in zip(panels.flat, rows, strict=False):
        draw(panel, row, loaders)
    for unused in panels.flat[len(rows) :]:
        unused.set_visible(False)
    figure.supxlabel("Images a second on two cores", fontsize=10)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
