"""The wire format of Protocol Buffers, and the checksum that TensorFlow stores."""

from collections import defaultdict

from tonearm import _native

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Malformed(Exception):
    """Bytes that no sound checkpoint holds. `CheckpointFile.parsing` adds the file's name."""


def masked_crc32c(data: bytes) -> int:
    crc = _native.crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    """Reads from the front of some bytes, and never past their end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self.position

    def take(self, count: int) -> memoryview:
        if count > self.remaining:
            raise Malformed("a length reaches past the end of its data")
        self.position += count
        return self._data[self.position - count : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value & 0xFFFFFFFFFFFFFFFF
        raise Malformed("a number is longer than 10 bytes")


class WireMessage:
    """A message's fields by number. One that is absent has its default value."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._varints: dict[int, int] = {}
        self._chunks: dict[int, list[memoryview]] = defaultdict(list)
        cursor = Cursor(data)
        while cursor.remaining:
            field, wire_type = divmod(cursor.varint(), 8)
            if wire_type == _VARINT:
                self._varints[field] = cursor.varint()
            elif wire_type == _BYTES:
                self._chunks[field].append(cursor.take(cursor.varint()))
            elif wire_type in (_FIXED32, _FIXED64):
                self._chunks[field].append(cursor.take(4 if wire_type == _FIXED32 else 8))
            else:
                raise Malformed(f"a field has the unknown wire type {wire_type}")

    def has(self, field: int) -> bool:
        return field in self._varints or field in self._chunks

    def number(self, field: int) -> int:
        """A varint, unsigned."""
        return self._varints.get(field, 0)

    def chunks(self, field: int) -> list[memoryview]:
        return self._chunks.get(field, [])

    def content(self, field: int) -> bytes:
        """A string, a fixed-width number, or the values of a packed field."""
        return b"".join(self.chunks(field))

    def messages(self, field: int) -> list["WireMessage"]:
        return [WireMessage(chunk) for chunk in self.chunks(field)]

    def message(self, field: int) -> "WireMessage":
        chunks = self.chunks(field)
        return WireMessage(chunks[-1] if chunks else b"")
