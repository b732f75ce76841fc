"""torchvision's Faster R-CNN, trained on mosaics, with mAP by pycocotools in stored coordinates.

usage: raccoon_detection.py IMAGES LABELS BACKBONE SIDE EPOCHS MOSAIC

For example: raccoon_detection.py raccoon/images raccoon/annotations resnet18.a1_in1k 160 30 1

MOSAIC is the probability of a mosaic. Three images in ten are held out.
"""

import sys

import timm
import timm.utils
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, box_convert

import tonearm

folder, labels, name = sys.argv[1:4]
side, epochs, mosaic = int(sys.argv[4]), int(sys.argv[5]), float(sys.argv[6])
data = tonearm.Dataset(folder, labels=labels)
is_held_out = torch.arange(len(data)).numpy() % 10 >= 7
train, held_out = data.subset(~is_held_out), data.subset(is_held_out)
# VOC's classes are numbered from 1, which leaves 0 for the background.
num_classes = len(data.targets["objects"].classes)


class Backbone(nn.Module):
    """One feature map at stride 16, into which the one at stride 32 is merged."""

    out_channels = 64

    def __init__(self):
        super().__init__()
        pretrained = timm.is_model_pretrained(name)
        self.body = timm.create_model(name, pretrained, features_only=True, out_indices=(3, 4))
        if pretrained:
            # A few dozen images are too few to improve on its weights or statistics.
            timm.utils.freeze(self.body)
        self.neck = FeaturePyramidNetwork(self.body.feature_info.channels(), self.out_channels)

    def forward(self, images):
        fine, coarse = self.body(images)
        return self.neck({"fine": fine, "coarse": coarse})["fine"]


def coco_objects(index, objects):
    boxes = box_convert(torch.as_tensor(objects["boxes"]), "xyxy", "xywh").tolist()
    return [
        {"image_id": index, "category_id": label, "bbox": box, "area": box[2] * box[3]}
        for box, label in zip(boxes, objects["labels"].tolist(), strict=True)
    ]


def coco_set(objects):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(held_out))],
        "categories": [{"id": label} for label in range(1, num_classes)],
        "annotations": [{"id": n, "iscrowd": 0, **entry} for n, entry in enumerate(objects, 1)],
    }
    coco.createIndex()
    return coco


@torch.no_grad()
def evaluate(title):
    model.eval()
    recipe, fields = f"yolo_eval({side}) | unit", ("image", "transform")
    loader = tonearm.Loader(held_out, 1, recipe, fields=fields, framework="torch")
    stored, predicted = [], []
    for index, (images, transforms) in enumerate(loader):
        (found,) = model(list(images))
        # The inverse of the transform takes each corner back to the stored image.
        back = transforms[0].inverse().float()
        found["boxes"] = (found["boxes"].view(-1, 2) @ back[:2, :2].T + back[:2, 2]).view(-1, 4)
        for entry, score in zip(coco_objects(index, found), found["scores"].tolist(), strict=True):
            predicted.append({**entry, "score": score})
        stored += coco_objects(index, held_out.sample(index)["objects"])
    scores = COCOeval(coco_set(stored), coco_set(predicted), "bbox")
    scores.evaluate()
    scores.accumulate()
    scores.summarize()
    print(f"{title} mAP: {scores.stats[0]:.3f}\n{title} AP50: {scores.stats[1]:.3f}")


# One feature map, small heads and few proposals keep it quick on a CPU.
torch.manual_seed(0)
model = FasterRCNN(
    Backbone(),
    min_size=side,
    max_size=side,
    rpn_anchor_generator=rpn.AnchorGenerator(
        [(side // 4, side // 2, 3 * side // 4)], [(0.5, 1, 2)]
    ),
    rpn_post_nms_top_n_train=64,
    rpn_post_nms_top_n_test=32,
    box_roi_pool=MultiScaleRoIAlign(["0"], 5, 2),
    box_head=faster_rcnn.TwoMLPHead(Backbone.out_channels * 5 * 5, 256),
    box_predictor=faster_rcnn.FastRCNNPredictor(256, num_classes),
    box_batch_size_per_image=32,
)
evaluate("untrained")

recipe, fields = f"yolo_train({side}, mosaic={mosaic}) | unit", ("image", "objects")
loader = tonearm.Loader(train, 4, recipe, fields=fields, shuffle=True, framework="torch")
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(loader))
model.train()
for epoch in range(epochs):
    # The last epochs show whole images, as evaluation will.
    if epoch == epochs * 4 // 5:
        loader = loader.replace(recipe=f"yolo_train({side}, mosaic=0) | unit")
    total = 0
    for images, objects in loader:
        loss = sum(model(list(images), objects).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        total += loss.item()
    print(f"epoch {epoch} loss: {total / len(loader):.3f}")
evaluate("trained")
