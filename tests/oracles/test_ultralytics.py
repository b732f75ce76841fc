"""The YOLO presets beside Ultralytics' own loader, on the same folder."""

from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.annotated import write
from support.images import encode, textured

PEERS = Path(__file__).parents[2] / "benchmarks" / "peers"
SIZE, IMAGES, EPOCHS = 128, 60, 40
# Saves each sample's mean colour, its number of boxes, and the boxes as fractions.
RUN = """
    import random
    sys.path.insert(0, sys.argv[1])
    from ultralytics_loader import dataset_of
    images, out, mode, size, mosaic, epochs = sys.argv[2:]
    random.seed(0), np.random.seed(0)
    data = dataset_of(images, mode=mode, imgsz=int(size), mosaic=float(mosaic))
    samples = [data[n] for _ in range(int(epochs)) for n in np.random.permutation(len(data))]
    np.savez(
        out,
        images=[sample["img"].numpy().transpose(1, 2, 0) for sample in samples],
        files=[sample["im_file"] for sample in samples],
        counts=[len(sample["bboxes"]) for sample in samples],
        boxes=np.concatenate([sample["bboxes"].numpy() for sample in samples]),
    )
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The longer side is the output's, so neither loader resizes an image for evaluation."""
    folder, rng = tmp_path_factory.mktemp("yolo"), np.random.default_rng(0)
    for number in range(IMAGES):
        size = rng.permutation([SIZE, rng.integers(SIZE // 2, SIZE)])
        write(folder / f"images/train/{number:02}.png", encode(textured(*size, seed=number), "PNG"))
        sides = np.exp(rng.uniform(np.log(0.02), np.log(0.8), (number % 9, 2)))
        boxes = np.hstack([rng.uniform(sides / 2, 1 - sides / 2), sides])
        lines = (f"0 {' '.join(map(str, box))}\n" for box in boxes)
        write(folder / f"labels/train/{number:02}.txt", "".join(lines))
    write(folder / "data.yaml", "train: images/train\nnames: [thing]\n")
    return folder


def theirs(ultralytics, folder, *arguments):
    ultralytics(RUN, PEERS, folder / "images/train", out := folder / "out.npz", *arguments)
    return dict(np.load(out))


def ours(folder, recipe, epochs):
    loader = tonearm.Loader(tonearm.Dataset(folder), IMAGES, recipe, fields=("image", "objects"))
    images, objects = zip(*(batch for _ in range(epochs) for batch in loader), strict=True)
    boxes = [one["boxes"] / SIZE for batch in objects for one in batch]
    starts, ends = np.hsplit(np.concatenate(boxes), 2)
    centred = np.hstack([(starts + ends) / 2, ends - starts])
    return {"images": np.concatenate(images), "counts": list(map(len, boxes)), "boxes": centred}


def statistics_of(samples):
    images, (x, y, width, height) = samples["images"][:, ::4, ::4], samples["boxes"].T
    value, least = images.max(axis=3), images.min(axis=3)
    return {
        "boxes in a sample": np.array(samples["counts"]),
        "x": x,
        "y": y,
        "width": width,
        "height": height,
        "share of gray": (value == least).mean(axis=(1, 2)),
        "value": value.mean(axis=(1, 2)),
        "chroma": (value - least).mean(axis=(1, 2)),
    }


@pytest.mark.parametrize("mosaic", [1, 0])
def test_ultralytics_trains_on_the_same_distributions(ultralytics, folder, mosaic):
    expected = statistics_of(theirs(ultralytics, folder, "train", SIZE, mosaic, EPOCHS))
    actual = statistics_of(ours(folder, f"yolo_train({SIZE}, mosaic={mosaic})", EPOCHS))
    for name, values in actual.items():
        # Kolmogorov and Smirnov's distance.
        both = np.concatenate([values, expected[name]])
        below = [
            np.searchsorted(np.sort(v), both, "right") / len(v) for v in (values, expected[name])
        ]
        distance = np.abs(np.subtract(*below)).max()
        print(f"{name}: means {values.mean():.4g} and {expected[name].mean():.4g}, {distance=:.3f}")
        assert distance < 0.06, name
        assert values.mean() == pytest.approx(expected[name].mean(), rel=0.05), name


def test_ultralytics_evaluates_on_the_same_pixels_and_boxes(ultralytics, folder):
    expected = theirs(ultralytics, folder, "val", SIZE, 0, 1)
    actual, by_name = ours(folder, f"yolo_eval({SIZE})", 1), np.argsort(expected["files"])
    np.testing.assert_array_equal(actual["images"], expected["images"][by_name], strict=True)
    boxes = np.split(expected["boxes"], np.cumsum(expected["counts"])[:-1])
    np.testing.assert_allclose(actual["boxes"], np.vstack([boxes[n] for n in by_name]), atol=1e-5)
