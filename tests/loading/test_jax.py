"""JAX runs in processes of its own, since its threads make forking unsafe for other tests."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from support.batches import run_python
from support.records import small_rows, write_records
from support.training import pack_tinted

pytestmark = pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="needs JAX")


def test_batches_are_numpys_as_jax_arrays_and_are_never_overwritten(photo_folder):
    code = """
        import sys, jax, numpy as np, tonearm
        def make(**options):
            data, fields = tonearm.Dataset(sys.argv[1]), ("image", "label", "index")
            return tonearm.Loader(data, 4, "imagenet_train(16)", fields=fields, **options)
        loader = make(framework="jax")
        held = list(loader)
        for _ in range(3):
            for _ in loader:
                pass
        for ours, expected in zip(held, make(), strict=True):
            assert all(isinstance(part, jax.Array) for part in ours)
            assert all(map(np.array_equal, ours, expected))
        print(*(part.dtype for part in held[0]), held[0][0].shape)
    """
    result = run_python(code, photo_folder)
    assert result.stdout == "float32 int32 int32 (4, 16, 16, 3)\n", result.stderr


def test_a_number_that_int32_cannot_hold_is_refused(tmp_path):
    path = write_records(tmp_path / "a", [row | {"id": 2**40} for row in small_rows(1)])
    code = """
        import sys, tonearm
        data = tonearm.Dataset(sys.argv[1])
        list(tonearm.Loader(data, 1, fields=["feature:id"], framework="jax"))
    """
    assert "UsageError: 1,099,511,627,776 does not fit" in run_python(code, path).stderr


def test_the_example_learns(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "jax_softmax.py"
    command = [sys.executable, script, pack_tinted(tmp_path / "data")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(result.stdout.split()[-1]) > 0.9


def test_batches_take_a_sharding(photo_folder):
    code = """
        import sys, jax, numpy as np, pytest, tonearm
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 8)
        mesh = Mesh(np.reshape(jax.devices(), (4, 2)), ("data", "model"))
        sharding = NamedSharding(mesh, P("data", "model", None, None))
        data, fields = tonearm.Dataset(sys.argv[1]), ("image", "label", "repeat")
        plain = tonearm.Loader(data, 16, "imagenet_train(8)", fields=fields, one_hot=True)
        sharded = plain.replace(framework="jax", device=sharding)

        batches = list(sharded.replace(even=True))
        for batch, expected in zip(batches, plain, strict=True):
            assert batch[0].sharding == sharding
            for ours, theirs in zip(batch, expected, strict=True):
                assert np.array_equal(np.asarray(ours)[: len(theirs)], theirs)
        print([part.addressable_shards[0].data.shape for part in batches[-1]])
        print(np.flatnonzero(batches[-1][2]), len(list(sharded.replace(drop_last=True))))
        with pytest.raises(tonearm.UsageError, match="45 records cannot be divided among 4"):
            next(iter(sharded))
        with pytest.raises(tonearm.UsageError, match="multiple of 4, not 6"):
            sharded.replace(batch_size=6)
    """
    result = run_python(code, photo_folder)
    assert result.stdout == "[(4, 4, 8, 3), (4, 5), (4,)]\n[13 14 15] 2\n", result.stderr
