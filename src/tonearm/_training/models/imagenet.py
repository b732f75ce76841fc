"""ImageNet's class names, from the lists that timm carries."""

import importlib.util
from pathlib import Path


def imagenet_classes(outputs: int) -> tuple[list[str], list[str]] | None:
    """Synsets and names for a head of 1,000, or of 1,001 with a background class first."""
    # Found without importing timm, which an ONNX model has no other use for.
    spec = importlib.util.find_spec("timm")
    if outputs not in (1000, 1001) or spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent / "data" / "_info"
    try:
        synsets = (folder / "imagenet_synsets.txt").read_text("utf-8").split()
        lines = (folder / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    except FileNotFoundError:
        return None
    lemmas = dict(line.split("\t") for line in lines)
    background = ["background"] if outputs == 1001 else []
    return background + synsets, background + [lemmas[synset] for synset in synsets]
