"""Zips and tars of folders, which must give what the folders give."""

import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.annotated import write_images, write_labels
from support.cli import run_command
from support.containers import (
    CLASSES,
    files_in,
    folder_members,
    some_photos,
    survivors,
    write_tar,
    write_zip,
)
from support.images import encode, textured
from support.records import flipped
from support.web import Server

PHOTOS = some_photos(6, side=16)
FILES = [photo.file for photo in PHOTOS]
MEMBERS = list(folder_members(PHOTOS))
KEY = "image/encoded"


@pytest.fixture(params=[write_zip, write_tar])
def write(request, tmp_path):
    path = tmp_path / f"photos.{request.param.__name__[-3:]}"
    return lambda members: request.param(path, members)


def test_the_order_and_the_classes_are_image_folders(write, tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    names = ["b/z.jpg", "b/a/y.JPG", "a b/é.jpeg", "a/cat.2.jpg", "a/cat.10.jpg", "b/B.jpg"]
    members = list(zip(names, FILES, strict=True))
    for name, content in members:
        (tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / name).write_bytes(content)
    theirs = datasets.ImageFolder(tmp_path / "folder", loader=lambda p: Path(p).read_bytes())
    litter = [("__MACOSX/b/._z.jpg", b"x"), ("b/.hidden.jpg", b"x"), ("a/Thumbs.db", b"x")]
    ours = tonearm.Dataset(write([(f"./set/{name}", file) for name, file in members] + litter))
    assert list(zip(files_in(ours, KEY), ours.labels.tolist(), strict=True)) == list(theirs)
    assert ours.classes == theirs.classes


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
def test_annotations_inside_are_read_as_in_a_folder(tmp_path, format, kind):
    folder = tmp_path / "set"
    write_images(folder / "images")
    write_labels(kind, folder / "labels")
    path = shutil.make_archive(tmp_path / "set", format, folder)
    ours, theirs = tonearm.Dataset(path, labels=path), tonearm.Dataset(folder, labels=folder)
    assert ours.targets == theirs.targets
    assert len(ours) == len(theirs) > 0
    for n in range(len(ours)):
        np.testing.assert_equal(ours.sample(n), theirs.sample(n))
    with Server(tmp_path) as server:
        url = f"{server.url}/{Path(path).name}"
        np.testing.assert_equal(tonearm.Dataset(url, labels=url).sample(0), theirs.sample(0))
        with pytest.raises(tonearm.UsageError, match="must be a local path"):
            tonearm.Dataset(url, labels=f"{server.url}/other.json")


def test_a_flat_tar_with_a_table_or_parted_captions_is_a_folder(write, tmp_path):
    images = [(f"{photo.key}.jpg", photo.file) for photo in PHOTOS]
    rows = "".join(f"{photo.key}.jpg,{CLASSES[photo.label]}\n" for photo in PHOTOS)
    data = tonearm.Dataset(write([*images, ("metadata.csv", f"file_name,label\n{rows}".encode())]))
    assert (data.classes, data.labels.tolist()) == (CLASSES, [0, 0, 1, 1, 2, 2])
    (tmp_path / "labels.csv").write_text(rows)
    assert tonearm.Dataset(write(images), labels=tmp_path / "labels.csv").classes == CLASSES
    data = tonearm.Dataset(write(images + [(f"{p.key}.txt", p.caption.encode()) for p in PHOTOS]))
    assert [data.sample(n)["caption"] for n in range(6)] == [photo.caption for photo in PHOTOS]


def test_dots_in_names_do_not_make_a_tar_webdataset(tmp_path):
    names = [f"{animal}.{n}.jpg" for animal in ("cat", "dog") for n in range(3)]
    assert (
        files_in(
            tonearm.Dataset(write_tar(tmp_path / "a.tar", zip(names, FILES, strict=True))), KEY
        )
        == FILES
    )


def test_an_archive_beside_its_own_images_is_passed_over(write, tmp_path):
    shutil.unpack_archive(write(MEMBERS), tmp_path)
    assert files_in(tonearm.Dataset(tmp_path), KEY) == FILES


def test_links_lead_only_to_other_members(tmp_path):
    def link(name, kind, target):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, target
        return member, b""

    inside = [link("red/h.jpg", tarfile.LNKTYPE, "./blue/0000.jpg")]
    inside.append(link("red/s.jpg", tarfile.SYMTYPE, "../blue/0001.jpg"))
    path = write_tar(tmp_path / "a.tar", MEMBERS + inside)
    assert files_in(tonearm.Dataset(path), KEY) == FILES + FILES[:2]
    (outside := tmp_path / "outside.jpg").write_bytes(FILES[0])
    for target in (str(outside), "../../outside.jpg", "x.jpg"):
        write_tar(path, [*MEMBERS, link("red/x.jpg", tarfile.SYMTYPE, target)])
        with pytest.raises(tonearm.TonearmError, match=r"red/x\.jpg: it is a link"):
            tonearm.Dataset(path)


def test_names_never_lead_out_of_a_folder(write, tmp_path):
    path = write([*MEMBERS, ("red/../../evil.jpg", FILES[0])])
    with pytest.raises(tonearm.TonearmError, match=r"evil\.jpg, leads out of the archive"):
        tonearm.Dataset(path)
    assert survivors(path, KEY) == FILES
    path = write([*MEMBERS, ("/red/absolute.jpg", FILES[0])])
    run_command("extract", path, tmp_path / "out")
    assert [found.parent.name for found in tmp_path.rglob("absolute.jpg")] == ["red"]
    assert sorted(found.name for found in tmp_path.iterdir()) == ["out", path.name]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_repeated_or_empty_member_is_an_error(write):
    path = write([*MEMBERS, ("green/0002.jpg", FILES[0])])
    with pytest.raises(tonearm.TonearmError, match=r"green/0002\.jpg: it is in the archive twice"):
        tonearm.Dataset(path)
    assert survivors(path, KEY) == FILES[:2] + FILES[3:]
    with pytest.raises(tonearm.RecordError, match=r"red/z\.jpg\): the file is empty"):
        tonearm.Dataset(write([*MEMBERS, ("red/z.jpg", b"")]))[6]


def test_files_of_an_unknown_format_are_not_taken_for_raw_pixels(write):
    data = tonearm.Dataset(write([(f"a/{n}.heic", bytes(range(99 + n))) for n in range(3)]))
    with pytest.raises(tonearm.RecordError, match=r"a/1\.heic\): .*(image|format)"):
        data[1]


def test_an_archives_name_gives_its_split(write):
    path = write(MEMBERS)
    assert len(tonearm.Dataset(path.rename(path.with_stem("val")), "validation")) == 6


def test_an_archive_with_no_images_says_what_it_holds(write):
    with pytest.raises(tonearm.TonearmError, match=r"no (images|sample).*csv"):
        tonearm.Dataset(write([("data/table.csv", b"1,2")]))


def test_a_cut_archive_is_an_error(write):
    stored = (path := write(MEMBERS)).read_bytes()
    path.write_bytes(stored[: stored.index(FILES[4]) + 100])
    with pytest.raises(tonearm.TonearmError, match=rf"{path.name}.* cut short"):
        tonearm.Dataset(path)
    if path.suffix == ".tar":
        assert survivors(path, KEY) == FILES[:4]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip64_a_prefix_and_a_trailing_size(tmp_path, method, monkeypatch):
    class Pipe:
        """A writer that cannot seek puts each size after its member."""

        write, flush = (pieces := bytearray()).extend, lambda self: None

    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    monkeypatch.setattr(Pipe, "write", lambda self, data: self.pieces.extend(data) or len(data))
    write_zip(Pipe(), MEMBERS, method)
    monkeypatch.undo()
    assert b"PK\6\6" in Pipe.pieces and b"PK\7\x08" in Pipe.pieces  # noqa: PT018
    (path := tmp_path / "a.zip").write_bytes(b"#!/bin/sh\n" + Pipe.pieces)
    assert files_in(tonearm.Dataset(path), KEY) == FILES


def test_a_zips_checksums_are_checked(tmp_path):
    stored = (path := write_zip(tmp_path / "a.zip", MEMBERS)).read_bytes()
    path.write_bytes(flipped(stored, stored.index(FILES[2]) + 700))
    with pytest.raises(
        tonearm.RecordError, match=r"green/0002\.jpg\): the checksum does not match"
    ):
        files_in(tonearm.Dataset(path), KEY)


def test_names_that_are_utf8_without_saying_so(tmp_path):
    stored = write_zip(tmp_path / "a.zip", [("XXXX\\a.jpg", FILES[0]), ("b/a.jpg", FILES[1])])
    stored.write_bytes(stored.read_bytes().replace(b"XXXX", "été"[:2].encode() + b"e"))
    assert tonearm.Dataset(stored).classes == ["b", "éte"]


def test_what_a_zip_cannot_give_in_place(tmp_path):
    with pytest.raises(tonearm.TonearmError, match=r"neither stored nor deflated.* Unpack"):
        tonearm.Dataset(write_zip(tmp_path / "a.zip", MEMBERS, zipfile.ZIP_BZIP2))
    stored = bytearray(write_zip(tmp_path / "b.zip", MEMBERS).read_bytes())
    stored[stored.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "b.zip").write_bytes(stored)
    with pytest.raises(tonearm.TonearmError, match="is encrypted"):
        tonearm.Dataset(tmp_path / "b.zip")
    with pytest.raises(tonearm.UsageError, match="several zips"):
        tonearm.Dataset(tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [(24, 2**32 - 2, "TONEARM_MAX_INFLATION"), (24, 10**7, "does not agree"), (42, 0, "no bytes")],
)
def test_a_directory_that_lies(tmp_path, field, value, problem):
    """About the last member's size, or where it begins."""
    path = write_zip(tmp_path / "a.zip", MEMBERS[::2], zipfile.ZIP_DEFLATED)
    stored = bytearray(path.read_bytes())
    struct.pack_into("<I", stored, stored.rindex(b"PK\1\2") + field, value)
    path.write_bytes(stored)
    with pytest.raises(tonearm.TonearmError, match=problem):
        tonearm.Dataset(path)[5]


def test_no_change_to_a_zips_directory_loses_an_image_or_its_class_in_silence(tmp_path):
    members = [(f"{name}/{n}.png", encode(textured(8, 8), "PNG")) for n, name in enumerate("aab")]
    whole = write_zip(tmp_path / "whole.zip", members).read_bytes()
    start, refused = whole.index(b"PK\1\2"), 0
    for at in range(start, whole.index(b"PK\1\2", start + 1)):
        (path := tmp_path / f"{at}.zip").write_bytes(flipped(whole, at))
        try:
            data = tonearm.Dataset(path)
            assert [data.classes[data[n][1]] for n in range(len(data))] == [*"aab"]
        except tonearm.TonearmError:
            refused += 1
    assert refused > len("a/0.png")


def test_a_remote_zip_is_not_downloaded_to_be_opened(tmp_path, cache):
    pytest.importorskip("aiohttp")
    path = write_zip(tmp_path / "a.zip", [(f"{n % 2}/{n}.jpg", FILES[0]) for n in range(600)])
    with Server(tmp_path) as server:
        assert len(tonearm.Dataset(f"{server.url}/a.zip")) == 600
        assert server.bytes_sent() < path.stat().st_size / 3
