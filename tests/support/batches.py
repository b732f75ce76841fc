"""Running loaders and comparing what they give."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np

import tonearm
from tonearm import _native
from tonearm._dataset.dataset import split_of
from tonearm._loading.views import Hooks
from tonearm._recipes.plan import Plan


def images_of(dataset, recipe=None, **options):
    """One at a time, so that they may differ in size."""
    return [images[0] for images, _ in tonearm.Loader(dataset, 1, recipe, **options)]


def indices_of(loader):
    return [index for batch in loader for index in batch[-1].tolist()]


def assert_same_batches(actual, expected):
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for left, right in zip(actual, expected, strict=True):
        for one, other in zip(left, right, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)


def op_by_op(dataset, recipe, record=0):
    """The first epoch's image, from a whole decode and with nothing fused."""
    plan = Plan(recipe)
    split = split_of(dataset)
    job = split.job([(plan.native(split.image.channels, fused=False), 0, False)], [])
    batch = job.run(np.array([record]), Hooks(plan.functions))
    batch.raise_failure(0)
    return batch.images(0, False)[0]


def drawn_steps(recipe, height, width, records=(0,)):
    """For each record, the (name, parameters) that the first epoch draws."""
    plan = Plan(recipe).native(3)
    return [plan.draw(height, width, _native.sample_key(0, 0, record, 0)) for record in records]


@contextmanager
def portable_code():
    _native.allow_vector_code(False)
    try:
        yield
    finally:
        _native.allow_vector_code(True)


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
