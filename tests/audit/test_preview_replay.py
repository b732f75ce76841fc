"""`preview --index --epoch --seed` shows the very pixels that a loader gave."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import tonearm
from support.records import damage_record, small_rows, write_records
from tonearm._cli import app


def preview(*arguments):
    result = CliRunner().invoke(app, ["preview", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.mark.parametrize(("side", "enlarged"), [(160, 1), (32, 5)])
def test_a_sample_is_drawn_as_the_loader_made_it(photos, photo_folder, tmp_path, side, enlarged):
    recipe = f"random_resized_crop({side}) | flip | rand_augment"
    fold = photos.subset(range(30, 40))
    loader = tonearm.Loader(fold, 10, recipe, shuffle=True, seed=-7, fields=("image", "index"))
    loader.set_epoch(3)
    ((images, indices),) = loader

    out, first, second = tmp_path / "sheet.png", *indices[[4, 1]].tolist()
    flags = ["--recipe", f"{recipe} | normalize", "--epoch", 3, "--seed", -7, "--out", out]
    result = preview(photo_folder, "--index", first, "--index", second, *flags, "--json")
    assert result["records"] == [first, second]
    sheet = np.asarray(Image.open(out))
    for tile, image in ((1, images[4]), (3, images[1])):
        drawn = sheet[10:170, 10 + 170 * tile :][:, :160]
        np.testing.assert_array_equal(drawn, image.repeat(enlarged, 0).repeat(enlarged, 1))


def test_what_cannot_be_replayed_is_explained(tmp_path):
    damage_record(path := write_records(tmp_path / "a", small_rows(9)), 4)
    out = ["--out", tmp_path / "sheet.png"]
    with pytest.raises(tonearm.UsageError, match="has 9 records"):
        preview(path, "--index", 9, *out)
    with pytest.raises(tonearm.UsageError, match="Give the --recipe"):
        preview(path, "--index", 1, "--epoch", 2, *out)
    with pytest.raises(tonearm.RecordError, match="record 4"):
        preview(path, "--index", 4, *out)
    notes = preview(path, "--index", 1, "--recipe", "resize(8) | mixup", *out, "--json")["notes"]
    assert "mixup and cutmix are left out" in notes[0]
