"""Scene classification: raw records, one linear layer, SGD and top-3, saved and then reloaded.

usage: scene_classification.py IMAGES LABELS.json WORK_FOLDER
"""

import sys
from pathlib import Path

import tonearm

images, labels, work = map(Path, sys.argv[1:])
records, run = work / "records", work / "run"

print(tonearm.pack(images, records, labels=labels, layout="scene", max_side=256, val_fraction=0.2))
tonearm.train(records, "softmax", run, recipe="scene | flatten", optimizer="sgd", epochs=2)

# The run's folder holds the weights and the recipe, so nothing else is needed to reload it.
result = tonearm.evaluate(records, run, weights="last")
print(f"top-3 accuracy: {result.metrics['top3']:.3f}")
