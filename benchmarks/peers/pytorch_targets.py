"""Detection and segmentation with torchvision's v2 transforms, under PyTorch's DataLoader."""

import numpy as np
import torch
from harness import requested_job
from pytorch import time_data_loader
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

BOX_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
DETECTION = v2.Compose([v2.RandomHorizontalFlip(), v2.Resize(800, max_size=1333), TO_FLOAT])
SEGMENTATION = v2.Compose(
    [
        v2.ScaleJitter((512, 512), (0.5, 2)),
        v2.RandomCrop(512, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
        v2.RandomHorizontalFlip(),
        TO_FLOAT,
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
    ]
)


def decoded(file: bytes, mode: str) -> torch.Tensor:
    return decode_image(torch.frombuffer(file, dtype=torch.uint8), mode)


def detection(stored: dict) -> tuple:
    image = tv_tensors.Image(decoded(stored["image/encoded"], "RGB"))
    size = image.shape[1:]
    boxes = np.stack([stored[key] for key in BOX_KEYS], 1) * np.float32([*size[::-1]] * 2)
    objects = {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        "labels": torch.as_tensor(stored["image/object/class/label"]),
    }
    return DETECTION(image, objects)


def padded(samples: list[tuple]) -> tuple:
    images, objects = zip(*samples, strict=True)
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    batch = torch.zeros(len(images), 3, height + -height % 32, width + -width % 32)
    for place, image in zip(batch, images, strict=True):
        place[:, : image.shape[1], : image.shape[2]] = image
    return batch, objects


def segmentation(stored: dict) -> tuple:
    image = tv_tensors.Image(decoded(stored["image/encoded"], "RGB"))
    mask = tv_tensors.Mask(decoded(stored["image/segmentation/class/encoded"], "GRAY"))
    return SEGMENTATION(image, mask)


if __name__ == "__main__":
    job = requested_job()
    if job.workload == "detection":
        time_data_loader(job, detection, padded)
    else:
        time_data_loader(job, segmentation)
