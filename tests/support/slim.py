"""Narrow Slim networks with random weights, as dicts of their variables."""

import zlib

import numpy as np

_NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def random_variable(name, shape, seed=0):
    """Scaled so that the activations neither vanish nor explode."""
    u = np.random.RandomState((zlib.crc32(name.encode()) + seed) % 2**32).uniform(-1, 1, shape)
    leaf = name.rsplit("/", 1)[-1]
    if leaf.endswith("weights"):
        u *= np.sqrt(6 / np.prod(shape[:2] if leaf == "depthwise_weights" else shape[:-1]))
    elif leaf == "gamma":
        u = (1.1 if name.startswith("Mobilenet") else 0.8) + 0.2 * u
    else:
        u = 1 + 0.2 * u if leaf == "moving_variance" else 0.1 * u
    return u.astype(np.float32)


def _filled(root, shapes, seed):
    return {f"{root}/{n}": random_variable(f"{root}/{n}", s, seed) for n, s in shapes.items()}


def _layer(scope, *shape):
    return {f"{scope}/weights": shape, f"{scope}/biases": shape[-1:]}


def _norm(scope, channels):
    return {f"{scope}/BatchNorm/{leaf}": (channels,) for leaf in _NORM}


def mobilenet_v1(classes=5, width=8, seed=0):
    shapes = {"Conv2d_0/weights": (3, 3, 3, width)} | _norm("Conv2d_0", width)
    for n in range(1, 14):
        shapes[f"Conv2d_{n}_depthwise/depthwise_weights"] = (3, 3, width, 1)
        shapes[f"Conv2d_{n}_pointwise/weights"] = (1, 1, width, width)
        shapes |= _norm(f"Conv2d_{n}_depthwise", width) | _norm(f"Conv2d_{n}_pointwise", width)
    shapes |= _layer("Logits/Conv2d_1c_1x1", 1, 1, width, classes)
    return _filled("MobilenetV1", shapes, seed)


def vgg_16(classes=5, width=4, side=64):
    shapes = {}
    for block, count in enumerate((2, 2, 3, 3, 3), 1):
        for n in range(1, count + 1):
            shapes |= _layer(f"conv{block}/conv{block}_{n}", 3, 3, width if shapes else 3, width)
    shapes |= _layer("fc6", side // 32, side // 32, width, 16) | _layer("fc7", 1, 1, 16, 16)
    return _filled("vgg_16", shapes | _layer("fc8", 1, 1, 16, classes), 0)


def lenet(classes=10, side=28):
    shapes = _layer("conv1", 5, 5, 1, 4) | _layer("conv2", 5, 5, 4, 6)
    shapes |= _layer("fc3", 6 * (side // 4) ** 2, 32) | _layer("fc4", 32, classes)
    return _filled("LeNet", shapes, 0)


def cifarnet(classes=10, side=16, seed=0):
    shapes = _layer("conv1", 5, 5, 3, 12) | _layer("conv2", 5, 5, 12, 6)
    shapes |= _layer("fc3", 6 * (side // 4) ** 2, 32) | _layer("fc4", 32, 16)
    return _filled("CifarNet", shapes | _layer("logits", 16, classes), seed)
