"""timm's training transform with RandAugment and erasing, under PyTorch's DataLoader."""

import io
import itertools
import os
import sys
import time
import warnings

import torch
from PIL import Image
from tfrecord.tools.tfrecord2idx import create_index
from tfrecord.torch.dataset import TFRecordDataset
from timm.data import create_transform
from workloads import DATA

TRANSFORM = create_transform(
    224,
    is_training=True,
    auto_augment="rand-m9-mstd0.5-inc1",
    interpolation="bilinear",
    re_prob=0.25,
    re_mode="pixel",
)


def sample(features: dict) -> tuple:
    picture = Image.open(io.BytesIO(features["image/encoded"])).convert("RGB")
    return TRANSFORM(picture), features["image/class/label"]


def main(seconds: float) -> None:
    warnings.simplefilter("ignore")
    path, index = str(DATA / "imagenet.tfrecord"), str(DATA / "imagenet.index")
    create_index(path, index)
    loader = torch.utils.data.DataLoader(
        TFRecordDataset(path, index, transform=sample),
        64,
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for duration in (2, seconds):
        began, images = time.perf_counter(), 0
        while time.perf_counter() - began < duration:
            images += len(next(batches)[1])
    print(images / (time.perf_counter() - began))


if __name__ == "__main__":
    main(float(sys.argv[1]))
