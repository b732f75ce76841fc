"""The same photos in every container, each written by that container's own writer."""

import gzip
import io
import itertools
import json
import shutil
import tarfile
import zipfile
from functools import cache
from typing import NamedTuple

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records

CLASSES = ["blue", "green", "red"]


class Photo(NamedTuple):
    key: str
    file: bytes
    label: int
    caption: str


@cache
def some_photos(count, first=0, side=96):
    """Sorted by class, as a folder gives them. Each is large enough to have seek points."""
    photos = []
    for n in range(count):
        label = n * len(CLASSES) // count
        pixels = textured(side + n % 3 * 8, side + n % 4 * 16, seed=first + n) // 2
        pixels[:, :, 2 - label] += 100
        file = encode(pixels, "JPEG", quality=99, subsampling=0)
        photos.append(Photo(f"{first + n:04}", file, label, f"photo nº {first + n}"))
    return photos


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """From pairs of a name, or a TarInfo, and bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name) if isinstance(name, str) else name
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def sample_members(photos):
    for key, file, label, caption in photos:
        yield from ((f"{key}.cls", b"%d" % label), (f"{key}.jpg", file))
        yield f"{key}.txt", caption.encode()


def folder_members(photos, prefix=""):
    for key, file, label, caption in photos:
        yield f"{prefix}{CLASSES[label]}/{key}.jpg", file
        yield f"{prefix}{CLASSES[label]}/{key}.txt", caption.encode()


def hugging_face(photos):
    datasets = pytest.importorskip("datasets")
    datasets.disable_progress_bars()
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)}
    columns = {
        "image": [{"bytes": photo.file, "path": f"{photo.key}.jpg"} for photo in photos],
        "label": [photo.label for photo in photos],
        "text": [photo.caption for photo in photos],
    }
    features = datasets.Features(features | {"text": datasets.Value("string")})
    return datasets.Dataset.from_dict(columns, features)


def table_of(photos, **more):
    """With no word from Hugging Face."""
    pa = pytest.importorskip("pyarrow")
    images = [{"bytes": photo.file, "path": f"{photo.key}.jpg"} for photo in photos]
    return pa.table({"image": images, "label": [photo.label for photo in photos]} | more)


def write_parquet(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pytest.importorskip("pyarrow.parquet").write_table(table, path, **options)
    return path


def _shards(splits):
    """Two uneven ones for each split."""
    for split, photos in splits.items():
        cut = len(photos) // 3
        yield from ((split, 0, photos[:cut]), (split, 1, photos[cut:]))


def _all_members(splits):
    return itertools.chain(*(folder_members(own, f"{split}/") for split, own in splits.items()))


def _name_classes(folder):
    (folder / "labels.txt").write_text("\n".join(CLASSES))
    return folder


def _tfrecord(folder, splits):
    for split, number, photos in _shards(splits):
        keys = ("image/filename", "image/encoded", "image/class/label", "caption")
        rows = (dict(zip(keys, (f"{p.key}.jpg", *p[1:]), strict=True)) for p in photos)
        write_records(folder / f"{split}-{number:05}-of-00002.tfrecord", rows)
    return _name_classes(folder)


def _folder(folder, splits):
    for name, content in _all_members(splits):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def _tar_of_folder(folder, splits):
    with tarfile.open(folder / "photos.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(_folder(folder / "photos", splits), "photos")
    shutil.rmtree(folder / "photos")
    return folder / "photos.tar"


def _webdataset(folder, splits):
    webdataset = pytest.importorskip("webdataset")
    for split, number, photos in _shards(splits):
        with webdataset.TarWriter(str(folder / f"{split}-{number:04}.tar")) as tar:
            for key, file, label, caption in photos:
                sample = {"jpg": file, "cls": label, "txt": caption, "json": {"score": label / 2}}
                tar.write({"__key__": key} | sample)
    return _name_classes(folder)


def _gzipped_webdataset(folder, splits):
    for tar in list(_webdataset(folder, splits).glob("*.tar")):
        tar.with_suffix(".tar.gz").write_bytes(gzip.compress(tar.read_bytes(), 1))
        tar.unlink()
    return folder


def _parquet(**options):
    def write(folder, splits):
        (folder / "README.md").write_text("# Photos")
        for split, number, photos in _shards(splits):
            path = folder / "data" / f"{split}-{number:05}-of-00002.parquet"
            data = hugging_face(photos)
            write_parquet(path, data.data.table, **options) if options else data.to_parquet(path)
        return folder

    return write


def _arrow(folder, splits):
    _objects(folder, splits).save_to_disk(folder, num_shards=dict.fromkeys(splits, 2))
    return folder


def _objects(folder, splits):
    datasets = pytest.importorskip("datasets")
    return datasets.DatasetDict({split: hugging_face(own) for split, own in splits.items()})


WRITERS = {
    "tfrecord": _tfrecord,
    "folder": _folder,
    "zip": lambda folder, splits: write_zip(folder / "photos.zip", _all_members(splits)),
    "deflated zip": lambda folder, splits: write_zip(
        folder / "photos.zip", _all_members(splits), zipfile.ZIP_DEFLATED
    ),
    "tar of a folder": _tar_of_folder,
    "webdataset": _webdataset,
    "gzipped webdataset": _gzipped_webdataset,
    "parquet": _parquet(),
    "snappy parquet": _parquet(row_group_size=7),
    "zstd parquet": _parquet(compression="zstd"),
    "arrow": _arrow,
    "object": _objects,
}


def write_container(kind, folder, splits):
    """Gives the source to open. `splits` has each split's photos."""
    folder.mkdir(parents=True, exist_ok=True)
    return WRITERS[kind](folder, splits)


def files_in(data, key):
    """The stored bytes of every record's image, in a full shuffle, put back in order."""
    loader = tonearm.Loader(data, 5, shuffle=True, fields=("index", f"feature:{key}"))
    found = {
        n: file for batch in loader for n, file in zip(batch[0].tolist(), batch[1], strict=True)
    }
    return [found[n] for n in sorted(found)]


def survivors(source, key, **options):
    """The stored images that are left once bad records are skipped."""
    with pytest.warns(tonearm.TonearmWarning):
        return files_in(tonearm.Dataset(source, on_error="skip", **options), key)


def timm_info(folder, **splits):
    """Each split is a dict from a shard's name to its length."""
    described = {
        name: {"name": name, "filenames": list(own), "shard_lengths": list(own.values())}
        | {"num_samples": sum(own.values())}
        for name, own in splits.items()
    }
    (folder / "_info.json").write_text(json.dumps({"name": "photos", "splits": described}))
