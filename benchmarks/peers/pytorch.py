"""The `tfrecord` package under PyTorch's DataLoader, with torchvision's or timm's transforms."""

import io
import random
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness import (
    CPUS,
    MEAN,
    STD,
    Job,
    labels_of_every_epoch,
    report_rate,
    requested_job,
    write_index,
)
from PIL import Image
from tfrecord.torch.dataset import TFRecordDataset
from torchvision import transforms
from torchvision.io import decode_image
from torchvision.transforms import v2

NORMALIZED = [
    transforms.ToTensor(),
    transforms.Normalize(np.divide(MEAN, 255).tolist(), np.divide(STD, 255).tolist()),
]


def encoded_sample(transform: Callable, stored: dict) -> tuple:
    image = Image.open(io.BytesIO(stored["image/encoded"])).convert("RGB")
    return transform(image), stored["image/class/label"]


def standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), values.size**-0.5)


def distorted(image: np.ndarray) -> np.ndarray:
    if random.random() < 0.5:
        image = image[:, ::-1]
    values = image.astype(np.float32) + random.uniform(-63, 63)
    means = values.mean(axis=(0, 1))
    return standardized(means + (values - means) * random.uniform(0.2, 1.8))


def padded_crop(image: Image.Image) -> np.ndarray:
    # Pillow fills what lies outside with black.
    left, top = random.randint(-4, 4), random.randint(-4, 4)
    return distorted(np.asarray(image.crop((left, top, left + 32, top + 32))))


def raw_sample(stored: dict) -> tuple:
    image = np.frombuffer(stored["image_raw"], np.uint8).reshape(32, 32, 3)
    return distorted(image), stored["label"]


def scene_sample(stored: dict) -> tuple:
    image = np.frombuffer(stored["image"], np.uint8).reshape(1, *stored["h"], *stored["w"], 3)
    planes = torch.from_numpy(standardized(image.astype(np.float32))).permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(planes, (120, 120), mode="bilinear")[0], stored["label"]


def rand_augment() -> Callable:
    from timm.data import create_transform

    return create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bilinear",
        re_prob=0.25,
        re_mode="pixel",
    )


def dino_view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Callable:
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale, interpolation=v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9, (0.1, 2.0))], blur),
            v2.RandomSolarize(128, solarize),
            v2.ToDtype(torch.float32),
            v2.Normalize(MEAN, STD),
        ]
    )


def views_sample(views: list[Callable], stored: dict) -> tuple:
    image = decode_image(torch.frombuffer(stored["image/encoded"], dtype=torch.uint8), mode="RGB")
    return [view(image) for view in views], stored["image/class/label"]


def sample_for(workload: str) -> Callable[[dict], tuple]:
    match workload:
        case "dino":
            large = [dino_view(224, (0.32, 1.0), 1), dino_view(224, (0.32, 1.0), 0.1, 0.2)]
            return partial(views_sample, large + [dino_view(96, (0.05, 0.32), 0.5)] * 8)
        case "imagenet-train" | "progressive" | "webp":
            crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
            return partial(encoded_sample, transforms.Compose(crop + NORMALIZED))
        case "imagenet-eval":
            crop = [transforms.Resize(256), transforms.CenterCrop(224)]
            return partial(encoded_sample, transforms.Compose(crop + NORMALIZED))
        case "imagenet-randaugment":
            return partial(encoded_sample, rand_augment())
        case "cifar-png":
            return partial(encoded_sample, padded_crop)
        case "cifar-raw":
            return raw_sample
        case "scene":
            return scene_sample
    raise SystemExit(f"There is no workload called {workload}.")


def time_data_loader(job: Job, sample: Callable, collate: Callable | None = None) -> None:
    warnings.simplefilter("ignore")
    loader = torch.utils.data.DataLoader(
        TFRecordDataset(job.records, write_index(job.records), transform=sample),
        job.batch_size,
        num_workers=CPUS,
        persistent_workers=True,
        collate_fn=collate,
    )
    report_rate(labels_of_every_epoch(loader), job.seconds)


if __name__ == "__main__":
    job = requested_job()
    time_data_loader(job, sample_for(job.workload))
