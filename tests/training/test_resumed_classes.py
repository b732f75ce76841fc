"""A resumed run keeps the class numbers that it began with."""

import pytest

import tonearm
from support.images import encode, textured
from support.records import write_records


def test_a_names_file_does_not_renumber_a_resumed_run(tmp_path):
    data, names = tmp_path / "data", ["zebra", "ant"]
    images = [encode(textured(8, 8, seed=n), "PNG") for n in range(2)]
    rows = ({"image": images[n % 2], "label": names[n % 2]} for n in range(32))
    write_records(data / "train.tfrecord", rows)
    settings = {"model": "softmax", "batch_size": 8, "recipe": "unit"}
    tonearm.train(data, out=tmp_path / "run", epochs=3, **settings)
    (data / "labels.txt").write_text("0:zebra\n1:ant")
    with pytest.raises(tonearm.UsageError, match="another order"):
        tonearm.train(
            tonearm.Dataset(data), out=tmp_path / "run", epochs=4, resume=True, **settings
        )
    history = tonearm.train(data, out=tmp_path / "run", epochs=4, resume=True, **settings).history
    assert history[-1].train_loss <= history[-2].train_loss
