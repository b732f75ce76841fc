"""`--target NAME=Kind(...)`. It is parsed for names and literals, and never run."""

import ast
import inspect
import re
from collections.abc import Sequence
from typing import Any

from tonearm import targets
from tonearm._errors import UsageError, suggestion

_KINDS: dict[str, type[targets.Target]] = {
    name: getattr(targets, name) for name in targets.__all__ if name != "Target"
}
_EXAMPLE = """A target looks like: --target 'marks=Keypoints("label/marks")'"""


def parse_targets(texts: Sequence[str] | None) -> dict[str, targets.Target] | None:
    parsed = {}
    for text in texts or []:
        name, equals, call = (part.strip() for part in text.partition("="))
        if not equals or "(" in name:
            raise UsageError(f"--target {text!r:.200} does not begin with NAME=. {_EXAMPLE}")
        if name in parsed:
            raise UsageError(f"--target names {name!r} twice.")
        parsed[name] = _make(_expression(call))
    return parsed or None


def parse_target(texts: list[str] | None) -> dict[str, targets.Target] | list[str] | None:
    """For a command that learns one target: its name is optional, and so are bare keys."""
    call = re.compile(rf"\s*(targets\.)?({'|'.join(_KINDS)})\s*\(")
    named = [f"target={text}" if call.match(text) else text for text in texts or []]
    if any("=" in text and "(" in text for text in named):
        return parse_targets(named)
    return named or None


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is not plain text"
        raise UsageError(f"The target {text!r:.200} cannot be read: {cause}. {_EXAMPLE}") from None


def _make(node: ast.expr) -> targets.Target:
    match node:
        # With `targets.` before it, it was copied from Python.
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("targets"), name)):
            if name not in _KINDS:
                raise UsageError(f"There is no kind of target {name!r}. {suggestion(name, _KINDS)}")
        case _:
            raise UsageError(f"A target is a call of one of {', '.join(_KINDS)}. {_EXAMPLE}")

    arguments = [_argument(name, argument) for argument in node.args]
    keywords = {str(keyword.arg): _argument(name, keyword.value) for keyword in node.keywords}
    signature = inspect.signature(_KINDS[name])
    try:
        if len(keywords) < len(node.keywords):
            raise TypeError("an argument is given twice")
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        taken = ", ".join(signature.parameters)
        raise UsageError(f"{name} cannot be made: {error}. It takes {taken}.") from None
    return _KINDS[name](*arguments, **keywords)


def _argument(name: str, node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and name == "Objects":
        return _make(node)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        raise UsageError(
            f"The arguments of {name} must be plain numbers, quoted words, or lists or dicts of "
            f"them. The shell removes the outermost quotes, so use both kinds. {_EXAMPLE}"
        ) from None
