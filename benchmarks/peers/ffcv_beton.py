"""FFCV, which cannot read TFRecords, on a copy in its own format. Making the copy is not timed.

Its resize is OpenCV's area filter, and it checks no checksums.
"""

import io
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from harness import CPUS, MEAN, STD, Job, labels_of_every_epoch, report_rate, requested_job
from PIL import Image
from tfrecord.reader import example_loader

JPEG_MODE = 0


class UnchangedJpeg(RGBImageField):
    """Keeps a file's bytes. FFCV's own field would compress it again, and so change the work."""

    def encode(self, row: np.ndarray, jpeg: bytes, allocate: Callable) -> None:
        row["data_ptr"], room = allocate(len(jpeg))
        room[:] = memoryview(jpeg)
        row["width"], row["height"] = Image.open(io.BytesIO(jpeg)).size
        row["mode"] = JPEG_MODE


def converted(records: str) -> str:
    beton, partial = (Path(records).with_suffix(suffix) for suffix in (".beton", ".beton-partial"))
    if not beton.exists() or beton.stat().st_mtime < Path(records).stat().st_mtime:
        pairs = [
            (bytes(stored["image/encoded"]), stored["image/class/label"].item())
            for stored in example_loader(records, None)
        ]
        fields = {"image": UnchangedJpeg(), "label": IntField()}
        # An image must fit in a page.
        page = max(1 << 23, 2 << max(len(jpeg) for jpeg, _ in pairs).bit_length())
        DatasetWriter(str(partial), fields, page, num_workers=1).from_indexed_dataset(pairs)
        partial.rename(beton)
    return str(beton)


def loader_for(job: Job) -> Loader:
    if job.workload != "imagenet-eval":
        crop = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()]
        order = OrderOption.RANDOM
    else:
        crop = [decoders.CenterCropRGBImageDecoder((224, 224), ratio=224 / 256)]
        order = OrderOption.SEQUENTIAL
    return Loader(
        converted(job.records),
        job.batch_size,
        num_workers=CPUS,
        order=order,
        drop_last=False,
        custom_fields={"image": RGBImageField},
        pipelines={
            "image": [*crop, NormalizeImage(np.array(MEAN), np.array(STD), np.float32)],
            "label": [decoders.IntDecoder()],
        },
    )


if __name__ == "__main__":
    job = requested_job()
    report_rate(labels_of_every_epoch(loader_for(job)), job.seconds, warm_up=1)
    # Prefetching would keep the process from ending.
    os._exit(0)
