"""ImageNet validation of a TF-Slim checkpoint, from records whose labels count from 1.

usage: imagenet_validation.py RECORDS inception_v3.ckpt
"""

import sys

import tonearm

records, checkpoint = sys.argv[1:]

# The labels are matched to the 1,000 or 1,001 outputs by synset, or else by their range.
result = tonearm.evaluate(records, checkpoint)
print(result.label_matching)
top5 = result.metrics["top5"]
print(f"{result.count:,} photos; top-5: {top5:.3f}, top-1 accuracy: {result.top1:.3f}")
