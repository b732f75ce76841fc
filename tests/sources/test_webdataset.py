"""WebDataset's tars, with the `webdataset` package as the oracle."""

import gzip
import json
import tarfile

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.containers import (
    files_in,
    sample_members,
    some_photos,
    survivors,
    timm_info,
    write_tar,
)
from support.images import encode, pillow_pixels, textured
from support.records import flipped
from support.shared import shared
from support.suggestions import suggested
from support.web import Server
from tonearm import _native

PHOTOS = some_photos(9, side=16)
FILES = [photo.file for photo in PHOTOS]


def as_webdataset_reads(*paths):
    webdataset = pytest.importorskip("webdataset")
    return list(webdataset.WebDataset(list(map(str, paths)), shardshuffle=False))


def assert_same_samples(source, *paths):
    data, samples = tonearm.Dataset(source), as_webdataset_reads(*paths)
    assert data.column("__key__") == [sample["__key__"].encode() for sample in samples]
    for key in {key for sample in samples for key in sample if not key.startswith("__")} - {"cls"}:
        assert data.column(key) == [sample.get(key) for sample in samples]
    assert data.labels.tolist() == [int(sample.get("cls", -1)) for sample in samples]


def member_offset(path, name):
    with tarfile.open(path) as tar:
        return tar.getmember(name).offset


@pytest.fixture
def tar(tmp_path):
    return write_tar(tmp_path / "shard.tar", sample_members(PHOTOS))


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_samples_are_grouped_as_webdataset_groups_them(tmp_path, format):
    keys = ["plain", "./dotted.folder/a", "long/" * 28 + "name", "ünï/cödé", "plain"]
    members = [("__meta__/x.json", b"{}"), ("README", b"no dot")]
    for n, key in enumerate(keys):
        members += [(f"{key}.JPG", FILES[n]), (f"{key}.cls", b"%d\n" % n), (f"{key}.a.txt", b"")]
        members += [(f"{key}.note", b"only some")] * (n % 2)
    paths = [write_tar(tmp_path / f"{n}.tar", members, format) for n in range(2)]
    assert_same_samples(tmp_path, *paths)


@pytest.mark.parametrize("names", [["sample.tgz"], ["image1.tar", "image2.tar"], ["image1.tar"]])
def test_other_peoples_tars(names):
    paths = [shared(f"data/containers/{name}") for name in names]
    assert_same_samples(paths, *paths)


def test_braces_globs_and_names_without_a_suffix(tmp_path):
    for n in range(11):
        write_tar(tmp_path / f"a-{n:03}.tar", sample_members([PHOTOS[n % 9]._replace(label=n)]))
    write_tar(tmp_path / "odd" / "{1,2}" / "shard", sample_members(PHOTOS[:2]))
    sources = {"a-{008..010}.tar": [8, 9, 10], "a-00{1,3}.tar": [1, 3], "a-01*": [10]}
    for pattern, labels in (sources | {"odd/{1,2}": [0, 0]}).items():
        assert tonearm.Dataset(tmp_path / pattern).labels.tolist() == labels
    with pytest.raises(tonearm.TonearmError, match=r"a-011\.tar: no file"):
        tonearm.Dataset(tmp_path / "a-{009..011}.tar")
    with pytest.raises(tonearm.UsageError, match="more than 1,000,000 files"):
        tonearm.Dataset(tmp_path / "{0..9999}-{0..9999}.tar")


def test_what_lies_beside_the_shards_is_passed_over(tmp_path):
    write_tar(tmp_path / "00000.tar", sample_members(PHOTOS))
    (tmp_path / "00000.parquet").write_bytes(b"PAR1, as img2dataset logs its downloads")
    (tmp_path / "figure.jpg").write_bytes(FILES[0])
    assert files_in(tonearm.Dataset(tmp_path), "jpg") == FILES


