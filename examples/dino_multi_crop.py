"""DINO's self-distillation on a folder of images, with two large views and four small ones.

usage: dino_multi_crop.py FOLDER SIDE EPOCHS

For example: dino_multi_crop.py photos/ 96 10
"""

import copy
import sys

import torch
from torch import nn
from torch.nn import functional

import tonearm

folder, side, epochs = sys.argv[1], *map(int, sys.argv[2:])
PROTOTYPES = 64


def view(size, scale):
    return (
        f"random_resized_crop({size}, {scale}) | flip | color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8)"
        " | grayscale(0.2) | gaussian_blur(5, p=0.5) | normalize"
    )


# Each image is read and decoded once for all six.
views = {f"large{n}": view(side, (0.32, 1)) for n in range(2)}
views |= {f"small{n}": view(side // 2, (0.05, 0.32)) for n in range(4)}
data = tonearm.Dataset(folder, label=False)
loader = tonearm.Loader(
    data, 16, views, fields=list(views), shuffle=True, drop_last=True, framework="torch"
)


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.GELU())


class Network(nn.Module):
    """It gives each image's cosine with each prototype."""

    def __init__(self):
        super().__init__()
        stages = stage(3, 16), stage(16, 32), stage(32, 64)
        self.body = nn.Sequential(
            *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(64)
        )
        self.prototypes = nn.Parameter(torch.randn(PROTOTYPES, 64))

    def forward(self, images):
        return functional.normalize(self.body(images)) @ functional.normalize(self.prototypes).T


torch.manual_seed(0)
student = Network()
teacher, centre = copy.deepcopy(student).requires_grad_(False), torch.zeros(PROTOTYPES)
optimizer = torch.optim.AdamW(student.parameters(), 3e-3)
for epoch in range(epochs):
    losses, chosen = [], set()
    for batch in loader:
        scores = torch.stack([teacher(images) for images in batch[:2]])
        aims = ((scores - centre) / 0.04).softmax(-1)
        # Each view is trained to agree with the large views other than itself.
        terms = [
            functional.cross_entropy(logits / 0.1, aim)
            for number, logits in enumerate(map(student, batch))
            for large, aim in enumerate(aims)
            if large != number
        ]
        loss = torch.stack(terms).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        centre.lerp_(scores.mean((0, 1)), 0.1)
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.05)
        losses.append(loss.item())
        chosen.update(aims.argmax(-1).flatten().tolist())
    # A network that has collapsed has a low loss too, and uses one prototype.
    print(f"epoch {epoch} loss: {sum(losses) / len(losses):.3f}")
    print(f"epoch {epoch} prototypes in use: {len(chosen)}")
