"""Columns of numbers, as spreadsheets and data frames write them."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from tonearm._errors import TonearmError
from tonearm._suggest.labels import is_gap

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_POINT_AFTER_GROUPS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_COMMA_AFTER_GROUPS = re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?")
_WITH_UNIT = re.compile(
    r"[(+−-]?[$€£¥]? ?[+−-]?[0-9.,'\s]*[0-9][0-9.,'\s]*([eE][+-]?[0-9]+)? ?[%$€£¥)]?"
)
_WITH_NAMED_UNIT = re.compile(r"[+−-]?[0-9.,]*[0-9] ?[a-zA-Zµμ°][a-zA-Z/²³]{0,4}")
_LARGEST = float(np.finfo(np.float32).max)


def looks_numeric(cell: str) -> bool:
    """Also true of "12%", "$5" and "2 cm", so that their column is refused, not passed over."""
    return len(cell) < 100 and bool(_WITH_UNIT.fullmatch(cell) or _WITH_NAMED_UNIT.fullmatch(cell))


def _with_point(cell: str) -> float | None:
    plain = cell.replace(",", "") if _POINT_AFTER_GROUPS.fullmatch(cell) else cell
    return float(plain) if _PLAIN.fullmatch(plain) else None


def _with_comma(cell: str) -> float | None:
    plain = cell.replace(".", "") if _COMMA_AFTER_GROUPS.fullmatch(cell) else cell
    return None if "." in plain else _with_point(plain.replace(",", "."))


def may_group_thousands(cells: Iterable[str]) -> str | None:
    """A cell such as "1.200", if the column has whole numbers too and no other kind."""
    distinct = list(dict.fromkeys(cells))
    others = [cell for cell in distinct if not re.fullmatch(r"[+-]?[0-9]{1,3}", cell)]
    are_grouped = all(re.fullmatch(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}", cell) for cell in others)
    return others[0] if are_grouped and 0 < len(others) < len(distinct) else None


def read_numbers(cells: Iterable[str], where: Callable[[str], str]) -> dict[str, float]:
    """The value of each distinct cell. The whole column decides what a comma means."""
    readings = {}
    for cell in dict.fromkeys(cells):
        plain = cell.replace("−", "-")
        readings[cell] = _with_point(plain), _with_comma(plain)
        if readings[cell] == (None, None):
            advice = "Fill it in, or remove the row." if is_gap(cell) else "Correct it."
            raise TonearmError(f"{where(cell)}: {cell!r:.40} is not a plain number. {advice}")
    need_point = [cell for cell, (_, with_comma) in readings.items() if with_comma is None]
    need_comma = [cell for cell, (with_point, _) in readings.items() if with_point is None]
    if need_point and need_comma:
        raise TonearmError(
            f"{where(need_comma[0])}: {need_comma[0]!r} has a decimal comma, but {need_point[0]!r} "
            "in the same column has a decimal point. Write all of them in one way."
        )
    if not need_point and not need_comma and (doubtful := [c for c in readings if "," in c]):
        raise TonearmError(
            f"{where(doubtful[0])}: the comma in {doubtful[0]!r} could mark decimals or "
            "thousands. Write a decimal point, and no separator between thousands."
        )
    values = {cell: both[bool(need_comma)] or 0.0 for cell, both in readings.items()}
    for cell, value in values.items():
        if abs(value) > _LARGEST:
            raise TonearmError(f"{where(cell)}: {cell!r:.40} is too large for a 32-bit float.")
    return values
