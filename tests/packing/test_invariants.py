"""Seeded series of packs and joins, through which no image may lose its class or any bit."""

import io
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode, textured

FIXTURES = Path(__file__).parents[1] / "fixtures"
WORDS, DIGITS = ["ant", "bee", "sea lion", "A", "b2"], ["0", "1", "2", "3", "7", "10"]


class Series:
    """Knows the class's name of every image that it has made."""

    def __init__(self, folder, seed):
        self.rng, self.names = random.Random(seed), {}
        self.pool = [WORDS, DIGITS, WORDS + DIGITS][seed % 3]
        self.paths = (folder / str(number) for number in itertools.count())

    def source(self):
        pairs = []
        for name in self.rng.sample(self.pool, self.rng.randint(1, 4)):
            pairs.append((image := textured(4, 5, seed=len(self.names)), name))
            self.names[image.tobytes()] = name
        if self.rng.random() < 0.4:
            return pairs
        folder = next(self.paths)
        for image, name in pairs:
            (folder / name).mkdir(parents=True)
            Image.fromarray(image).save(folder / name / f"{len(self.names)}.png")
        return folder if self.rng.random() < 0.5 else tonearm.Dataset(folder)

    def packed(self, source, **options):
        tonearm.pack(source, out := next(self.paths), **options)
        return out

    def step(self, data):
        match self.rng.choice(["append", "splits", "concat", "relabel", "classes"]):
            case "append":
                tonearm.pack(self.source(), out := self.packed(data, split="train"), append=True)
                return tonearm.Dataset(out)
            case "splits":
                sources = [data, self.source()]
                self.rng.shuffle(sources)
                out = self.packed(dict(zip(("train", "test"), sources, strict=True)))
                return tonearm.concat([tonearm.Dataset(out, s) for s in ("test", "train")])
            case "concat":
                parts = [data, tonearm.Dataset(self.packed(self.source()))]
                return tonearm.concat(parts[:: self.rng.choice([1, -1])])
            case "relabel":
                self.names[data[0][0].tobytes()] = self.rng.choice(self.pool)
                return data.with_labels([self.names[image.tobytes()] for image, _ in data])
        order = self.rng.sample(self.pool, len(self.pool))
        return tonearm.Dataset(self.packed(data, classes=order))


@pytest.mark.parametrize("seed", range(36))
def test_every_image_keeps_its_classs_name(tmp_path, seed):
    series = Series(tmp_path, seed)
    data = tonearm.Dataset(series.packed(series.source()))
    for _ in range(5):
        data = series.step(data)
        assert {image.tobytes(): data.classes[label] for image, label in data} == series.names


def deep_image(dtype, bands, seed):
    rng = np.random.default_rng(seed)
    unit = np.dstack([textured(24, 32, 1, seed=seed + band) for band in range(bands)]) / 256
    unit += rng.random(unit.shape) / 256
    scale = {"uint8": 256, "uint16": 4096, "int16": -3000, "int32": 1e6}.get(dtype, 1)
    return (unit * scale).astype(dtype)


def as_tiff(pixels):
    tifffile, out = pytest.importorskip("tifffile"), io.BytesIO()
    is_rgb = pixels.shape[2] in (3, 4)
    extra = ["unspecified"] * (pixels.shape[2] - (3 if is_rgb else 1))
    tifffile.imwrite(
        out,
        pixels if pixels.shape[2] > 1 else pixels[:, :, 0],
        photometric="rgb" if is_rgb else "minisblack",
        extrasamples=extra or None,
        planarconfig="contig" if pixels.shape[2] > 1 else None,
        compression="lzw",
    )
    return out.getvalue()


def as_png(pixels):
    return bytes(pytest.importorskip("imagecodecs").png_encode(np.ascontiguousarray(pixels)))


FORMS = [
    (dtype, bands, write)
    for dtype in ("uint8", "uint16", "int16", "int32", "float32")
    for bands in (1, 2, 3, 4, 7)
    for write in (np.asarray, as_tiff, as_png)
    if write is not as_png or (dtype.startswith("u") and bands in (1, 3))
]


@pytest.mark.parametrize(("dtype", "bands", "write"), FORMS)
def test_depth_bands_and_range_survive(tmp_path, dtype, bands, write):
    images = [deep_image(dtype, bands, seed) for seed in (0, 10)]
    source = [(write(image), label) for label, image in enumerate(images)]
    if write is not np.asarray:
        for data, label in source:
            (tmp_path / f"files/{label}").mkdir(parents=True)
            (tmp_path / f"files/{label}/a.{write.__name__[3:]}").write_bytes(data)
        source = tmp_path / "files"
    layout = ["slim", "raw"][(bands + len(dtype)) % 2]
    tonearm.pack(source, tmp_path / "once", layout=layout)
    tonearm.pack(tmp_path / "once", tmp_path / "twice")
    tonearm.pack(source, tmp_path / "small", max_side=16)
    whole = ["once", "twice", *(["files"] if write is not np.asarray else [])]
    datasets = [tonearm.Dataset(tmp_path / name) for name in (*whole, "small")]
    assert len({data.schema.image.output_range for data in datasets}) == 1
    for data, name in zip(datasets, (*whole, "small"), strict=True):
        for found, label in data:
            expected = images[label].repeat(3 if bands == 1 else 1, axis=2)
            if name != "small":
                np.testing.assert_array_equal(found, expected)
                continue
            means = expected.reshape(12, 2, 16, 2, -1).mean(axis=(1, 3))
            assert np.abs(found - means).mean() < 0.05 * np.ptp(means)
            assert dtype == "uint8" or len(np.unique(found[:, :, 0])) > 150


def test_a_given_range_is_stored_and_inherited(tmp_path):
    image = deep_image("uint16", 1, 0)
    tonearm.pack([(image, 0)], tmp_path / "a", value_range=(0, 4095))
    tonearm.pack(tmp_path / "a", tmp_path / "b", max_side=16)
    tonearm.pack([(image[::-1], 0)], tmp_path / "b", append=True)
    assert tonearm.Dataset(tmp_path / "b").schema.image.value_range == (0, 4095)
    with pytest.raises(tonearm.UsageError, match=r"uint8 .* but the set's have .*uint16"):
        tonearm.pack([(encode(textured(8, 8)), 0)], tmp_path / "b", append=True)


def test_version_3_sets_open():
    """Users' packed sets depend on these fixtures. Never regenerate them."""
    data = tonearm.Dataset(FIXTURES / "packed-v3/bands")
    assert (data.classes, data.schema.image.value_range) == (["7", "ant"], (0, 4095))
    stored = np.arange(2 * 3 * 5).reshape(2, 3, 5) * 100
    np.testing.assert_equal(sorted(data, key=lambda pair: pair[1]), [(stored, 0), (stored + 1, 1)])
    data = tonearm.Dataset(FIXTURES / "packed-v3/objects")
    assert data.targets["objects"].classes[1:] == ["face"]
    assert data.targets["objects"].keypoints.flip_pairs == ((0, 1),)
    assert data.sample(0)["objects"]["boxes"].tolist() == [[2, 1, 6, 3]]
    assert data.sample(0)["mask"].tolist() == np.eye(4, 8).tolist()
