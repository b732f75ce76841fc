"""Draws docs/speed.svg from the first table of docs/performance.md."""

import re

import matplotlib

matplotlib.use("svg")
from matplotlib import pyplot
from workloads import ROOT

LOADERS = {
    "tonearm": "#1f6feb",
    "tf.data": "#8c959f",
    "DALI (CPU)": "#57606a",
    "PyTorch": "#c4cbd2",
}


def main() -> None:
    page = (ROOT / "docs" / "performance.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|((?: [\d,]* ?\|){4}) ([\d.]+×)", page, re.MULTILINE)
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, panels = pyplot.subplots(2, 3, figsize=(9, 3.4), sharey=True, layout="constrained")
    for panel, (name, cells, ratio) in zip(panels.flat, rows, strict=True):
        texts = [cell.strip() for cell in cells.split("|")[:4]]
        rates = [float(text.replace(",", "") or 0) for text in texts]
        bars = panel.barh(list(LOADERS), rates, color=list(LOADERS.values()))
        panel.bar_label(bars, [text or "not run" for text in texts], padding=3, fontsize=9)
        panel.set_title(f"{name}: {ratio}", loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, max(rates) * 1.3), ylim=(3.6, -0.6))
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Images a second on two cores", fontsize=10)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
