"""`load_model` and `export`, for every task."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from typer.testing import CliRunner

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.tasks import TAGS
from support.training import CLASSES, onnx_classifier
from tonearm._cli import app
from tonearm._training.models.own_models import Softmax

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = [textured(20 + n, 30, seed=n) for n in range(5)]


@pytest.fixture(scope="module", params=["classification", "multilabel", "regression"])
def trained(request, task_runs, tmp_path_factory):
    """A task's name, its records, its run, and that run as an ONNX file."""
    data, folder = task_runs[request.param]
    path = tmp_path_factory.mktemp("exported") / "m.onnx"
    tonearm.export(folder, path)
    return request.param, data, folder, path


@pytest.fixture(scope="module")
def tiny_timm(tmp_path_factory):
    """A model that is trained at 160 pixels and tested at 224, its weights, and timm's own copy."""
    pytest.importorskip("timm", minversion="1.0.10", reason="older releases lack this model")
    name, weights = "test_resnet.r160_in1k", tmp_path_factory.mktemp("timm") / "w.safetensors"
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=5).eval()
    safetensors.torch.save_file(network.state_dict(), weights)
    return name, weights, network


def test_predict_is_the_module_on_the_recipes_pixels(trained):
    task, _, folder, _ = trained
    model = tonearm.load_model(folder)
    names = {"classification": CLASSES, "multilabel": TAGS, "regression": ["price", "depth"]}
    assert (model.task, model.classes, model.module.training) == (task, names[task], False)
    prepare = tonearm.transform(model.recipe, framework="torch", channels_last=False)
    with torch.no_grad():
        outputs = model.module(torch.stack([prepare(image) for image in IMAGES]))
    expected = {"classification": outputs.softmax(1), "multilabel": outputs.sigmoid()}
    actual = model.predict(IMAGES, batch_size=2)
    np.testing.assert_allclose(actual, expected.get(task, outputs), rtol=1e-3, atol=1e-6)


def test_an_exported_file_scores_as_its_run_with_no_flags(trained):
    _, data, folder, path = trained
    ours, theirs = (tonearm.evaluate(data, model, batch_size=7) for model in (path, folder))
    assert (ours.task, ours.recipe) == (theirs.task, theirs.recipe)
    assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-3)
    exported, model = tonearm.load_model(path), tonearm.load_model(folder)
    assert (exported.module, exported.classes) == (None, model.classes)
    np.testing.assert_allclose(exported.predict(IMAGES), model.predict(IMAGES), 1e-3, 1e-6)
    np.testing.assert_allclose(exported.embed(IMAGES), model.embed(IMAGES), atol=1e-4)


def test_onnx_runtime_alone_can_use_the_file(trained):
    task, _, folder, path = trained
    onnx.checker.check_model(path)
    session, model = onnxruntime.InferenceSession(path), tonearm.load_model(folder)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), metadata["task"]) == (model.classes, task)
    batch = np.stack(list(map(tonearm.transform(metadata["recipe"], channels_last=False), IMAGES)))
    with torch.no_grad():
        expected = model.module(torch.from_numpy(batch))
    np.testing.assert_allclose(session.run(None, {"images": batch})[0], expected, 1e-3, 1e-4)


def test_embeddings_are_what_the_head_receives(run):
    model = tonearm.load_model(run)
    with torch.no_grad():
        logits = model.module.get_classifier()(torch.from_numpy(model.embed(IMAGES)))
    np.testing.assert_allclose(model.predict(IMAGES), logits.softmax(1), atol=1e-5)
    assert (model.embed([]).shape, model.predict([]).shape) == ((0, 256), (0, 3))


def test_every_form_of_a_photo_is_turned_upright_and_predicted_alike(run, tmp_path):
    image, exif = textured(20, 30), Image.Exif()
    exif[0x0112] = 6
    (path := tmp_path / "a.png").write_bytes(encode(np.rot90(image), "PNG", exif=exif))
    model = tonearm.load_model(run)
    expected = model.embed(image)
    with Image.open(path) as opened:
        for given in (path, str(path), path.read_bytes(), opened, iter([path]), image[None]):
            np.testing.assert_array_equal(model.embed(given), expected)


def test_a_datasets_rows_keep_their_places_past_a_skipped_record(run, tmp_path):
    files = [encode(image, "PNG") for image in IMAGES]
    files[2] = files[2][:-40]
    path = write_records(tmp_path / "a.tfrecord", ({"image/encoded": file} for file in files))
    model, data = tonearm.load_model(run), tonearm.Dataset(path, on_error="skip").subset([4, 2, 0])
    with pytest.warns(tonearm.TonearmWarning):
        rows = model.embed(data)
    assert np.isnan(rows[1]).all()
    np.testing.assert_allclose(rows[[0, 2]], model.embed([files[4], files[0]]), atol=1e-5)


