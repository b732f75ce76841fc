"""Small tasks that a model can learn in seconds."""

import numpy as np

import tonearm
from support.images import encode, textured
from support.records import write_records

CLASSES = ["blue", "green", "red"]


def tinted(label, seed, side=16):
    """Textured, and brighter in the channel that the label names."""
    image = textured(side, side, seed=seed) // 2
    image[:, :, 2 - label] += 100
    return image


def pack_tinted(out, count=120, side=16, classes=3, **options):
    pairs = ((tinted(n % classes, n, side), CLASSES[n % classes]) for n in range(count))
    tonearm.pack(pairs, out, **{"val_fraction": 0.25} | options)
    return out


def write_folders(folder, pairs):
    """Each pair is an image, and the folder to put it in."""
    for number, (image, name) in enumerate(pairs):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number:03}.png").write_bytes(encode(image, "PNG"))
    return folder


def write_tinted(folder, seed=0, **counts):
    """Class folders, with so many images in each split's folder."""
    splits = [split for split, count in counts.items() for _ in range(count)]
    pairs = ((tinted(n % 3, seed + n), f"{s}/{CLASSES[n % 3]}") for n, s in enumerate(splits))
    return write_folders(folder, pairs)


def write_labelled(path, labels, **columns):
    """Each keyword is a feature's key, with __ for a slash, and its values."""
    rows = (
        {"image/encoded": encode(textured(24, 24, seed=n)), "image/class/label": label}
        | {key.replace("__", "/"): values[n] for key, values in columns.items()}
        for n, label in enumerate(labels)
    )
    return write_records(path, rows)


def onnx_classifier(path, weights, shape=("N", 4, 4, 3), softmax=False):
    """A linear model of the flattened input."""
    import onnx
    from onnx import helper, numpy_helper

    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["z"]),
    ]
    nodes.append(helper.make_node("Softmax" if softmax else "Identity", ["z"], ["y"]))
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [shape[0], weights.shape[1]])],
        [numpy_helper.from_array(np.float32(weights), "w")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path
