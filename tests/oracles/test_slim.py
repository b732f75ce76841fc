"""From a JPEG to the logits, a checkpoint that TF-Slim wrote gives TensorFlow's results."""

import json
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.checkpoints import write_version2
from support.images import encode, textured
from support.records import dataset_of

torch = pytest.importorskip("torch", reason="needs the train extra")

PRELUDE = """
import os
sys.path.insert(0, sys.argv[1])
os.chdir(sys.argv[2])
from support.slim import random_variable
v1 = tf.compat.v1

def prepared(side, is_vgg=False):
    spec = {"image/encoded": v1.FixedLenFeature([], tf.string)}
    for payload in tf.data.TFRecordDataset("images.tfrecord"):
        image = tf.image.decode_jpeg(v1.parse_single_example(payload, spec)["image/encoded"], 3)
        if is_vgg:
            scaled = v1.image.resize_bilinear([image], (256, 341))[0]
            yield tf.image.resize_with_crop_or_pad(scaled, side, side) - (123.68, 116.78, 103.94)
        else:
            middle = tf.image.central_crop(tf.image.convert_image_dtype(image, tf.float32), 0.875)
            yield (v1.image.resize_bilinear([middle], (side, side))[0] - 0.5) * 2
"""

SLIM = """
import importlib, tf_slim as slim
from tf_keras.src.legacy_tf_layers import normalization
# TensorFlow looks for Slim's batch normalisation where tf-keras no longer keeps it.
sys.modules["tf_keras.legacy_tf_layers.normalization"] = normalization

# Each graph runs once, so optimising it only takes time.
once = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
once.graph_options.rewrite_options.disable_meta_optimizer = True
once.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0

for name in sys.argv[3:]:
    family = name if name.startswith("inception") else name.rpartition("_")[0]
    nets = importlib.import_module(f"tf_slim.nets.{family}")
    scope = getattr(nets, "resnet_arg_scope" if "resnet" in name else f"{family}_arg_scope")
    side = 299 if family in ("inception_v3", "resnet_v2") else 224
    batch = np.stack(list(prepared(side, family in ("vgg", "resnet_v1"))))
    with tf.Graph().as_default(), v1.Session(config=once) as session:
        images = v1.placeholder(tf.float32, batch.shape)
        with slim.arg_scope(scope()):
            logits, _ = getattr(nets, name)(images, 11, is_training=False)
        values = {v: random_variable(v.op.name, v.shape) for v in v1.global_variables()}
        feed = {variable.initializer.inputs[1]: value for variable, value in values.items()}
        session.run([variable.initializer for variable in values], feed)
        np.save(f"{name}.npy", session.run(logits, {images: batch}).reshape(len(batch), -1))
        v1.train.Saver().save(session, f"./{name}.ckpt", write_meta_graph=False)
"""

# The tf-slim package has no MobileNets. Keras's are those that its published weights are made for.
KERAS = """
import re
RENAMED = {
    "MobilenetV1": {
        "conv1": "Conv2d_0", r"conv_dw_(\\d+)": r"Conv2d_\\1_depthwise",
        r"conv_pw_(\\d+)": r"Conv2d_\\1_pointwise", "conv_preds": "Logits/Conv2d_1c_1x1",
    },
    "MobilenetV2": {
        "Conv1": "Conv", "Conv_1": "Conv_1", "predictions": "Logits/Conv2d_1c_1x1",
        r"expanded_conv_(\\w+)": r"expanded_conv/\\1",
        r"block_(\\d+)_(\\w+)": r"expanded_conv_\\1/\\2",
    },
}
LEAVES = {"kernel": "weights", "depthwise_kernel": "depthwise_weights", "bias": "biases"}
networks = tf.keras.applications.MobileNet, tf.keras.applications.MobileNetV2
for (root, renamed), network in zip(RENAMED.items(), networks):
    model = network(alpha=0.5, weights=None, classes=11, classifier_activation=None)
    variables = {}
    for weight in model.weights:
        layer, leaf = weight.name.removesuffix(":0").split("/")
        layer = re.sub("^bn_|_bn$|_BN$", "", layer)
        (scope,) = (re.sub(a, b, layer) for a, b in renamed.items() if re.fullmatch(a, layer))
        name = f"{root}/{scope}/{LEAVES.get(leaf, f'BatchNorm/{leaf}')}"
        shape = (1, 1, *weight.shape) if weight.shape.rank == 2 else tuple(weight.shape)
        variables[name] = random_variable(name, shape)
        weight.assign(variables[name].reshape(weight.shape))
    np.savez(f"{root}.npz", **variables)
    np.save(f"{root}.npy", model(np.stack(list(prepared(224))), training=False))
"""


