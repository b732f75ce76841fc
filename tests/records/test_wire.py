"""Checksums, and tf.train.Example in all its forms."""

import struct

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message, message_factory, text_format
from hypothesis import given
from hypothesis import strategies as st

from support.batches import portable_code
from tonearm import _native
from tonearm._errors import BadRecord, FailureKind


def bitwise_crc32c(data):
    state = 0xFFFFFFFF
    for byte in data:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state ^ 0xFFFFFFFF


def test_crc32c_has_the_standard_check_value():
    assert _native.crc32c(b"123456789") == 0xE3069283


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 1535, 1536, 1537, 3072, 5001])
def test_hardware_and_table_crc_follow_the_definition(length):
    data = np.random.default_rng(length).bytes(length)
    with portable_code():
        from_table = _native.crc32c(data)
    assert _native.crc32c(data) == from_table == bitwise_crc32c(data)


def field(number, *parts):
    body = b"".join(parts)
    return bytes([number << 3 | 2, len(body)]) + body


def example(*features):
    return field(1, *(field(1, field(1, b"a"), field(2, feature)) for feature in features))


def parsed(payload):
    return list(_native.parse_example(payload).get("a", []))


SEVEN = field(3, field(1, b"\x07"))


@pytest.mark.parametrize(
    ("payload", "values"),
    [
        (example(field(3, b"\x08\x01", field(1, b"\x02\x03"), b"\x08\x04")), [1, 2, 3, 4]),
        (example(field(2, b"\x0d" + struct.pack("<f", 1.5), field(1, bytes(4)))), [1.5, 0]),
        (example(field(3, field(1, b"\xff" * 9 + b"\x01"))), [-1]),
        (example(SEVEN + SEVEN), [7, 7]),
        (example(SEVEN + field(1, field(1, b"x"))), [b"x"]),
        (example(field(1, field(1, b"x")), SEVEN), [7]),
        (example(SEVEN, b""), []),
        (field(1, field(1, field(2, SEVEN), field(1, b"a"))), [7]),
        (field(1, field(1, field(1, b"a"), field(2, SEVEN), field(2, SEVEN))), [7, 7]),
        (example(SEVEN) + b"\x2b" + example(b"") + b"\x2c", [7]),
    ],
    ids=[
        "packed and unpacked ints",
        "packed and unpacked floats",
        "negative",
        "split list",
        "the last kind wins",
        "the last key wins",
        "a duplicate with no kind",
        "value before key",
        "two values merge",
        "an unknown group",
    ],
)
def test_protobuf_rules(payload, values):
    assert parsed(payload) == values


@pytest.mark.parametrize(
    "payload",
    [
        example(SEVEN)[:-1],
        example(field(2, field(1, b"abc"))),
        example(field(3, field(1, b"\x80"))),
        example(field(3, field(1, b"\x80" * 11))),
        b"\x0a" + b"\xff" * 9 + b"\x01",
        b"\x2b",
        b"\x00",
    ],
)
def test_malformed_payloads_are_refused(payload):
    with pytest.raises(BadRecord) as caught:
        _native.parse_example(payload)
    assert caught.value.kind is FailureKind.NOT_AN_EXAMPLE


@given(st.binary(max_size=40), st.integers(0, 20))
def test_any_bytes_are_refused_or_leave_a_later_feature_as_it_is(noise, position):
    sound = example(SEVEN, field(1, field(1, b"xyz")))
    noisy = sound[:position] + noise + sound[position:]
    # In a field that is not known, they are never looked at.
    assert parsed(field(9, noisy) + sound) == [b"xyz"]
    try:
        parsed(noisy)
    except BadRecord:
        return
    assert parsed(noisy + example(SEVEN)) == [7]


# tf.train.Example, with its map written as the list of entries that it is on the wire.
EXAMPLE_PROTO = """
name: "example.proto" syntax: "proto3"
message_type { name: "B" field { name: "v" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "F" field { name: "v" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "I" field { name: "v" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "b" number: 1 type_name: "B" oneof_index: 0 }
  field { name: "f" number: 2 type_name: "F" oneof_index: 0 }
  field { name: "i" number: 3 type_name: "I" oneof_index: 0 }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type { name: "Map" field { name: "v" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Map" } }
"""


def test_what_the_protobuf_library_reads_has_its_values():
    file = text_format.Parse(EXAMPLE_PROTO, descriptor_pb2.FileDescriptorProto())
    theirs, rng, compared = (
        message_factory.GetMessages([file])["Example"],
        np.random.default_rng(0),
        0,
    )
    lists = [
        *(SEVEN, field(3, b"\x08\x01\x08\x02"), field(3, field(1, b"\xff" * 9 + b"\x01")), b""),
        *(field(2, field(1, struct.pack("<2f", 1.5, -2))), field(2, b"\x0d" + bytes(4))),
        *(field(1, field(1, b"x"), field(1)), b"\x20\x05", field(3, b"\x10\x01\x08\x02")),
    ]
    for _ in range(3000):
        features = (b"".join(lists[n] for n in rng.integers(len(lists), size=2)) for _ in "ab")
        payload = bytearray(example(*features))
        payload[rng.integers(len(payload))] ^= int(rng.choice([0, 1, 2, 8, 16, 128]))
        try:
            entries = theirs.FromString(bytes(payload)).features.v
        except message.DecodeError:
            continue
        feature = {entry.key: entry.value for entry in entries}.get(b"a")
        kind = feature is not None and feature.WhichOneof("kind")
        np.testing.assert_equal(
            parsed(bytes(payload)), list(getattr(feature, kind).v) if kind else []
        )
        compared += 1
    assert compared > 1000
