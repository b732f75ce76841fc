"""Fine-tuning a TF-Slim checkpoint on Slim's shards, with Slim's usual schedule.

usage: fine_tune_slim.py RECORDS WORK_FOLDER inception_resnet_v2.ckpt
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import tonearm

records, work = map(Path, sys.argv[1:3])
checkpoint = sys.argv[3]

# The checkpoint brings its own preprocessing, and gets a new head for the records' classes.
result = tonearm.train(
    records,
    checkpoint,
    work / "run",
    optimizer="adam",
    lr=0.0002,
    schedule="staircase",
    decay_rate=0.7,
    decay_epochs=2,
    epochs=4,
)
print(f"top-1 accuracy: {result.top1:.3f}")

# "display" is the whole image in bytes, as it was before the crop and the scaling.
data = tonearm.Dataset(records, "validation")
loader = tonearm.Loader(data, 6, result.eval_recipe, fields=("display", "index"))
images, indices = next(iter(loader))
Image.fromarray(np.hstack(images)).save(work / "images.png")
print(tonearm.predict(data.subset(indices), work / "run", top=1))
