"""A small CLIP on captioned tars. Each batch has one shape, so few pixels are cropped away.

usage: captions_with_buckets.py TARS SIDE EPOCHS

For example: captions_with_buckets.py "cc3m/{00000..00009}.tar" 128 5
"""

import itertools
import sys
import zlib

import torch
from torch import nn
from torch.nn import functional

import tonearm

tars, side, epochs = sys.argv[1], *map(int, sys.argv[2:])
WIDTH, WORDS = 64, 8192

buckets = [(side, side), (side * 3 // 4, side * 4 // 3), (side * 4 // 3, side * 3 // 4)]
loader = tonearm.Loader(
    tonearm.Dataset(tars),
    16,
    "cover(crop='random') | normalize",
    buckets=buckets,
    fields=("image", "caption"),
    shuffle=True,
    framework="torch",
)


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(1, outputs), nn.GELU())


def embed_texts(captions):
    """The mean of each caption's words, which a hash numbers."""
    words = [[zlib.crc32(w.encode()) % WORDS for w in text.lower().split()] for text in captions]
    starts = torch.tensor([0, *itertools.accumulate(map(len, words[:-1]))])
    return text_model(torch.tensor([*itertools.chain(*words)], dtype=torch.long), starts)


torch.manual_seed(0)
# Pooling over all positions lets it take every bucket's shape.
stages = stage(3, 16), stage(16, 32), stage(32, WIDTH)
image_model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, WIDTH))
text_model = nn.EmbeddingBag(WORDS, WIDTH)
optimizer = torch.optim.AdamW([*image_model.parameters(), *text_model.parameters()], 3e-3)
for epoch in range(epochs):
    losses = []
    for images, captions in loader:
        seen, read = map(functional.normalize, (image_model(images), embed_texts(captions)))
        logits, pairs = 10 * seen @ read.T, torch.arange(len(images))
        loss = sum(functional.cross_entropy(side, pairs) for side in (logits, logits.T)) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"epoch {epoch} loss: {sum(losses) / len(losses):.3f}")
