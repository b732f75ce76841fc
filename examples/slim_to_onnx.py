"""Convert a TF-Slim checkpoint to ONNX. This one runs beside TensorFlow, not tonearm.

setup: pip install tensorflow-cpu tf-keras tf-slim tf2onnx
usage: slim_to_onnx.py resnet_v2_50|vgg_16 CHECKPOINT OUT.onnx
"""

import os
import sys

# Slim's layers are built on Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

import onnx
import tensorflow.compat.v1 as tf
import tf_slim as slim
from tf2onnx.tfonnx import process_tf_graph
from tf_keras.src.legacy_tf_layers import normalization
from tf_slim.nets import resnet_v2, vgg

# TensorFlow looks for Slim's batch normalisation where tf-keras no longer keeps it.
sys.modules["tf_keras.legacy_tf_layers.normalization"] = normalization

# The network, its scope of defaults, the input's side and the number of outputs.
NETS = {
    "resnet_v2_50": (resnet_v2.resnet_v2_50, resnet_v2.resnet_arg_scope, 299, 1001),
    "vgg_16": (vgg.vgg_16, vgg.vgg_arg_scope, 224, 1000),
}


def build(name):
    net, scope, side, outputs = NETS[name]
    images = tf.placeholder(tf.float32, [None, side, side, 3], "images")
    with slim.arg_scope(scope()):
        logits, _ = net(images, outputs, is_training=False)
    return images, tf.reshape(logits, [-1, outputs], "logits")


def convert(name, checkpoint, out):
    with tf.Graph().as_default(), tf.Session() as session:
        build(name)
        tf.train.Saver().restore(session, checkpoint)
        frozen = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["logits"]
        )
    # tf2onnx's usual entry also optimises, copying the weights until VGG fills 24 GB of memory.
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        converted = process_tf_graph(graph, input_names=["images:0"], output_names=["logits:0"])
    onnx.save(converted.make_model(name), out)


if __name__ == "__main__":
    convert(*sys.argv[1:])
