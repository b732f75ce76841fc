"""Class names that were saved as a JSON or Python list or dict."""

import json
import re

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_SCALAR = rf"{_QUOTED}|[0-9]{{1,9}}"
_ENTRY = re.compile(rf"\s*+(?:({_SCALAR})\s*+:\s*+)?({_SCALAR})\s*+(?:,|\Z)")
# A list of symbols may begin with a bracket, and "[UNK]" is a name.
_OPENING = re.compile(rf"[\[{{]\s*+(?:{_QUOTED}|[0-9]+\s*[:,])")


def is_bracketed(text: str) -> bool:
    return _OPENING.match(text.lstrip()) is not None and text.rstrip().endswith(("]", "}"))


def bracketed_names(text: str) -> list[tuple[int, str]] | list[str] | None:
    """A dict's ids and names, or a list's names. None if the text holds anything else."""
    inner, position = text.strip()[1:-1].rstrip(), 0
    entries = []
    while position < len(inner):
        if not (entry := _ENTRY.match(inner, position)):
            return None
        entries.append((entry[1], unquoted(entry[2])))
        position = entry.end()
    if all(key is None for key, _ in entries):
        return [name for _, name in entries]
    pairs = [(unquoted(key or ""), value) for key, value in entries]
    for numbered in (pairs, [(value, key) for key, value in pairs]):
        if all(re.fullmatch(r"[0-9]{1,9}", label) and name for label, name in numbered):
            return [(int(label), name) for label, name in numbered]
    return None


def unquoted(text: str) -> str:
    if len(text) < 3 or not re.fullmatch(_QUOTED, text):
        return text
    try:
        return str(json.loads(text))
    except ValueError:
        return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])
