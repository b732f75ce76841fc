"""Softmax regression in JAX on small images, such as CIFAR-10's.

usage: jax_softmax.py RECORDS
"""

import sys

import jax
import jax.numpy as jnp

import tonearm

train, held_out = (tonearm.Dataset(sys.argv[1], split) for split in ("train", "val"))
recipe = "resize(32) | normalize | flatten"
loader = tonearm.Loader(train, 32, recipe, shuffle=True, drop_last=True, framework="jax")


def loss(weights, images, labels):
    logs = jax.nn.log_softmax(images @ weights)
    return -jnp.take_along_axis(logs, labels[:, None], axis=1).mean()


@jax.jit
def step(weights, images, labels):
    return weights - 0.001 * jax.grad(loss)(weights, images, labels)


weights = jnp.zeros((32 * 32 * 3, train.num_classes))
for _ in range(3):
    for images, labels in loader:
        weights = step(weights, images, labels)

batches = tonearm.Loader(held_out, 256, recipe, framework="jax")
hits = sum(int(((images @ weights).argmax(1) == labels).sum()) for images, labels in batches)
print(f"top-1 accuracy: {hits / len(held_out):.3f}")
