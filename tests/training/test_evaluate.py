import csv
import re

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import tonearm
from support.batches import images_of, run_python
from support.images import encode, textured
from support.records import damage_record, dataset_of, image_row, write_records
from support.training import CLASSES, onnx_classifier, tinted, write_folders, write_labelled
from tonearm._training.models.scorer import imagenet_classes
from tonearm._training.models.timm_models import timm_recipe

pytest.importorskip("onnxruntime")

RECIPE = "resize(4) | value_range(-1, 1)"
SYNSETS, NAMES = imagenet_classes(1000)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("shape", [("N", 4, 4, 3), ("N", 3, 4, 4), (1, 4, 4, 3), (6, 3, 4, 4)])
def test_metrics_are_those_of_each_record_scored_once(photos, tmp_path, shape, softmax):
    weights = np.random.default_rng(0).normal(size=(48, 9))
    model = onnx_classifier(tmp_path / "m.onnx", weights, shape, softmax)
    result = tonearm.evaluate(
        photos, model, recipe=RECIPE, batch_size=8, predictions=tmp_path / "p.csv"
    )

    inputs = np.array(images_of(photos, RECIPE, channels_last=shape[3] == 3)).reshape(45, 48)
    logits, labels = torch.tensor(inputs @ weights), torch.tensor(photos.labels)
    tops = [(logits.topk(k).indices == labels[:, None]).sum().item() / 45 for k in (1, 3, 5)]
    assert [result.count, *(result.metrics[f"top{k}"] for k in (1, 3, 5))] == [45, *tops]
    assert result.loss == pytest.approx(
        torch.nn.functional.cross_entropy(logits, labels).item(), rel=1e-4
    )
    hits = logits.argmax(1) == labels
    expected = [(n, 9, hits[labels == n].sum().item() / 9) for n in range(5)]
    assert [(entry.label, entry.count, entry.top1) for entry in result.per_class] == expected

    header, *rows = read_csv(tmp_path / "p.csv")
    assert header == ["index", "filename", "label", "prediction", "confidence"]
    best = logits.argmax(1).tolist()
    assert [row[:4] for row in rows] == [
        [f"{i}", f"photo{i}.jpg", f"{i % 5}", f"{best[i]}"] for i in range(45)
    ]
    np.testing.assert_allclose(
        [float(row[4]) for row in rows], logits.softmax(1).amax(1), rtol=1e-4
    )


def test_the_default_split_the_limit_and_skipping(tints, run, tmp_path):
    result = tonearm.evaluate(tints, run)
    assert (result.split, result.count) == ("validation", 30)
    assert tonearm.evaluate(tints, run, split="train", limit=7).count == 7
    damage_record(path := write_labelled(tmp_path / "a", [0, 1, 2, 0]), 1)
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        result = tonearm.evaluate(path, run, on_error="skip")
    assert (result.count, result.skipped) == (3, [1])


def matched(folder, outputs, labels, offset=None, **columns):
    """The model's numbering of each record's label, and the words that explain it."""
    model = onnx_classifier(folder / "m.onnx", np.zeros((48, outputs)))
    data = write_labelled(folder / "a", labels, **columns)
    result = tonearm.evaluate(
        data, model, recipe=RECIPE, label_offset=offset, predictions=folder / "p.csv"
    )
    return [int(row[2]) for row in read_csv(folder / "p.csv")[1:]], result.label_matching


@pytest.mark.parametrize(
    ("outputs", "labels", "offset", "expected", "words"),
    [
        (1000, [1, 1000], None, [0, 999], "less 1"),
        (1000, [0, 500], None, [0, 500], "as they are"),
        (1001, [1, 1000], None, [1, 1000], "as they are"),
        (1001, [0, 999], None, [1, 1000], "plus 1"),
        (10, [1, 10], None, [0, 9], "less 1"),
        (1000, [5, 9], 1, [4, 8], "as given"),
        (1001, [0, 9], -1, [1, 10], "as given"),
    ],
)
def test_labels_are_matched_by_their_range(tmp_path, outputs, labels, offset, expected, words):
    actual, description = matched(tmp_path, outputs, labels, offset)
    assert actual == expected
    assert words in description


