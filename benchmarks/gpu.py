"""Images a second through a ResNet-50 training step on a GPU, for tonearm and PyTorch's loader."""

import argparse
import io
import os
import time
from collections.abc import Iterable

import torch
import torchvision
from PIL import Image
from torchvision import transforms
from workloads import DATA, describe_machine

import tonearm

BATCH = 128


class Photos(torch.utils.data.Dataset):
    """Already in memory, which only helps this loader."""

    def __init__(self, data: tonearm.Dataset) -> None:
        self.files = data.column("image/encoded")
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(io.BytesIO(self.files[number])).convert("RGB")), 0


def rate(batches: Iterable, device: str, model: torch.nn.Module | None) -> float:
    images = began = 0
    for number, (batch, _) in enumerate(batches):
        batch = batch.to(device, non_blocking=True, memory_format=torch.channels_last)
        if model:
            with torch.autocast(device, enabled=device == "cuda"):
                loss = model(batch).mean()
            loss.backward()
            # As a loop that logs its loss does.
            loss.item()
        images, began = (images + len(batch), began) if number else (0, time.perf_counter())
    batch.sum().item()
    return images / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="?", default=DATA / "imagenet.tfrecord")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, default=200)
    arguments = parser.parse_args()
    data, device = tonearm.Dataset(arguments.records), arguments.device
    data = data.subset([number % len(data) for number in range(arguments.batches * BATCH)])
    ours = tonearm.Loader(data, BATCH, "imagenet_train", framework="torch", device=device)
    theirs = torch.utils.data.DataLoader(
        Photos(data), BATCH, num_workers=os.cpu_count(), pin_memory=device == "cuda"
    )
    model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
    print(f"{describe_machine()}; {torch.cuda.get_device_name() if device == 'cuda' else device}\n")
    print("| Loader | Alone | With ResNet-50 |\n|---|---|---|")
    for name, loader in {"tonearm": ours, "DataLoader": theirs}.items():
        print(
            f"| {name} | {rate(loader, device, None):,.0f} | {rate(loader, device, model):,.0f} |"
        )


if __name__ == "__main__":
    main()
