"""Each container's own library under PyTorch's DataLoader, with a worker for each CPU."""

import io
from functools import partial
from pathlib import Path

import torch
from harness import CPUS, labels_of_every_epoch, report_rate, requested_job
from PIL import Image
from pytorch import NORMALIZED
from torchvision import datasets as folders
from torchvision import transforms

TRAIN = transforms.Compose(
    [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *NORMALIZED]
)


def from_bytes(file: bytes) -> torch.Tensor:
    return TRAIN(Image.open(io.BytesIO(file)).convert("RGB"))


def rows(batch: dict) -> dict:
    return batch | {"image": [TRAIN(image.convert("RGB")) for image in batch["image"]]}


def loader_for(container: str, path: str, batch_size: int) -> torch.utils.data.DataLoader:
    loader = partial(
        torch.utils.data.DataLoader,
        batch_size=batch_size,
        num_workers=CPUS,
        persistent_workers=True,
    )
    if container == "folder":
        return loader(folders.ImageFolder(path, TRAIN), shuffle=True)
    if container == "tars":
        import webdataset

        tars = webdataset.WebDataset(sorted(map(str, Path(path).iterdir())), shardshuffle=100)
        return loader(tars.shuffle(200).to_tuple("jpg", "cls").map_tuple(from_bytes, int))
    import datasets

    def collate(samples: list[dict]) -> tuple:
        return tuple(torch.utils.data.default_collate(samples).values())

    table = datasets.load_from_disk(path).with_transform(rows)
    return loader(table, shuffle=True, collate_fn=collate)


if __name__ == "__main__":
    job = requested_job()
    report_rate(labels_of_every_epoch(loader_for(*job[:3])), job.seconds)
