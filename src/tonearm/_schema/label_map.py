"""Parsing the text format of Protocol Buffers, without a schema."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tonearm._errors import TonearmError, printable, unreadable
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._storage.places import AnyPath, file_info, read_text

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?P<space>(?:\s|\#[^\n]*)++)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    |(?P<word>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<number>\.?[0-9](?:[eE][+-]|[0-9A-Za-z_.])*+)
    |(?P<mark>.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv?\\'\"", b"\a\b\f\n\r\t\v?\\'\"", strict=True))
_INTEGER_BASES = {r"0[xX][0-9a-fA-F]+": 16, r"0[0-7]*": 8, r"[1-9][0-9]*": 10}
_FLOAT = re.compile(r"((?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fF]?")
_LONGEST_NUMBER = 400
_CLOSING = {"{": "}", "<": ">"}

# A quoted string is bytes. A bare word, such as an enum's value, true or inf, is a str.
TextValue: TypeAlias = "int | float | bytes | str | TextMessage"


class TextFormatError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class TextField(NamedTuple):
    name: str
    value: TextValue
    line: int


@dataclass(frozen=True)
class TextMessage:
    """Fields in the order written. A list in brackets gives one field for each of its values."""

    fields: tuple[TextField, ...]

    def repeated(self, name: str) -> list[TextField]:
        return [field for field in self.fields if field.name == name]

    def single(self, name: str) -> TextField | None:
        found = self.repeated(name)
        if len(found) > 1:
            raise TextFormatError(found[1].line, f"{name} is given twice")
        return found[0] if found else None


def parse_text_format(text: str) -> TextMessage:
    return _TextParser(text).message(opening=None, depth=0)


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "space":
            line += match[0].count("\n")
        elif match[0] in ("'", '"'):
            raise TextFormatError(line, "a string has no closing quote")
        else:
            yield _Token(str(match.lastgroup), match[0], line)
    yield _Token("end", "", line)


class _TextParser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)

    def message(self, opening: _Token | None, depth: int) -> TextMessage:
        if depth > MAX_DEPTH:
            raise TextFormatError(self._next.line, f"messages nest more than {MAX_DEPTH} deep")
        fields: list[TextField] = []
        while not self._accept(_CLOSING[opening.text] if opening else ""):
            if opening and self._next.kind == "end":
                raise TextFormatError(opening.line, f"this {opening.text} is never closed")
            fields += self._field(depth)
            self._accept(",", ";")
        return TextMessage(tuple(fields))

    def _field(self, depth: int) -> list[TextField]:
        name = self._name()
        has_colon = self._accept(":")
        if not self._accept("["):
            return [self._value(name, has_colon, depth)]
        values: list[TextField] = []
        while not self._accept("]"):
            if values and not self._accept(","):
                raise self._unexpected("a comma or ]")
            values.append(self._value(name, has_colon, depth))
        return values

    def _name(self) -> str:
        if self._next.kind == "word":
            return self._take().text
        if not self._accept("["):
            raise self._unexpected("a field's name")
        parts = []
        while not self._accept("]"):
            if self._next.kind != "word" and self._next.text not in (".", "/"):
                raise self._unexpected("an extension's name")
            parts.append(self._take().text)
        return f"[{''.join(parts)}]"

    def _value(self, name: str, has_colon: bool, depth: int) -> TextField:
        line = self._next.line
        if self._next.text in _CLOSING:
            return TextField(name, self.message(self._take(), depth + 1), line)
        if not has_colon:
            raise self._unexpected(f"a colon after {name:.40}")
        return TextField(name, self._scalar(), line)

    def _scalar(self) -> int | float | bytes | str:
        if self._next.kind == "string":
            pieces = []
            while self._next.kind == "string":
                pieces.append(_unescaped(self._take()))
            return b"".join(pieces)
        is_negative = self._accept("-")
        if self._next.kind == "word":
            word = self._take().text
            return f"-{word}" if is_negative else word
        if self._next.kind != "number":
            raise self._unexpected("a value")
        number = _number(self._take())
        return -number if is_negative else number

    def _take(self) -> _Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _accept(self, *texts: str) -> bool:
        is_there = self._next.text in texts
        if is_there:
            self._take()
        return is_there

    def _unexpected(self, wanted: str) -> TextFormatError:
        found = repr(self._next.text[:40]) if self._next.text else "the end of the file"
        return TextFormatError(self._next.line, f"expected {wanted}, but found {found}")


def _number(token: _Token) -> int | float:
    if len(token.text) <= _LONGEST_NUMBER:
        for pattern, base in _INTEGER_BASES.items():
            if re.fullmatch(pattern, token.text):
                return int(token.text, base)
        if match := _FLOAT.fullmatch(token.text):
            return float(match[1])
    raise TextFormatError(token.line, f"{token.text[:40]} is not a valid number")


def _unescaped(token: _Token) -> bytes:
    def replacement(match: re.Match[bytes]) -> bytes:
        code = match[1]
        try:
            if code.isdigit():
                return bytes([int(code, 8)])
            if len(code) == 1:
                return bytes([_SIMPLE_ESCAPES[code[0]]])
            number = int(code[1:], 16)
            return bytes([number]) if code.startswith(b"x") else chr(number).encode()
        except (KeyError, ValueError, OverflowError):
            escape = match[0].decode(errors="replace")
            raise TextFormatError(token.line, f"{escape} is not a valid escape") from None

    return _ESCAPE.sub(replacement, token.text[1:-1].encode())


MAX_BYTES = 8 << 20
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
    if size > MAX_BYTES:
        raise TonearmError(f"{printable(path)} is over the limit of {MAX_BYTES:,} bytes. {_ADVICE}")
    return read_text(path)


def _item(field: TextField) -> LabelMapItem:
    message = field.value
    if not isinstance(message, TextMessage) or (stated := message.single("id")) is None:
        raise TextFormatError(field.line, "this item has no id")
    label = stated.value
    # Maps that are written by hand sometimes quote the id.
    if isinstance(label, bytes) and label.isdigit() and len(label) < 10:
        label = int(label)
    if not isinstance(label, int) or not 0 <= label < MAX_CLASSES:
        problem = f"an id must be a whole number from 0 to {MAX_CLASSES - 1:,}"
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
