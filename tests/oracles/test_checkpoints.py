"""Checkpoints pass between TensorFlow and tonearm."""

import pickle

import numpy as np
import pytest

import tonearm
from support.checkpoints import assert_holds, write_version1, write_version2

READING = """
    import os, pickle
    os.chdir(sys.argv[1])
    v1, rng = tf.compat.v1, np.random.default_rng(0)

    module = tf.Module()
    module.w = tf.Variable(rng.normal(size=(3, 4)))
    tf.saved_model.save(module, "saved")
    # Enough entries for many blocks, and slices whose starts take several bytes.
    with tf.Graph().as_default(), v1.Session() as session:
        for n in range(40):
            v1.Variable(np.float32(rng.normal(size=(n, 200)).round()), name=f"layer{n}/w")
        table = v1.get_variable("table", (70_000, 2), partitioner=v1.fixed_size_partitioner(5))
        session.run(v1.global_variables_initializer())
        whole_table = session.run(tf.convert_to_tensor(table))
        for version in (1, 2):
            os.mkdir(f"v{version}")
            v1.train.Saver(write_version=version).save(session, f"v{version}/model.ckpt")

    read = {}
    for prefix in sys.argv[2:]:
        reader = tf.train.load_checkpoint(prefix)
        # TensorFlow's reader cannot join the slices of version 1.
        tensor = lambda name: whole_table if name == "table" else reader.get_tensor(name)
        read[prefix] = {name: tensor(name) for name in reader.get_variable_to_shape_map()}
    with open("read.pickle", "wb") as file:
        pickle.dump(read, file)
    """


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle the oracle's arrays")
def test_tensorflow_reads_the_same_tensors(tmp_path, tensorflow):
    arrays = {f"t{n}": np.arange(n * 3, dtype=np.float32).reshape(3, n) for n in range(1, 9)}
    write_version1(tmp_path / "ours1", arrays, snappy=True)
    write_version2(tmp_path / "ours2", arrays, snappy=True)
    names = {
        "saved/variables/variables": ["saved", "saved/saved_model.pb", "saved/variables"],
        "v1/model.ckpt": ["v1"],
        "v2/model.ckpt": ["v2", "v2/model.ckpt.meta"],
        "./ours1": [],
        "./ours2": [],
    }
    tensorflow(READING, tmp_path, *names)
    read = pickle.loads((tmp_path / "read.pickle").read_bytes())
    assert_holds(dict(sorted(read["./ours2"].items())), arrays)
    for prefix, others in names.items():
        expected = {
            name: np.array(value, object if isinstance(value, bytes) else None)
            for name, value in read[prefix].items()
        }
        for name in (prefix, *others):
            assert_holds(tonearm.read_checkpoint(tmp_path / name), expected)
