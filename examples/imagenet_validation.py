"""ImageNet validation of a pretrained net, from records whose labels count from 1.

usage: imagenet_validation.py RECORDS [TIMM_MODEL [WEIGHTS.safetensors]]
"""

import sys

import tonearm

records = sys.argv[1]
model = sys.argv[2] if len(sys.argv) > 2 else "resnet50.a1_in1k"
weights = sys.argv[3] if len(sys.argv) > 3 else None

# The labels are matched to the model's 1,000 outputs by synset, or else by their range.
result = tonearm.evaluate(records, model, weights=weights)
print(result.label_matching)
print(f"{result.count:,} photos; top-5: {result.top5:.3f}, top-1 accuracy: {result.top1:.3f}")
