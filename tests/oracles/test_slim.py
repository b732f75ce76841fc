"""From a JPEG to the logits, a checkpoint that TF-Slim wrote gives TensorFlow's results."""

import numpy as np
import pytest

import tonearm
from support.images import encode, textured
from support.records import dataset_of

torch = pytest.importorskip("torch", reason="needs the train extra")

SCRIPT = """
import os
# Slim's layers are built on Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
import numpy as np, tensorflow.compat.v1 as tf, tf_slim as slim
from tf_keras.src.legacy_tf_layers import normalization
from tf_slim.nets import resnet_v2, vgg
# TensorFlow looks for Slim's batch normalisation where tf-keras no longer keeps it.
sys.modules["tf_keras.legacy_tf_layers.normalization"] = normalization

name, folder = sys.argv[1:]
net, scope, side, outputs = {
    "resnet_v2_50": (resnet_v2.resnet_v2_50, resnet_v2.resnet_arg_scope, 299, 1001),
    "vgg_16": (vgg.vgg_16, vgg.vgg_arg_scope, 224, 1000),
}[name]

def prepared(payload):
    spec = {"image/encoded": tf.FixedLenFeature([], tf.string)}
    image = tf.image.decode_jpeg(tf.parse_single_example(payload, spec)["image/encoded"], 3)
    if name == "vgg_16":
        scaled = tf.image.resize_bilinear([image], (256, 341))[0]
        return tf.image.resize_with_crop_or_pad(scaled, 224, 224) - (123.68, 116.78, 103.94)
    middle = tf.image.central_crop(tf.image.convert_image_dtype(image, tf.float32), 0.875)
    return (tf.image.resize_bilinear([middle], (299, 299))[0] - 0.5) * 2

payloads = tf.data.TFRecordDataset(f"{folder}/images.tfrecord")
batch = [prepared(payload).numpy() for payload in payloads]
with tf.Graph().as_default(), tf.Session() as session:
    tf.set_random_seed(0)
    images = tf.placeholder(tf.float32, [None, side, side, 3])
    with slim.arg_scope(scope()):
        logits, _ = net(images, outputs, is_training=False)
    # For its slots, which the checkpoint then holds too.
    tf.train.MomentumOptimizer(0.1, 0.9).minimize(logits, tf.train.get_or_create_global_step())
    session.run(tf.global_variables_initializer())
    np.save(f"{folder}/logits.npy", session.run(logits, {images: batch}).reshape(-1, outputs))
    tf.train.Saver().save(session, f"{folder}/net.ckpt", write_meta_graph=False)
"""


@pytest.mark.parametrize("net", ["resnet_v2_50", "vgg_16"])
def test_slim_gives_the_same_logits_with_random_weights(tmp_path, slim, net):
    data = dataset_of(tmp_path, [encode(textured(300, 400, seed=seed)) for seed in range(2)])
    slim(SCRIPT, net, tmp_path)
    expected = np.load(tmp_path / "logits.npy")
    model = tonearm.load_model(tmp_path / "net.ckpt")
    for large in tmp_path.glob("net.*"):
        large.unlink()
    ((images,),) = tonearm.Loader(data, 2, model.recipe, fields=("image",), framework="torch")
    with torch.no_grad():
        error = np.abs(model.module(images).numpy() - expected).max()
    print(f"{net}: logits differ by {error / np.abs(expected).max():.1e} of the largest")
    assert error < 1e-4 * np.abs(expected).max()
    # Otherwise any image would pass.
    assert error < 0.01 * np.abs(expected[0] - expected[1]).max()