def test_a_timm_model_agrees_with_timm_before_and_after_export(tiny_timm, tmp_path):
    name, weights, network = tiny_timm
    image = Image.fromarray(textured(200, 240))
    batch = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(image)[None]
    with torch.no_grad():
        chances = network(batch).softmax(1)
        features = network.forward_head(network.forward_features(batch), pre_logits=True)
    arguments = ["export", name, str(tmp_path / "m.onnx"), "--weights", str(weights), "--json"]
    printed = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (printed["input_shape"], printed["outputs"]) == ([3, 160, 160], 5)
    for model in (tonearm.load_model(name, weights=weights), tonearm.load_model(printed["path"])):
        np.testing.assert_allclose(model.predict(image), chances, atol=1e-3)
        np.testing.assert_allclose(model.embed(image), features, atol=2e-3)


def test_eval_says_which_size_it_used(photos, tmp_path):
    name, weights = "resnet10t.c3_in1k", tmp_path / "w.safetensors"
    network = timm.create_model(name, num_classes=5)
    safetensors.torch.save_file(network.state_dict(), weights)
    for test_size, kind in ((False, "training"), (True, "test")):
        config = timm.data.resolve_model_data_config(network, use_test_size=test_size)
        resize, crop, *_ = timm.data.create_transform(**config).transforms
        result = tonearm.evaluate(photos, name, weights=weights, test_size=test_size, limit=1)
        assert result.recipe.startswith(f"resize_shorter({resize.size}, ")
        assert f"center_crop({crop.size[0]})" in result.recipe
        assert f"at its {kind} size of {crop.size[0]}" in str(result)


def test_a_graph_that_computes_something_else_is_not_written(task_runs, tmp_path, monkeypatch):
    forward = Softmax.forward
    # Tracing keeps only the branch that it took.
    monkeypatch.setattr(Softmax, "forward", lambda self, x: forward(self, x) + int(len(x) > 2))
    with pytest.raises(tonearm.TonearmError, match="differ from PyTorch's"):
        tonearm.export(task_runs["multilabel"][1], tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []


def test_wrong_calls_say_what_is_wrong(run, tmp_path):
    foreign = onnx_classifier(tmp_path / "f.onnx", np.ones((48, 3)))
    with pytest.raises(tonearm.UsageError, match=r"ends in \.onnx"):
        tonearm.export(run, run / "run.json")
    with pytest.raises(tonearm.UsageError, match="an ONNX file already"):
        tonearm.export(foreign, tmp_path / "m.onnx")
    with pytest.raises(tonearm.UsageError, match="how its images are prepared"):
        tonearm.load_model(foreign)
    with pytest.raises(tonearm.UsageError, match="timm model's name"):
        tonearm.load_model(run, test_size=True)


def test_the_first_metadata_format_still_opens():
    """`tonearm export` made this fixture from the run. Users' files depend on it, so it stays."""
    model = tonearm.load_model(FIXTURES / "exported-v1.onnx")
    with pytest.warns(tonearm.TonearmWarning, match="unfinished"):
        expected = tonearm.load_model(FIXTURES / "run-v2" / "regression")
    assert (model.task, model.classes) == (expected.task, expected.classes)
    np.testing.assert_allclose(model.predict(IMAGES), expected.predict(IMAGES), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 3}', "Upgrade tonearm"), ('{"version": 1', "is damaged")]
)
def test_other_metadata_is_refused(tmp_path, text, message):
    graph = onnx.load(FIXTURES / "exported-v1.onnx")
    onnx.helper.set_model_props(graph, {"tonearm": text})
    onnx.save(graph, tmp_path / "m.onnx")
    with pytest.raises(tonearm.TonearmError, match=message):
        tonearm.load_model(tmp_path / "m.onnx")


def test_another_programs_sigmoid_is_not_applied_twice(task_runs, tmp_path):
    weights = np.random.default_rng(0).normal(size=(48, 3))
    plain = onnx_classifier(tmp_path / "logits.onnx", weights)
    graph = onnx.load(plain)
    graph.graph.node[-1].op_type = "Sigmoid"
    onnx.save(graph, tmp_path / "sigmoid.onnx")
    data, given = task_runs["multilabel"][0], {"recipe": "resize(4) | unit", "task": "multilabel"}
    expected, actual = (
        tonearm.evaluate(data, path, target="tags", **given).metrics
        for path in (plain, tmp_path / "sigmoid.onnx")
    )
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.fixture
def mock_cuda(monkeypatch):
    """A build with CUDA and two GPUs. As the real one does, it takes the CPU for any other GPU."""
    real, asked = onnxruntime.InferenceSession, []

    class Session(real):
        def __init__(self, model, providers):
            super().__init__(model, providers=["CPUExecutionProvider"])
            ((self.provider, settings),) = providers
            asked.append(settings["device_id"])

        def get_providers(self):
            return [self.provider] if asked[-1] < 2 else super().get_providers()

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    return asked


def test_onnx_takes_the_gpu_that_is_named_and_never_the_cpu_instead(mock_cuda):
    path = FIXTURES / "exported-v1.onnx"
    for device in ("cuda", "cuda:1"):
        tonearm.load_model(path, device=device)
    assert mock_cuda == [0, 1]
    with pytest.raises(tonearm.UsageError, match="fell back to the CPU"):
        tonearm.load_model(path, device="cuda:2")
    with pytest.raises(tonearm.UsageError, match="give cpu, cuda or cuda:N"):
        tonearm.load_model(path, device="cuda:one")
