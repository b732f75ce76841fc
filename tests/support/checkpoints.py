"""Writing TensorFlow's checkpoints without TensorFlow. tests/oracles shows that it reads them."""

import io
import runpy
import struct
import tarfile
from pathlib import Path

import cramjam
import numpy as np

from tonearm._checkpoints.table import masked_crc32c
from tonearm._checkpoints.tensors import slice_key, whole_extents

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
DATA_TYPES = {"float32": 1, "int64": 9}


def varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def shape_message(shape):
    return b"".join(field(2, field(1, side)) for side in shape)


def table(entries, *, snappy=False, per_block=4, damage=lambda block: block):
    """`damage` changes each block before its checksum is taken."""
    file = bytearray()

    def add_block(pairs):
        block, previous = b"", b""
        for key, value in pairs:
            shared = next(n for n in range(len(key), -1, -1) if previous[:n] == key[:n])
            block += varint(shared) + varint(len(key) - shared) + varint(len(value))
            block += key[shared:] + value
            previous = key
        block += struct.pack("<II", 0, 1)
        block = damage(bytes(cramjam.snappy.compress_raw(block)) if snappy else block)
        handle = varint(len(file)) + varint(len(block))
        block += bytes([snappy])
        file.extend(block + struct.pack("<I", masked_crc32c(block)))
        return handle

    pairs = sorted(entries.items())
    blocks = [pairs[start : start + per_block] for start in range(0, len(pairs), per_block)]
    index = [(block[-1][0], add_block(block)) for block in blocks]
    footer = add_block([]) + add_block(index)
    return bytes(file) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def write_version2(prefix, arrays, *, snappy=False):
    """`arrays` is a dict, or pairs of a name and an array, which need not all be in memory."""
    entries = {b"": field(1, 1) + field(3, field(1, 1))}
    with open(f"{prefix}.data-00000-of-00001", "wb") as data:
        for name, array in arrays.items() if isinstance(arrays, dict) else arrays:
            content = array.tobytes()
            entries[name.encode()] = (
                field(1, DATA_TYPES[array.dtype.name])
                + field(2, shape_message(array.shape))
                + field(4, data.tell())
                + field(5, len(content))
                + struct.pack("<BI", 6 << 3 | 5, masked_crc32c(content))
            )
            data.write(content)
    Path(f"{prefix}.index").write_bytes(table(entries, snappy=snappy))
    return prefix


def write_version1(path, arrays, *, snappy=False):
    """Only float32."""
    entries, listed = {}, b""
    for name, array in arrays.items():
        named, whole = field(1, name.encode()), field(1, b"") * array.ndim
        listed += field(
            1, named + field(2, shape_message(array.shape)) + field(3, 1) + field(4, whole)
        )
        values = field(5, array.astype(np.float32).tobytes())
        key = slice_key(name, whole_extents(array.shape))
        entries[key] = field(2, named + field(2, whole) + field(3, values))
    entries[b""] = field(1, listed + field(2, field(1, 1)))
    path.write_bytes(table(entries, snappy=snappy))
    return path


def archive(path, members, mode="w:gz"):
    """`members` maps each name to its bytes."""
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def files_in(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def stored_by_tensorflow(version):
    """The tensors that tests/fixtures/checkpoints/make.py gave TensorFlow to save."""
    script = runpy.run_path(FIXTURES / "make.py")
    absent = script["ONLY_IN_VERSION2"] if version == "v1" else ()
    return {name: a for name, a in script["expected_tensors"]().items() if name not in absent}


def assert_holds(checkpoint, expected):
    assert list(checkpoint) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(checkpoint[name], array, name, strict=True)
