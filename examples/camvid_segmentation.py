"""A small segmenter on a timm backbone, with mean IoU over the stored masks' own pixels.

usage: camvid_segmentation.py RECORDS BACKBONE SIZE EPOCHS

For example: camvid_segmentation.py records/ mobilenetv3_small_100.lamb_in1k 320 60
"""

import sys

import timm
import torch
from torch import nn

import tonearm

# CamVid's classes are 0 to 10, and 11 marks pixels with no class. Padding gets that id too.
NUM_CLASSES = VOID = 11

records, name, size, epochs = *sys.argv[1:3], *map(int, sys.argv[3:])
targets = {"mask": tonearm.targets.Mask("image/segmentation/class/encoded", ignore=VOID)}
train, held_out = (tonearm.Dataset(records, split, targets=targets) for split in ("train", "val"))


class Segmenter(nn.Module):
    """Adds up the backbone's feature maps at strides 4, 8 and 16, and classifies each place."""

    def __init__(self):
        super().__init__()
        pretrained = timm.is_model_pretrained(name)
        self.body = timm.create_model(name, pretrained, features_only=True, out_indices=(1, 2, 3))
        self.necks = nn.ModuleList(nn.Conv2d(n, 32, 1) for n in self.body.feature_info.channels())
        self.head = nn.Sequential(
            *(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            nn.Conv2d(32, NUM_CLASSES, 1),
        )

    def forward(self, images):
        maps = [neck(each) for neck, each in zip(self.necks, self.body(images), strict=True)]
        merged = sum(resized(each, like=maps[0]) for each in maps)
        return resized(self.head(merged), like=images)


def resized(maps, like):
    return nn.functional.interpolate(maps, like.shape[2:], mode="bilinear")


def stored_view(scores, transform, height, width):
    """The scores at the centre of each stored pixel, which the transform finds in the output."""
    x, y = torch.meshgrid(torch.arange(width) + 0.5, torch.arange(height) + 0.5, indexing="xy")
    places = torch.stack([x, y], -1) @ transform[:2, :2].T + transform[:2, 2]
    grid = places[None] / size * 2 - 1
    return nn.functional.grid_sample(scores, grid, padding_mode="border", align_corners=False)[0]


@torch.no_grad()
def evaluate(title):
    model.eval()
    recipe, fields = f"segmentation_eval({size})", ("image", "transform")
    loader = tonearm.Loader(held_out, 1, recipe, fields=fields, framework="torch")
    confusion = torch.zeros(NUM_CLASSES, NUM_CLASSES)
    for index, (images, transforms) in enumerate(loader):
        mask = torch.tensor(held_out.sample(index)["mask"]).long()
        predicted = stored_view(model(images), transforms[0].float(), *mask.shape).argmax(0)
        pairs = (mask * NUM_CLASSES + predicted)[mask != VOID]
        confusion += pairs.bincount(minlength=NUM_CLASSES**2).view_as(confusion)
    iou = confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())
    print(f"{title} IoU by class:", *(f"{value:.2f}" for value in iou))
    print(f"{title} mean IoU: {iou[confusion.sum(1) > 0].mean():.3f}")


torch.manual_seed(0)
model = Segmenter()
evaluate("untrained")

recipe, fields = f"segmentation_train({size})", ("image", "mask")
loader = tonearm.Loader(train, 3, recipe, fields=fields, shuffle=True, framework="torch")
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(loader))
model.train()
for _ in range(epochs):
    for images, masks in loader:
        loss = nn.functional.cross_entropy(model(images), masks.long(), ignore_index=VOID)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
evaluate("trained")
