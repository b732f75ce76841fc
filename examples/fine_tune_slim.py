"""Two-class fine-tuning from TF-Slim shards, with Slim's preprocessing and its usual schedule.

usage: fine_tune_slim.py RECORDS WORK_FOLDER [TIMM_MODEL SIZE]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import tonearm

records, work = map(Path, sys.argv[1:3])
model, size = sys.argv[3:] or ("inception_resnet_v2.tf_in1k", 299)

result = tonearm.train(
    records,
    model,
    work / "run",
    recipe=f"inception_train({size})",
    optimizer="adam",
    lr=0.0002,
    schedule="staircase",
    decay_rate=0.7,
    decay_epochs=2,
    epochs=4,
)
print(f"top-1 accuracy: {result.top1:.3f}")

# "display" is the whole picture in bytes, as it was before the crop and the scaling.
data = tonearm.Dataset(records, "validation")
loader = tonearm.Loader(data, 6, result.eval_recipe, fields=("display", "index"))
pictures, indices = next(iter(loader))
Image.fromarray(np.hstack(pictures)).save(work / "pictures.png")
print(tonearm.predict(data.subset(indices), work / "run", top=1))