@pytest.mark.parametrize(
    ("outputs", "labels", "offset"),
    [(1000, [5, 9], None), (1001, [5, 9], None), (10, [0, 10], None), (10, [1, 5], 2)],
)
def test_an_offset_that_cannot_be_known_or_cannot_fit_is_asked_for(
    tmp_path, outputs, labels, offset
):
    with pytest.raises(tonearm.UsageError, match="label_offset="):
        matched(tmp_path, outputs, labels, offset)


@pytest.mark.parametrize("outputs", [1000, 1001])
@pytest.mark.parametrize(
    "columns",
    [
        {"image__class__synset": [SYNSETS[n] for n in (310, 309, 0)]},
        {"image__class__text": [NAMES[n] for n in (310, 309, 0)]},
        {"image__class__text": ["Ant", "bee", "Tinca_tinca"]},
    ],
    ids=["synset", "full name", "one name"],
)
def test_a_few_of_imagenets_classes_are_matched_by_name(tmp_path, outputs, columns):
    actual, description = matched(tmp_path, outputs, [0, 1, 2], **columns)
    assert actual == [n + outputs - 1000 for n in (310, 309, 0)]
    assert "3 classes matched by" in description


def test_a_name_that_imagenet_uses_twice_follows_the_others(tmp_path):
    names = [NAMES[0], NAMES[1], "crane"]
    assert matched(tmp_path, 1000, [1, 2, 518], image__class__text=names)[0] == [0, 1, 517]


def test_a_run_matches_a_set_with_fewer_classes_by_name(run, tmp_path):
    two = write_folders(tmp_path / "two", [(tinted(n, n), CLASSES[n].title()) for n in (1, 2)])
    result = tonearm.evaluate(two, run)
    assert (result.top1, [entry.label for entry in result.per_class]) == (1, [1, 2])
    odd = write_folders(tmp_path / "odd", [(tinted(0, 0), "blue"), (tinted(1, 1), "pink")])
    with pytest.raises(tonearm.UsageError, match=r"pink.*label_offset=0"):
        tonearm.evaluate(odd, run)
    assert tonearm.evaluate(odd, run, label_offset=0).top1 == 1


def test_a_name_in_digits_is_not_the_number_of_an_output(tmp_path, out):
    names = ["2", "0", "1"]
    data = tonearm.Dataset(
        write_records(tmp_path / "a", (image_row(tinted(n % 3, n), n % 3) for n in range(48))),
        classes=names,
    )
    tonearm.train(data, "softmax", out)
    folders = write_folders(tmp_path / "b", [(tinted(n, n), names[n]) for n in range(3)])
    result = tonearm.evaluate(folders, out)
    assert (result.top1, [entry.name for entry in result.per_class]) == (1, names)


def test_a_model_with_no_names_takes_the_datas(tints, tmp_path):
    model = onnx_classifier(tmp_path / "m.onnx", np.ones((48, 3)))
    result = tonearm.evaluate(tints, model, recipe=RECIPE)
    assert [entry.name for entry in result.per_class] == CLASSES


def test_a_run_remembers_its_label_offset(tmp_path, out):
    rows = [
        {"image/encoded": encode(tinted(n % 3, n), "PNG"), "label": n % 3 + 1} for n in range(48)
    ]
    tonearm.train(data := write_records(tmp_path / "a", rows), "softmax", out, label_offset=1)
    assert tonearm.evaluate(data, out).top1 == 1
    assert tonearm.train(data, "softmax", out, epochs=6, resume=True).history[-1].train_top1 == 1


