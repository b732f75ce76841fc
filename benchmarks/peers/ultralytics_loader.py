"""Ultralytics' own training loader, with its defaults. RECORDS is a YOLO folder's images."""

import os
import sys
import tempfile

# No telemetry, update checks or installs, and none of the user's own settings.
settings = tempfile.TemporaryDirectory()
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
os.environ["YOLO_CONFIG_DIR"] = settings.name
# It adds Albumentations' transforms if that happens to be installed.
sys.modules["albumentations"] = None

import torch  # noqa: E402
from harness import CPUS, report_rate, requested_job  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.data import build_yolo_dataset  # noqa: E402


def dataset_of(images, batch_size=16, mode="train", **overrides):
    data = {"names": {n: str(n) for n in range(80)}, "nc": 80, "channels": 3}
    return build_yolo_dataset(get_cfg(overrides=overrides), images, batch_size, data, mode)


if __name__ == "__main__":
    job = requested_job()
    dataset = dataset_of(job.records, job.batch_size)
    loader = torch.utils.data.DataLoader(
        dataset,
        job.batch_size,
        sampler=torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**7),
        num_workers=CPUS,
        collate_fn=dataset.collate_fn,
    )
    report_rate((batch["img"] for batch in loader), job.seconds)
