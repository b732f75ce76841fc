"""Making folders of images, and looking into packed sets."""

import zlib

import tonearm
from support.images import encode, textured


def image_for(name):
    return textured(12, 16, seed=zlib.crc32(name.encode(errors="surrogateescape")))


def make_images(folder, *names):
    """Each file's content follows from its name."""
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(image_for(name), "PNG" if name.lower().endswith("png") else "JPEG"))
    return folder


def class_folders(folder, per_class=6, classes=("cat", "dog", "emu")):
    return make_images(folder, *(f"{c}/{c}{n}.jpg" for c in classes for n in range(per_class)))


def labels_by_file(out, split=None):
    data = tonearm.Dataset(out, split)
    names = [name.decode() for name in data.column("image/filename")]
    return dict(zip(names, data.labels.tolist(), strict=True))


def names_by_file(out, split=None):
    classes = tonearm.Dataset(out, split).classes
    return {name: classes[label] for name, label in labels_by_file(out, split).items()}


def rows_by_file(out, split=None):
    """Each image's tags by name, or its values."""
    data = tonearm.Dataset(out, split)
    ((field, target),) = data.targets.items()
    rows = [data.sample(position)[field].tolist() for position in range(len(data))]
    if field == "labels":
        rows = [{name for name, on in zip(target.classes, row, strict=True) if on} for row in rows]
    return dict(zip((name.decode() for name in data.column("image/filename")), rows, strict=True))


def snapshot(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