def test_an_offset_that_scores_far_better_than_the_assumed_one_is_offered(tmp_path):
    # Output n + 1 is for label n, as if there were a background class.
    weights = np.tile(np.eye(4)[:0:-1], (16, 1))
    model = onnx_classifier(tmp_path / "m.onnx", weights)
    data = write_records(tmp_path / "a", (image_row(tinted(n % 3, n), n % 3) for n in range(30)))
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.evaluate(data, model, recipe=RECIPE)
    offered = (tonearm.evaluate(data, model, recipe=RECIPE, **s) for s in caught.value.suggestions)
    assert [result.top1 for result in offered] == [1, 0]


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "resnet18.tv_in1k", "vit_base_patch16_384", "inception_v3"]
)
def test_preprocessing_is_timms_own(tmp_path, name):
    config = timm.get_pretrained_cfg(name).to_dict()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    image = textured(333, 500)
    (ours,) = images_of(dataset_of(tmp_path, [image]), timm_recipe(config))
    levels = (
        np.abs(ours - transform(Image.fromarray(image)).permute(1, 2, 0).numpy())
        * config["std"]
        * 255
    )
    assert levels.max() <= 2.01
    assert levels.mean() < 0.05


def test_a_timm_model_with_local_weights(photos, tmp_path):
    model = timm.create_model("resnet10t", num_classes=5).eval()
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "w.safetensors")
    result = tonearm.evaluate(photos, "resnet10t", weights=weights, recipe="imagenet_eval(32, 32)")
    ((images, labels),) = tonearm.Loader(photos, 45, result.recipe, framework="torch")
    assert result.loss == pytest.approx(
        torch.nn.functional.cross_entropy(model(images), labels).item(), rel=1e-4
    )
    with pytest.raises(tonearm.TonearmError, match="does not fit"):
        tonearm.evaluate(photos, "resnet18", weights=weights)
    torch.save(model.state_dict(), pickled := tmp_path / "w.pt")
    with pytest.raises(tonearm.TonearmError, match="pickles"):
        tonearm.evaluate(photos, "resnet10t", weights=pickled)


@pytest.mark.parametrize(
    ("recipe", "message"), [(None, "recipe="), ("resize(5)", "4x4, but the recipe gives 5x5")]
)
def test_an_onnx_file_needs_a_recipe_that_fits(photos, tmp_path, recipe, message):
    with pytest.raises(tonearm.UsageError, match=message):
        tonearm.evaluate(
            photos, onnx_classifier(tmp_path / "m.onnx", np.ones((48, 5))), recipe=recipe
        )


def test_onnx_needs_no_pytorch(photo_folder, tmp_path):
    model = onnx_classifier(tmp_path / "m.onnx", np.ones((48, 1000)))
    code = "import sys; sys.modules['torch'] = None; from tonearm._cli import main; main()"
    flags = ["--model", model, "--recipe", RECIPE, "--json", "--report", tmp_path / "r.html"]
    assert '"count": 45' in run_python(code, "eval", photo_folder, *flags).stdout


@pytest.mark.parametrize("classes", [3, 60])
def test_the_report_is_one_page_in_which_names_stay_text(tmp_path, out, classes):
    names = [f"<script>{n}</script>" for n in range(classes)]
    rows = (image_row(textured(8, 8, seed=n), n % classes) for n in range(180))
    data = tonearm.Dataset(write_records(tmp_path / "a", rows), classes=names)
    tonearm.train(data.subset(range(108)), "softmax", out, epochs=2)
    result = tonearm.evaluate(data.subset(range(108, 180)), out, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;1&lt;/script&gt;" in page
    assert f"{result.top1:.1%}" in page
    sources = re.findall(r'(?:src|href)="(.{15})', page)
    assert sources == ["data:image/png;"] * (2 if classes == 3 else 3) + ["data:image/jpeg"] * 24


def test_names_that_imagenet_lacks_are_not_taken_for_its_first_classes(tmp_path):
    with pytest.raises(tonearm.UsageError, match=r"none of those names.*label_offset=0"):
        matched(tmp_path, 1000, [0, 1], image__class__text=CLASSES)
    assert matched(tmp_path, 1000, [0, 1], 0, image__class__text=CLASSES)[0] == [0, 1]
