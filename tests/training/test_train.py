import collections
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tonearm
from support.batches import run_python
from support.records import damage_record, image_row, write_records
from support.training import CLASSES, tinted, write_folders, write_labelled
from tonearm import ops
from tonearm._recipes.op import eval_recipe_of
from tonearm._recipes.text import to_ops, to_text
from tonearm._training.trainer import balanced_order


@pytest.mark.parametrize("model", ["softmax", "convnet"])
@pytest.mark.parametrize("optimizer", [None, "sgd", "adam"])
def test_defaults_learn_and_are_printed(tints, out, capsys, model, optimizer):
    result = tonearm.train(tints, model, out, epochs=3, optimizer=optimizer)
    assert result.top1 >= 0.9
    assert result.history[-1].train_loss < result.history[0].train_loss
    printed = capsys.readouterr()
    assert printed.out == ""
    for part in (result.recipe, "the validation split, 30", "cosine", "waiting"):
        assert part in printed.err
    assert re.search(rf"\b{optimizer or 'adamw'}\b", printed.err)


def test_a_run_folder_is_json_and_safetensors(tints, run):
    files = {"run.json", "best.safetensors", "last.safetensors", "checkpoint.safetensors"}
    assert {path.name for path in run.iterdir()} == {*files, "tensorboard"}
    stored = json.loads((run / "run.json").read_text())
    assert (stored["version"], list(stored["outputs"]["names"].values())) == (3, CLASSES)
    assert tonearm.Schema.from_dict(stored["schema"]) == tonearm.Dataset(tints, "train").schema
    assert [epoch["epoch"] for epoch in stored["history"]] == [1, 2, 3]


def test_tensorboard_has_scalars_and_images(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert {"train/loss", "train/lr", "speed/data_wait"} <= set(events.Tags()["scalars"])
    assert len(events.Scalars("validation/top1")) == 3
    before, after = (events.Images(f"augmentation/{tag}") for tag in ("before", "after"))
    assert len({image.encoded_image_string for image in before}) == 1
    assert len({image.encoded_image_string for image in after}) == 3


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("imagenet_train", "imagenet_eval"),
        ("vgg_train", "vgg_eval"),
        ("cifar_train", "cifar_eval"),
        ("cifar_raw_train", "cifar_raw | standardize"),
        (
            "inception_train",
            "decode('fast') | central_crop | resize(299, 'tf1') | clip | value_range(-1, 1)",
        ),
        ("scene | flatten", "scene | flatten"),
        ("flip(1) | brightness(10, 30) | pad_crop", "flip(1) | brightness(20.0, 20.0)"),
    ],
)
def test_the_eval_recipe(recipe, expected):
    assert to_text(eval_recipe_of(to_ops(recipe))) == to_text(to_ops(expected))


def test_a_users_function_needs_an_evaluation_recipe(tints, out):
    recipe = [ops.Apply(lambda image, rng: image / 255)]
    with pytest.raises(tonearm.UsageError, match="eval_recipe"):
        tonearm.train(tints, "softmax", out, recipe=recipe)
    assert tonearm.train(tints, "softmax", out, recipe=recipe, eval_recipe="unit").top1 >= 0.9


def test_validation_falls_back_on_a_labelled_test_split(tmp_path):
    data = tmp_path / "data"
    write_labelled(data / "train.tfrecord", [0, 1] * 8)
    write_labelled(data / "test.tfrecord", [0, 1])
    assert tonearm.train(data, "softmax", tmp_path / "a", epochs=1).validation_split == "test"
    write_labelled(data / "test.tfrecord", [-1, -1])
    result = tonearm.train(data, "softmax", tmp_path / "b", epochs=1)
    assert (result.validation_split, result.top1) == (None, None)
    assert "no validation" in str(result)


def test_folds_of_a_dataset(tints, out):
    data = tonearm.Dataset(tints, "train")
    result = tonearm.train(
        data.subset(range(60)), "softmax", out, validation=data.subset(range(60, 90))
    )
    scored = tonearm.evaluate(data.subset(range(60, 90)), out, weights="last")
    assert result.loss == pytest.approx(scored.loss, rel=1e-4)


def test_one_step_of_sgd_follows_the_formula(tmp_path, out):
    images, labels = np.stack([tinted(n % 3, n, 4) for n in range(8)]), np.arange(8) % 3
    path = write_records(tmp_path / "a", map(image_row, images, labels))
    options = {"optimizer": "sgd", "lr": 0.5, "schedule": "constant", "label_smoothing": 0.3}
    result = tonearm.train(path, "softmax", out, recipe="unit", epochs=1, batch_size=8, **options)
    errors = 1 / 3 - (np.eye(3)[labels] * 0.7 + 0.1)
    weights = safetensors.torch.load_file(out / "last.safetensors")["linear.weight"]
    np.testing.assert_allclose(
        weights, -0.5 * errors.T @ images.reshape(8, -1) / 255 / 8, atol=1e-6
    )
    assert result.history[0].train_loss == pytest.approx(np.log(3))


def test_balanced_epochs_have_every_class_equally_and_reach_every_record():
    labels = np.repeat([0, 1, 5], [80, 9, 1])
    epochs = [balanced_order(labels, 0)(epoch) for epoch in range(3)]
    assert all(collections.Counter(labels[order]) == {0: 30, 1: 30, 5: 30} for order in epochs)
    assert set(np.concatenate(epochs)) == set(range(90))


