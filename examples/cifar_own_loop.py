"""CIFAR as PNG records in a training loop of your own, with one-hot labels and image summaries.

usage: cifar_own_loop.py RECORDS WORK_FOLDER
"""

import sys

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import tonearm

records, work = sys.argv[1:]
train, test = (tonearm.Dataset(records, split) for split in ("train", "test"))
fields = ("image", "label", "display")
loader = tonearm.Loader(
    train, 32, "cifar_train", shuffle=True, one_hot=True, fields=fields, framework="torch"
)

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(64 * 5 * 5, train.num_classes)),
)
optimizer = torch.optim.Adam(model.parameters())

with SummaryWriter(work) as summaries:
    for epoch in range(3):
        for step, (images, one_hot, originals) in enumerate(loader, epoch * len(loader)):
            loss = nn.functional.cross_entropy(model(images), one_hot)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            summaries.add_scalar("loss", loss.item(), step)
            if step % len(loader) == 0:
                summaries.add_images("image", originals[:8], step)
                summaries.add_images("distorted_image", (images[:8] / 5 + 0.5).clamp(0, 1), step)

with torch.no_grad():
    batches = tonearm.Loader(test, 256, "cifar_eval", framework="torch")
    hits = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
print(f"top-1 accuracy: {hits / len(test):.3f}")
