"""TF-Slim's graphs, converted as the docs say, give TensorFlow's logits here."""

from pathlib import Path

import numpy as np
import pytest

from support.batches import images_of
from support.pictures import encode, textured
from support.records import dataset_of
from tonearm._training.models.opening import open_model

pytest.importorskip("onnxruntime")

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("net", "recipe"), [("resnet_v2_50", "inception_eval"), ("vgg_16", "vgg_eval")]
)
def test_logits_with_random_weights(tmp_path, slim, net, recipe):
    data = dataset_of(tmp_path, [encode(textured(300, 400, seed=seed)) for seed in range(2)])
    slim(
        """
        examples, net, folder = sys.argv[1:]
        sys.path.insert(0, examples)
        import slim_to_onnx, numpy as np, tensorflow.compat.v1 as tf

        def prepared(payload):
            spec = {"image/encoded": tf.FixedLenFeature([], tf.string)}
            image = tf.image.decode_jpeg(tf.parse_single_example(payload, spec)["image/encoded"], 3)
            if net == "vgg_16":
                scaled = tf.image.resize_bilinear([image], (256, 341))[0]
                return tf.image.resize_with_crop_or_pad(scaled, 224, 224) - (123.68, 116.78, 103.94)
            middle = tf.image.central_crop(tf.image.convert_image_dtype(image, tf.float32), 0.875)
            return (tf.image.resize_bilinear([middle], (299, 299))[0] - 0.5) * 2

        payloads = tf.data.TFRecordDataset(f"{folder}/pictures.tfrecord")
        batch = [prepared(payload).numpy() for payload in payloads]
        with tf.Graph().as_default(), tf.Session() as session:
            tf.set_random_seed(0)
            images, logits = slim_to_onnx.build(net)
            session.run(tf.global_variables_initializer())
            np.save(f"{folder}/logits.npy", session.run(logits, {images: batch}))
            tf.train.Saver().save(session, f"{folder}/net.ckpt", write_meta_graph=False)
        slim_to_onnx.convert(net, f"{folder}/net.ckpt", f"{folder}/net.onnx")
        """,
        EXAMPLES,
        net,
        tmp_path,
    )
    expected = np.load(tmp_path / "logits.npy")
    ours = open_model(tmp_path / "net.onnx", None, recipe, None).logits(
        np.array(images_of(data, recipe))
    )
    for large in tmp_path.glob("net.*"):
        large.unlink()
    error = np.abs(ours - expected).max()
    print(f"{net}: logits differ by {error / np.abs(expected).max():.1e} of the largest")
    assert error < 1e-4 * np.abs(expected).max()
    # Otherwise any picture would pass.
    assert error < 0.01 * np.abs(expected[0] - expected[1]).max()