@pytest.mark.parametrize("freeze", [True, False])
def test_fine_tuning_gets_a_new_head_and_may_freeze_the_rest(tints, tmp_path, out, freeze):
    start = timm.create_model("resnet10t", num_classes=7).state_dict()
    safetensors.torch.save_file(start, weights := tmp_path / "start.safetensors")
    state = torch.get_rng_state()
    tonearm.train(tints, "resnet10t", out, weights=weights, freeze=freeze, size=32, epochs=1)
    assert torch.equal(torch.get_rng_state(), state)
    end = safetensors.torch.load_file(out / "last.safetensors")
    changed = {name for name in start if not torch.equal(start[name], end[name])}
    assert end["fc.weight"].shape[0] == 3
    if freeze:
        assert changed == {"fc.weight", "fc.bias"}
    else:
        assert {"conv1.0.weight", "bn1.running_mean"} <= changed


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([-1] * 9, "has a label"),
        ([0, 1, -1, 1] * 3, "record 2 .*no label"),
        ([0, 1, -4], "-4, is negative"),
    ],
)
def test_unusable_labels_stop_before_training(tmp_path, out, labels, message):
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.train(write_labelled(tmp_path / "a", labels), "softmax", out)
    assert not out.exists()


def test_a_label_beyond_the_classes_names_its_record(tmp_path, out):
    data = tonearm.Dataset(write_labelled(tmp_path / "a", [0, 1, 7]), num_classes=2)
    with pytest.raises(tonearm.RecordError, match=r"record 2 .*7, is outside the 2 classes"):
        tonearm.train(data, "softmax", out)


def test_a_loss_that_is_not_finite_names_its_cause(tints, tmp_path):
    with pytest.raises(tonearm.TonearmError, match=r"not finite at step .*lr="):
        tonearm.train(tints, "convnet", tmp_path / "a", optimizer="sgd", lr=1e30)
    images = np.float32([tinted(n % 2, n) for n in range(8)])
    images[5, 3, 3] = np.nan
    path = write_records(tmp_path / "floats", map(image_row, images, [0, 1] * 4))
    with pytest.raises(tonearm.RecordError, match=r"record 5 .*not all finite"):
        tonearm.train(path, "softmax", tmp_path / "b", dtype="float32", pixel_order="HWC")


def test_bad_records_can_be_skipped(tmp_path, out):
    data = tmp_path / "data"
    for split in ("train", "val"):
        labels = [-1, *(n % 3 for n in range(1, 48))]
        rows = (image_row(tinted(n % 3, n), label) for n, label in enumerate(labels))
        damage_record(write_records(data / f"{split}.tfrecord", rows), 3)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        assert tonearm.train(data, "softmax", out, on_error="skip").top1 >= 0.9


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("resnet188", {}, "Did you mean 'resnet18'"),
        ("resnet18.a1", {}, "resnet18.a1_in1k"),
        ("convnet", {"freeze": True}, "freeze=True"),
        ("convnet", {"pretrained": True}, "no pretrained"),
        ("convnet", {"recipe": "flatten"}, "must not flatten"),
        ("convnet", {"size": 8, "batch_size": 1}, "cannot take"),
        ("convnet", {"eval_recipe": "flatten"}, "cannot take"),
        ("convnet", {"optimizer": "rmsprop"}, "adamw"),
        ("convnet", {"schedule": "cosine", "decay_rate": 0.5}, "staircase"),
        ("convnet", {"device": "abacus"}, "device"),
    ],
)
def test_a_wrong_call_leaves_no_folder(tints, out, model, options, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.train(tints, model, out, **options)
    assert not out.exists()


def test_an_earlier_run_or_other_files_are_never_replaced(tints, run, out):
    with pytest.raises(tonearm.UsageError, match="resume="):
        tonearm.train(tints, "convnet", shutil.copytree(run, out))
    with pytest.raises(tonearm.UsageError, match="other files"):
        tonearm.train(tints, "convnet", tints, resume=True)


def test_without_pytorch_one_line_says_what_to_install(tints, out):
    code = "import sys; sys.modules['torch'] = None; from tonearm._cli import main; main()"
    result = run_python(code, "train", tints, "--model", "softmax", "--out", out)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert 'pip install "tonearm[train]"' in result.stderr


def test_validation_data_with_fewer_classes_is_matched_by_name(tints, tmp_path, out):
    odd = write_folders(tmp_path / "odd", [(tinted(0, 0), "pink")])
    with pytest.raises(tonearm.TonearmError, match=r"does not fit the training data.*pink"):
        tonearm.train(tints, "softmax", out, validation=odd)
    write_folders(tmp_path / "two", [(tinted(n, n), CLASSES[n]) for n in (1, 2)])
    assert tonearm.train(tints, "softmax", out, validation=tmp_path / "two").top1 == 1


@pytest.mark.parametrize("ending", ["mixup | cutmix", "random_erasing | cast('bfloat16')"])
def test_todays_augmentations_train_and_validation_leaves_them_out(tints, tmp_path, ending):
    recipe = f"vertical_flip | rotate(10) | normalize | {ending}"
    result = tonearm.train(
        tints, "softmax", tmp_path / "run", recipe=recipe, cache="memory", cache_bytes="50 kB"
    )
    assert (result.eval_recipe, result.top1) == ("normalize", 1)


@pytest.mark.parametrize("source", ["records", "folders"])
def test_labels_that_are_codes_get_one_output_each(tmp_path, out, source):
    codes = [65, 218, 7_769_352]
    pairs = [(tinted(n % 3, n), codes[n % 3]) for n in range(48)]
    records = write_records(tmp_path / "a", (image_row(*pair) for pair in pairs))
    folders = write_folders(tmp_path / "b", [(image, str(code)) for image, code in pairs])
    tonearm.train(locals()[source], "softmax", out, recipe="normalize | mixup")
    assert tonearm.load_model(out).classes == list(map(str, codes))
    assert [tonearm.evaluate(data, out).top1 for data in (records, folders)] == [1, 1]
