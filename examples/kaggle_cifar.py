"""Kaggle's CIFAR-10: a CSV and PNGs to raw records, trained on plain and on distorted inputs.

usage: kaggle_cifar.py TRAIN_FOLDER trainLabels.csv WORK_FOLDER
"""

import sys
from pathlib import Path

import tonearm

images, labels, work = map(Path, sys.argv[1:])
records = work / "records"

print(tonearm.pack(images, records, labels=labels, layout="raw", val_fraction=0.2))
for name, recipe in {"plain": "cifar_raw", "distorted": "cifar_raw_train"}.items():
    # The distorted inputs are standardised, so their validation images are too.
    result = tonearm.train(records, "convnet", work / name, recipe=recipe, epochs=5)
    print(f"{name} inputs, validated with {result.eval_recipe}: top-1 accuracy: {result.top1:.3f}")
