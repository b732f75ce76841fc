"""Recipes as text. It is parsed for names and literals, and never run."""

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from tonearm._checks import limits
from tonearm._errors import UsageError, suggestion
from tonearm._recipes import augment, colour, detection, geometry, special
from tonearm._recipes.op import Op, text_name
from tonearm._recipes.presets import PRESETS

Recipe: TypeAlias = str | Op | Sequence["Recipe"] | None

_CHARACTERS_AN_OP = 100
_EXAMPLE = "A recipe looks like: random_resized_crop(224) | flip | normalize"


def _ops_in(*modules: ModuleType) -> dict[str, type[Op]]:
    """The modules' ops by their text names. A class that others derive from is only a base."""
    kinds = {
        kind
        for module in modules
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, Op)
    }
    bases = {base for kind in kinds for base in kind.__mro__[1:]}
    # Text cannot hold a function.
    writable = kinds - bases - {special.ApplySample}
    return {text_name(kind): kind for kind in sorted(writable, key=text_name)}


OPS = _ops_in(augment, colour, detection, geometry, special)


def to_text(recipe: Sequence[Op]) -> str:
    return " | ".join(map(str, recipe))


def signature_of(name: str) -> str:
    parameters = inspect.signature((OPS | PRESETS)[name]).parameters.values()
    listed = ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)
    return f"{name}({listed})" if listed else name


def to_ops(recipe: Recipe, start_range: tuple[float, float] | None = None) -> list[Op]:
    """Expands presets. A `decode` stays only if it is the first, and then comes first."""
    result: list[Op] = []
    most = limits()
    for op, from_preset in _expand(recipe):
        # A preset's amounts are levels of 255, so other pixels are brought to that scale first.
        is_scaled = any(isinstance(earlier, colour.ValueRange) for earlier in result)
        has_levels = from_preset and isinstance(op, colour.Brightness | detection.Letterbox)
        if has_levels and not is_scaled and start_range not in (None, (0, 255)):
            result.append(colour.ValueRange(0, 255, start_range))
        if not isinstance(op, special.Decode):
            result.append(op)
        elif result and not from_preset:
            raise UsageError("decode must be the recipe's first op.")
        elif not result or not isinstance(result[0], special.Decode):
            result.insert(0, op)
        if len(result) > most.recipe_ops:
            raise UsageError(f"The recipe is {most.over('recipe_ops', 'ops')}.")
    return result


def _expand(recipe: Recipe) -> Iterator[tuple[Op, bool]]:
    if isinstance(recipe, Op):
        yield recipe, False
    elif isinstance(recipe, str):
        for call in _calls(recipe):
            made = _make(call)
            yield from [(made, False)] if isinstance(made, Op) else [(op, True) for op in made]
    elif isinstance(recipe, list | tuple):
        for part in recipe:
            yield from _expand(part)
    elif isinstance(recipe, type) and issubclass(recipe, Op):
        raise UsageError(f"A recipe holds ops, not their classes: write {recipe.__name__}(...).")
    elif recipe is not None:
        hint = "Wrap a function as ops.Apply(fn)." if callable(recipe) else _EXAMPLE
        raise UsageError(f"A recipe is text, an op or a list of them, not {recipe!r:.80}. {hint}")


def _calls(text: str) -> list[ast.expr]:
    if len(text) > (most := max(limits().recipe_ops, 10) * _CHARACTERS_AN_OP):
        raise UsageError(
            f"The recipe is over the limit of {most:,} characters (TONEARM_MAX_RECIPE_OPS)."
        )
    if not text.strip():
        return []
    try:
        # In brackets, it may run over several lines and have comments.
        node = ast.parse(f"(\n{text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is not plain text"
        raise UsageError(f"The recipe {text!r:.200} cannot be read: {cause}. {_EXAMPLE}") from None
    calls = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        calls.append(node.right)
        node = node.left
    return [node, *reversed(calls)]


def _make(node: ast.expr) -> Op | list[Op]:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if not isinstance(call.func, ast.Name):
        raise UsageError(f"{_shown(node)} is not an op. {_EXAMPLE}")
    name = call.func.id
    makers: dict[str, Callable[..., Op | list[Op]]] = {**OPS, **PRESETS}
    if name.lower().replace("_", "") in ("apply", "applysample"):
        raise UsageError("Text cannot hold a function. Use a list: ['flip', ops.Apply(fn)].")
    if name not in makers:
        raise UsageError(f"There is no op or preset {name!r}. {suggestion(name, makers)}")

    arguments = [_literal(name, argument) for argument in call.args]
    keywords = {str(keyword.arg): _literal(name, keyword.value) for keyword in call.keywords}
    try:
        if len(keywords) < len(call.keywords):
            raise TypeError("an argument is given twice")
        inspect.signature(makers[name]).bind(*arguments, **keywords)
    except TypeError as error:
        raise UsageError(f"{_shown(node)}: {error}. It is {signature_of(name)}.") from None
    return makers[name](*arguments, **keywords)


def _literal(name: str, node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        raise UsageError(
            f"{name} is given {_shown(node)}, but arguments must be plain numbers, "
            "quoted words or tuples of them."
        ) from None


def _shown(node: ast.expr) -> str:
    try:
        return f"{ast.unparse(node):.80}"
    except RecursionError:
        return "a very long expression"
