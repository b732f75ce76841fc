"""The loader under PyTorch Lightning, whose checkpoints carry its state."""

import json
import runpy
from pathlib import Path

import pytest

import tonearm
from support.batches import indices_of
from support.ranks import torchrun
from support.training import pack_tinted

pytest.importorskip("lightning")
EXAMPLES = Path(__file__).parents[2] / "examples"

SCRIPT = """
import json, os, sys
import lightning, torch, tonearm
sys.path.insert(0, sys.argv[1])
from lightning_training import Classifier

def fit(source, folder, steps, checkpoint=None):
    seen = []

    class Noting(Classifier):
        def training_step(self, batch, number):
            seen.append(batch[2].tolist())
            return super().training_step(batch, number)

    fields = ("image", "label", "index")
    loader = tonearm.Loader(
        tonearm.Dataset(source), 4, "imagenet_train(32)", shuffle=True, fields=fields,
        framework="torch",
    )
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    trainer = lightning.Trainer(
        max_epochs=3, max_steps=steps, accelerator="cpu", logger=False, callbacks=[saving],
        devices=int(os.environ.get("WORLD_SIZE", 1)), enable_progress_bar=False,
    )
    trainer.fit(Noting(5), loader, ckpt_path=checkpoint)
    return seen

if __name__ == "__main__":
    seen = fit(sys.argv[2], sys.argv[3], 8)
    with open(f"{sys.argv[3]}/{os.environ['RANK']}.json", "w") as file:
        json.dump(seen, file)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    return tmp_path / "fit.py"


@pytest.fixture
def fit(script, monkeypatch):
    monkeypatch.setattr("sys.argv", ["fit", str(EXAMPLES)])
    monkeypatch.syspath_prepend(EXAMPLES)
    return runpy.run_path(script)["fit"]


def three_epochs(photos):
    loader = tonearm.Loader(photos, 4, shuffle=True, fields=("index",))
    return [index for _ in range(3) for index in indices_of(loader)]


def flat(batches):
    return [index for batch in batches for index in batch]


def test_a_checkpoint_resumes_at_the_next_batch(fit, photos, photo_folder, tmp_path):
    whole = fit(photo_folder, tmp_path / "whole", -1)
    assert flat(whole) == three_epochs(photos)
    for step in (5, 12, 17):
        resumed = fit(photo_folder, tmp_path / f"{step}", -1, tmp_path / f"whole/step={step}.ckpt")
        assert resumed == whole[step:]


def test_ranks_share_each_epoch_and_one_process_can_go_on(
    script, fit, photos, photo_folder, tmp_path
):
    torchrun(2, script, EXAMPLES, photo_folder, tmp_path, imported="lightning")
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    seen = flat(first + second for first, second in zip(*ranks, strict=True))
    expected = three_epochs(photos)
    assert seen == expected[: 45 + 16]
    rest = flat(fit(photo_folder, tmp_path / "rest", -1, tmp_path / "step=8.ckpt"))
    assert seen + rest == expected


def test_the_example_runs(tmp_path):
    data = pack_tinted(tmp_path / "set", count=400)
    runpy.run_path(EXAMPLES / "lightning_training.py")["main"](data, tmp_path / "run")
    assert (tmp_path / "run/last.ckpt").exists()
