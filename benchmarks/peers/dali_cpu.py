"""NVIDIA DALI's CPU operators, with a thread for each CPU."""

import os

from harness import CPUS, MEAN, STD, Job, report_rate, requested_job, write_index
from nvidia.dali import fn, pipeline_def, tfrecord, types
from nvidia.dali.data_node import DataNode

BYTES = tfrecord.FixedLenFeature((), tfrecord.string, "")
NUMBER = tfrecord.FixedLenFeature((), tfrecord.int64, -1)
ENCODED = {"image/encoded": BYTES, "image/class/label": NUMBER}
NORMALIZED = {"mean": MEAN, "std": STD, "output_layout": "HWC"}
Pair = tuple[DataNode, DataNode]


def read(job: Job, features: dict, shuffle: bool = True) -> list[DataNode]:
    stored = fn.readers.tfrecord(
        path=job.records,
        index_path=write_index(job.records),
        features=features,
        random_shuffle=shuffle,
    )
    return [stored[key] for key in features]


def imagenet_train(job: Job) -> Pair:
    if job.workload == "folder":
        jpeg, label = fn.readers.file(file_root=job.records, random_shuffle=True)
    else:
        jpeg, label = read(job, ENCODED)
    crop = fn.resize(fn.decoders.image_random_crop(jpeg, random_area=(0.08, 1.0)), size=(224, 224))
    return fn.crop_mirror_normalize(crop, mirror=fn.random.coin_flip(), **NORMALIZED), label


def imagenet_eval(job: Job) -> Pair:
    jpeg, label = read(job, ENCODED, shuffle=False)
    image = fn.resize(fn.decoders.image(jpeg), resize_shorter=256)
    return fn.crop_mirror_normalize(image, crop=(224, 224), **NORMALIZED), label


def distorted(image: DataNode) -> DataNode:
    changed = fn.brightness_contrast(
        fn.flip(image, horizontal=fn.random.coin_flip()),
        brightness_shift=fn.random.uniform(range=(-0.25, 0.25)),
        contrast=fn.random.uniform(range=(0.2, 1.8)),
        dtype=types.FLOAT,
    )
    return fn.normalize(changed)


def cifar_png(job: Job) -> Pair:
    png, label = read(job, ENCODED)
    corner = fn.random.uniform(values=list(map(float, range(-4, 5))), shape=[2], dtype=types.INT32)
    crop = fn.slice(
        fn.decoders.image(png),
        start=corner,
        shape=(32, 32),
        axes=(0, 1),
        out_of_bounds_policy="pad",
    )
    return distorted(crop), fn.one_hot(label, num_classes=10)


def cifar_raw(job: Job) -> Pair:
    pixels, label = read(job, {"image_raw": BYTES, "label": NUMBER})
    return distorted(fn.reshape(pixels, shape=(32, 32, 3), layout="HWC")), label


def scene(job: Job) -> Pair:
    numbers = dict.fromkeys(("h", "w", "c", "label"), NUMBER)
    pixels, *sides, label = read(job, {"image": BYTES, **numbers})
    image = fn.reshape(pixels, shape=fn.cast(fn.stack(*sides), dtype=types.INT32), layout="HWC")
    return fn.resize(fn.normalize(image), size=(120, 120), antialias=False), label


GRAPHS = {
    "imagenet-train": imagenet_train,
    "imagenet-eval": imagenet_eval,
    "progressive": imagenet_train,
    "webp": imagenet_train,
    "folder": imagenet_train,
    "cifar-png": cifar_png,
    "cifar-raw": cifar_raw,
    "scene": scene,
}

if __name__ == "__main__":
    job = requested_job()
    define = pipeline_def(batch_size=job.batch_size, num_threads=CPUS, device_id=None)
    pipeline = define(GRAPHS[job.workload])(job)
    pipeline.build()
    report_rate((labels for _, labels in iter(pipeline.run, None)), job.seconds, warm_up=1)
    # Prefetching would keep the process from ending.
    os._exit(0)
