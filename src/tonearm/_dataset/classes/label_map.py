"""The label maps of the TensorFlow Object Detection API."""

import re
from typing import NamedTuple

from tonearm._dataset.classes.text_format import (
    TextField,
    TextFormatError,
    TextMessage,
    parse_text_format,
)
from tonearm._dataset.labels.forms import MOST_CLASSES
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._records.text import read_text
from tonearm._storage.places import AnyPath, file_info

MOST_BYTES = 8 << 20
_ADVICE = "Correct the file, or pass classes=."


class LabelMapItem(NamedTuple):
    id: int
    # The display_name, or else the name. It is empty if the item has neither.
    name: str
    # Everything that the item holds, such as its keypoints.
    fields: TextMessage


def label_map_names(path: AnyPath) -> dict[int, str]:
    """Each id's name. The result is empty for a file that holds no items."""
    return {item.id: item.name for item in read_label_map(path) if item.name}


def read_label_map(path: AnyPath) -> list[LabelMapItem]:
    text = _bounded_text(path)
    # Plain lists of names go by the name label_map.txt too.
    if not re.search(r"\bitem(?:\s|#.*|:)*+[{<\[]", text):
        return []
    items, names = [], dict[int, str]()
    try:
        for field in parse_text_format(text).repeated("item"):
            item = _item(field)
            if names.setdefault(item.id, item.name) != item.name:
                problem = f"id {item.id} already has the name {names[item.id]!r:.60}"
                raise TextFormatError(field.line, problem)
            items.append(item)
    except TextFormatError as error:
        raise TonearmError(f"{printable(path)}, {printable(error)}. {_ADVICE}") from None
    return items


def _bounded_text(path: AnyPath) -> str:
    try:
        size = file_info(path).size
    except OSError as error:
        raise unreadable(path, error) from None
    if size > MOST_BYTES:
        raise TonearmError(
            f"{printable(path)} is over the limit of {MOST_BYTES:,} bytes. {_ADVICE}"
        )
    return read_text(path)


def _item(field: TextField) -> LabelMapItem:
    message = field.value
    if not isinstance(message, TextMessage) or (stated := message.single("id")) is None:
        raise TextFormatError(field.line, "this item has no id")
    label = stated.value
    # Maps that are written by hand sometimes quote the id.
    if isinstance(label, bytes) and label.isdigit() and len(label) < 10:
        label = int(label)
    if not isinstance(label, int) or not 0 <= label < MOST_CLASSES:
        problem = f"an id must be a whole number from 0 to {MOST_CLASSES - 1:,}"
        raise TextFormatError(stated.line, problem)
    name, display_name = _text(message.single("name")), _text(message.single("display_name"))
    return LabelMapItem(label, display_name or name, message)


def _text(field: TextField | None) -> str:
    if field is None:
        return ""
    if not isinstance(field.value, bytes):
        raise TextFormatError(field.line, f"the {field.name} must be in quotes")
    try:
        return field.value.decode()
    except UnicodeDecodeError:
        raise TextFormatError(field.line, f"the {field.name} is not UTF-8") from None
