"""turboloader, on a copy of the records as a tar of JPEGs. Making the copy is not timed."""

import io
import os
import tarfile
from collections.abc import Iterator, Sized
from pathlib import Path

import turboloader
from harness import CPUS, Job, report_rate, requested_job
from tfrecord.reader import example_loader


def converted(records: str) -> str:
    tar, partial = (Path(records).with_suffix(suffix) for suffix in (".tar", ".tar-partial"))
    if not tar.exists() or tar.stat().st_mtime < Path(records).stat().st_mtime:
        with tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, stored in enumerate(example_loader(records, None)):
                member = tarfile.TarInfo(f"{number:06}.jpg")
                member.size = len(jpeg := bytes(stored["image/encoded"]))
                archive.addfile(member, io.BytesIO(jpeg))
        partial.rename(tar)
    return str(tar)


def batches_for(job: Job) -> Iterator[Sized]:
    loader = turboloader.DataLoader(
        converted(job.records),
        job.batch_size,
        CPUS,
        shuffle=True,
        transform=turboloader.ImageNetNormalize(),
        image_size=224,
        output_format="numpy",
        train_aug=True,
        antialias=True,
    )
    for epoch in range(10**9):
        loader.set_epoch(epoch)
        yield from (images for images, _ in loader)


if __name__ == "__main__":
    job = requested_job()
    report_rate(batches_for(job), job.seconds, warm_up=0.5)
    # Prefetching would keep the process from ending.
    os._exit(0)