@pytest.fixture
def oracle(tmp_path, tensorflow, monkeypatch):
    """Runs a script that saves logits, and gives a function that compares a model's with them."""
    # Slim's layers are built on Keras 2.
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    data = dataset_of(tmp_path, [encode(textured(300, 400, seed=seed)) for seed in range(2)])

    def compare(name):
        expected = np.load(tmp_path / f"{name}.npy")
        model = tonearm.load_model(tmp_path / f"{name}.ckpt")
        for large in tmp_path.glob(f"{name}.*"):
            large.unlink()
        ((images,),) = tonearm.Loader(data, 2, model.recipe, fields=("image",), framework="torch")
        with torch.no_grad():
            error = np.abs(model.module(images).numpy() - expected).max()
        assert error < 1e-4 * np.abs(expected).max(), name
        # Otherwise any image would pass.
        assert error < 0.1 * np.abs(expected[0] - expected[1]).max(), name

    def run(script, *names):
        tensorflow(PRELUDE + script, Path(__file__).parents[1], tmp_path, *names)
        return compare

    return run


def test_slim_and_keras_give_the_same_logits(oracle, tmp_path):
    """In one process, since importing TensorFlow takes longer than most of the networks do."""
    names = [
        "inception_v1",
        "inception_v2",
        "inception_v3",
        "resnet_v1_50",
        "resnet_v2_50",
        "vgg_16",
    ]
    compare, mobilenets = oracle(KERAS + SLIM, *names), ["MobilenetV1", "MobilenetV2"]
    for name in mobilenets:
        write_version2(tmp_path / f"{name}.ckpt", dict(np.load(tmp_path / f"{name}.npz")))
    for name in names + mobilenets:
        compare(name)


@pytest.mark.deep_networks
@pytest.mark.parametrize(
    "name", ["resnet_v1_101", "resnet_v1_152", "resnet_v2_101", "resnet_v2_152", "vgg_19"]
)
def test_networks_that_only_repeat_a_block_more_often(oracle, name):
    oracle(SLIM, name)(name)


def test_ties_and_the_staircase_are_tensorflows(tensorflow):
    from tonearm._training.metrics import ClassScores
    from tonearm._training.settings import complete

    rng = np.random.default_rng(0)
    logits, labels = np.float32(rng.integers(0, 3, (50, 6))), rng.integers(0, 6, 50)
    script = """
        logits, labels = map(json.loads, sys.argv[1:])
        decay = tf.compat.v1.train.exponential_decay
        rates = [float(decay(2e-4, step, 100, 0.7, staircase=True)()) for step in range(0, 500, 33)]
        print(json.dumps([tf.math.in_top_k(labels, logits, 3).numpy().tolist(), rates]))
    """
    hits, rates = json.loads(tensorflow(script, logits.tolist(), labels.tolist()))
    assert ClassScores.of(logits, labels, np.arange(50)).top(3) == np.mean(hits)
    given = {"model": "convnet", "pretrained": False, "recipe": "", "eval_recipe": ""}
    settings = complete(given | {"lr": 2e-4, "decay_rate": 0.7, "decay_epochs": 2}, 1000, 1)
    assert [settings.rate_at(step, 50) for step in range(0, 500, 33)] == pytest.approx(rates)
