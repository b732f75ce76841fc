"""Train with PyTorch Lightning, on one process or several, and resume in mid-epoch.

python examples/lightning_training.py DATA RUN [PROCESSES]
"""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import tonearm


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, classes))

    def training_step(self, batch: tuple[torch.Tensor, ...], number: int) -> torch.Tensor:
        images, labels = batch[:2]
        return torch.nn.functional.cross_entropy(self.net(images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3)


def main(source: str, run: str, processes: str = "1") -> None:
    data = tonearm.Dataset(source, split="train")
    # It finds its rank once Lightning has made the process group.
    loader = tonearm.Loader(data, 16, "imagenet_train(32)", shuffle=True, framework="torch")
    # Lightning puts the loader's state in each checkpoint, and gives it back on resuming.
    saving = ModelCheckpoint(run, every_n_train_steps=50, save_last=True)
    trainer = lightning.Trainer(
        max_epochs=3, devices=int(processes), callbacks=[saving], logger=False
    )
    last = Path(run, "last.ckpt")
    trainer.fit(Classifier(data.num_classes), loader, ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