def test_json_is_reached_into(tmp_path):
    notes = [{"score": n / 2 if n % 2 else n // 2, "size": {"wh": [n, 2]}} for n in range(9)]
    notes[4] |= {"boxes": [{"xy": [1, 2]}, {"xy": [3, 4]}], "url": "ü", "none": None}
    members = [
        member
        for photo, note in zip(PHOTOS, notes, strict=True)
        for member in [*sample_members([photo]), (f"{photo.key}.json", json.dumps(note).encode())]
    ]
    data = tonearm.Dataset(write_tar(tmp_path / "a.tar", members))
    fields = ("feature:json/score", "feature:json/size/wh", "feature:json/url")
    ((scores, sizes, urls),) = tonearm.Loader(data, 9, fields=fields)
    np.testing.assert_array_equal(scores, np.arange(9, dtype=np.float32) / 2, strict=True)
    assert sizes.tolist() == [[n, 2] for n in range(9)]
    assert urls == [None] * 4 + ["ü".encode()] + [None] * 4
    assert data.column("json/boxes/xy")[4].tolist() == [1, 2, 3, 4]


def test_bad_json_stops_only_those_who_ask_for_it(tmp_path):
    texts = [b'{"n": 1}', b"[" * 100_000, b'{"n": 3}']
    members = [m for n in range(3) for m in [(f"{n}.jpg", FILES[n]), (f"{n}.json", texts[n])]]
    data = tonearm.Dataset(write_tar(tmp_path / "a.tar", members))
    assert files_in(data, "jpg") == FILES[:3]
    with pytest.raises(tonearm.RecordError, match=r"a\.tar: sample 1 .* is not JSON"):
        data.column("json/n")


def test_images_may_differ_in_format_and_are_turned_upright(tmp_path):
    pixels, exif = textured(8, 12), Image.Exif()
    exif[0x0112] = 6
    turned = encode(pixels, exif=exif)
    members = [
        ("a.png", encode(pixels, "PNG")),
        ("a.cls", b"cat"),
        ("b.jpeg", turned),
        ("b.cls", b"dog"),
    ]
    data = tonearm.Dataset(write_tar(tmp_path / "a.tar", members))
    np.testing.assert_array_equal(data[0][0], pixels)
    np.testing.assert_array_equal(data[1][0], np.rot90(pillow_pixels(turned), -1))
    assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [0, 1])
    assert data.column("image/filename") == [b"a.png", b"b.jpeg"]


def test_a_second_image_is_a_target_or_a_choice(tmp_path):
    mask = encode(textured(*pillow_pixels(FILES[0]).shape[:2], 1) // 100, "PNG")
    pairs = {
        name: [m for key in "abc" for m in [(f"{key}.jpg", FILES[0]), (f"{key}.{name}", mask)]]
        for name in ("mask.png", "png")
    }
    targets = {"mask": tonearm.targets.Mask("mask.png")}
    data = tonearm.Dataset(write_tar(tmp_path / "a.tar", pairs["mask.png"]), targets=targets)
    np.testing.assert_array_equal(data.sample(1)["mask"], pillow_pixels(mask, "L")[:, :, 0])
    choices = suggested(write_tar(tmp_path / "b.tar", pairs["png"]), "Several features")
    assert [one.schema.image.key for one in choices[:2]] == ["jpg", "png"]


def test_timm_lists_the_splits(tmp_path):
    for n in range(3):
        photos = PHOTOS[3 * n : 3 * n + 3]
        notes = ((f"{photo.key}.json", b'{"real": 7}') for photo in photos)
        write_tar(tmp_path / f"in-{n}.tar", sorted([*sample_members(photos), *notes]))
    held_out = {"in-2.tar": 3}
    timm_info(tmp_path, train={"in-0.tar": 3, "in-1.tar": 3}, val=held_out, real=held_out)
    info = json.loads((tmp_path / "_info.json").read_text())
    info["splits"]["real"]["alt_label"] = "real"
    (tmp_path / "_info.json").write_text(json.dumps(info))
    assert files_in(tonearm.Dataset(tmp_path, "train"), "jpg") == FILES[:6]
    assert tonearm.Dataset(tmp_path, "validation").labels.tolist() == [2, 2, 2]
    assert tonearm.Dataset(tmp_path, "real").labels.tolist() == [7, 7, 7]
    pytest.importorskip("aiohttp")
    with Server(tmp_path.parent) as server:
        server.lists_folders = False
        assert files_in(tonearm.Dataset(f"{server.url}/{tmp_path.name}", "val"), "jpg") == FILES[6:]


def test_what_timms_list_lacks_is_reported(tar):
    timm_info(tar.parent, train={tar.name: 9, "lost.tar": 9})
    with pytest.warns(tonearm.TonearmWarning, match=r"Only 1 of the 2 shards.*lost\.tar"):
        tonearm.Dataset(tar.parent)
    timm_info(tar.parent, train={tar.name: 10})
    with pytest.warns(tonearm.TonearmWarning, match="only 9 of the 10 samples"):
        tonearm.Dataset(tar.parent)
    timm_info(tar.parent, train={"../other.tar": 9})
    with pytest.raises(tonearm.UsageError, match="not in its folder"):
        tonearm.Dataset(tar.parent)


def test_concatenated_tars_are_read_to_their_end(tar):
    tar.write_bytes(tar.read_bytes() * 2)
    assert files_in(tonearm.Dataset(tar), "jpg") == FILES * 2


@pytest.mark.parametrize(
    ("member", "within", "whole"),
    [
        ("0005.cls", 0, 5),
        ("0005.cls", 100, 5),
        ("0005.jpg", 0, 5),
        ("0005.jpg", 700, 5),
        ("0005.txt", 0, 5),
    ],
)
def test_a_cut_tar_is_an_error_or_gives_its_whole_samples(tar, member, within, whole):
    tar.write_bytes(tar.read_bytes()[: member_offset(tar, member) + within])
    with pytest.raises(tonearm.RecordError, match=r"shard\.tar: sample 5 .*cut short"):
        tonearm.Dataset(tar)
    assert survivors(tar, "jpg") == FILES[:whole]


@pytest.mark.parametrize("extension", ["cls", "jpg", "txt"])
def test_a_damaged_header_costs_one_sample(tar, extension):
    tar.write_bytes(flipped(tar.read_bytes(), member_offset(tar, f"0004.{extension}") + 2))
    with pytest.raises(tonearm.RecordError, match=r"sample 4 \(.*0004\).*header at byte"):
        tonearm.Dataset(tar)
    assert survivors(tar, "jpg") == FILES[:4] + FILES[5:]


def test_a_repeated_member_is_an_error(tmp_path):
    members = list(sample_members(PHOTOS))
    tar = write_tar(tmp_path / "a.tar", [*members[:5], members[4], *members[5:]])
    with pytest.raises(tonearm.RecordError, match=r"a\.tar: .*0001\.jpg is there twice"):
        tonearm.Dataset(tar)
    assert survivors(tar, "jpg") == FILES[:1] + FILES[2:]


@pytest.mark.parametrize("without", [("0003.jpg",), ("0003.jpg", "cls")])
def test_a_sample_with_no_image_is_a_bad_record(tmp_path, without):
    members = [member for member in sample_members(PHOTOS) if not member[0].endswith(without)]
    tar = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(tonearm.RecordError, match=r"a\.tar: sample 3 \(.*0003\): it has no image"):
        files_in(tonearm.Dataset(tar), "jpg")
    assert survivors(tar, "jpg") == FILES[:3] + FILES[4:]


def test_npy_members_get_no_advice_that_would_be_refused(tmp_path):
    np.save(tmp_path / "a.npy", textured(8, 8))
    path = write_tar(tmp_path / "a.tar", [("0.npy", (tmp_path / "a.npy").read_bytes())])
    with pytest.raises(tonearm.TonearmError, match=r"numpy\.load") as caught:
        tonearm.Dataset(path)
    assert "image=" not in str(caught.value)


def test_a_link_is_not_followed(tmp_path):
    link = tarfile.TarInfo("9.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.jpg")
    (tmp_path / "outside.jpg").write_bytes(FILES[0])
    tar = write_tar(tmp_path / "a.tar", [*sample_members(PHOTOS), (link, b"")])
    with pytest.raises(tonearm.RecordError, match=r"9\.jpg is only a link"):
        tonearm.Dataset(tar)


@pytest.mark.parametrize(
    ("content", "name", "problem"),
    [
        (b"", "a.tar", "cut short"),
        (bytes(10240), "a.tar", "They are empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a.tar", "git lfs pull"),
        (b"\xfd7zXZ\0" + bytes(100), "a.tar.xz", "not with gzip"),
    ],
)
def test_what_is_no_usable_tar(tmp_path, content, name, problem):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tonearm.TonearmError, match=problem):
        tonearm.Dataset(tmp_path / name)


def test_a_gzipped_tar_that_the_cache_cannot_hold_is_streamed(tmp_path, cache, monkeypatch):
    photos = some_photos(24)
    plain = write_tar(tmp_path / "plain", sample_members(photos)).read_bytes()
    (path := tmp_path / "a.tgz").write_bytes(gzip.compress(plain))
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", "200 kB")
    data = tonearm.Dataset(path)
    with pytest.raises(tonearm.UsageError, match='shuffle="blocks"'):
        tonearm.Loader(data, 4, shuffle=True)
    batches = tonearm.Loader(data, 4, shuffle="blocks", fields=("feature:jpg",))
    assert sorted(f for (files,) in batches for f in files) == sorted(p.file for p in photos)


@pytest.mark.parametrize(
    "spoil", [lambda gz: gz[: len(gz) // 2], lambda gz: flipped(gz, len(gz) - 6)]
)
def test_a_broken_gzip_stream_is_an_error(tar, spoil):
    tar.write_bytes(spoil(gzip.compress(tar.read_bytes())))
    with pytest.raises(tonearm.RecordError, match="the GZIP stream is"):
        tonearm.Dataset(tar)
    assert survivors(tar, "jpg")[:3] == FILES[:3]


def test_bombs_meet_the_limits(tmp_path, monkeypatch):
    header = tarfile.TarInfo("a.jpg")
    header.size = 1 << 30
    zeros = gzip.compress(bytes(1 << 24))
    (path := tmp_path / "a.tgz").write_bytes(gzip.compress(header.tobuf()) + zeros * 64)
    with pytest.raises(tonearm.TonearmError, match="TONEARM_MAX_INFLATION"):
        tonearm.Dataset(path)
    tar = write_tar(tmp_path / "b.tar", [*sample_members(PHOTOS), ("z.jpg", bytes(50_000))])
    monkeypatch.setenv("TONEARM_MAX_RECORD_BYTES", "40 kB")
    with pytest.raises(tonearm.RecordError, match=r"sample 9 .*TONEARM_MAX_RECORD_BYTES"):
        tonearm.Dataset(tar)[9]


def test_an_index_is_made_once_and_again_after_a_change(tar, cache, monkeypatch):
    scans, scan = [], _native.scan_tar
    monkeypatch.setattr(_native, "scan_tar", lambda *given: scans.append(1) or scan(*given))
    assert (len(tonearm.Dataset(tar)), len(tonearm.Dataset(tar)), len(scans)) == (9, 9, 1)
    (table,) = cache.glob("*.table")
    table.write_bytes(flipped(table.read_bytes(), 700))
    assert (files_in(tonearm.Dataset(tar), "jpg"), len(scans)) == (FILES, 2)
    write_tar(tar, sample_members(PHOTOS[:4]))
    assert (len(tonearm.Dataset(tar)), len(scans)) == (4, 3)


def test_a_spoilt_reply_is_fetched_again(tar, cache):
    pytest.importorskip("aiohttp")
    with Server(tar.parent) as server:
        data = tonearm.Dataset(f"{server.url}/{tar.name}")
        faults = iter(["corrupt"] * 3)
        server.fault = lambda path, start: next(faults, None)
        assert files_in(data, "jpg") == FILES
        assert len(server.faults_served) == 3


def labelled_shards(folder, *shards):
    for number, labels in enumerate(shards):
        members = [
            (f"{n}.{e}", v)
            for n, c in enumerate(labels)
            for e, v in (("jpg", FILES[0]), ("cls", c))
        ]
        write_tar(folder / f"{number}.tar", members)
    return folder


def test_one_bad_label_among_numbers_costs_only_its_sample(tmp_path):
    labelled_shards(tmp_path, [b"1", b"10"], [b"2", b"oops", b"10"])
    with pytest.raises(tonearm.RecordError, match=r"1\.tar: sample 1 .*'oops'"):
        list(tonearm.Loader(tonearm.Dataset(tmp_path), 5))
    with pytest.warns(tonearm.TonearmWarning, match="oops"):
        ((_, labels),) = tonearm.Loader(tonearm.Dataset(tmp_path, on_error="skip"), 5)
    assert labels.tolist() == [1, 10, 2, 10]
    listed = tonearm.Dataset(tmp_path, classes=["oops", "10", "2", "1"])
    assert listed.labels.tolist() == [3, 1, 2, 0, 1]


def test_a_shard_may_hold_only_the_names_that_are_digits(tmp_path):
    data = tonearm.Dataset(labelled_shards(tmp_path, [b"ace", b"king", b"ace"], [b"3", b"2"]))
    assert [data.classes[label] for label in data.labels] == ["ace", "king", "ace", "3", "2"]
