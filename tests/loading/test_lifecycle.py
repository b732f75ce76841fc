"""However a loop ends, nothing is left running or open."""

import gc
import os
import signal
import threading
import time
import weakref

import pytest

import tonearm
from support.batches import run_python
from tonearm import _parallel, ops

PRELUDE = """
import os, signal, sys, threading, time, warnings
import numpy as np, tonearm
warnings.simplefilter("ignore", DeprecationWarning)
data = tonearm.Dataset(sys.argv[1])
slow = tonearm.ops.Apply(lambda image, rng: time.sleep(0.02) or image)
"""


def resources():
    """Those of earlier tests may end at any time, so only what is new counts."""
    files = (number for number in map(int, os.listdir("/dev/fd")) if is_open(number))
    return {*threading.enumerate(), *files}


def is_open(number):
    return os.path.exists(f"/dev/fd/{number}")


def test_threads_and_files_end_with_the_loop(photos):
    loader = tonearm.Loader(photos, 2, "resize(8)", threads=3)
    idle = resources()
    for _ in loader:
        assert len(set(threading.enumerate()) - idle) == 3
        break
    assert resources() <= idle
    with pytest.raises(ZeroDivisionError):
        [1 / 0 for _ in loader]
    list(loader)
    assert resources() <= idle


def test_threads_and_files_end_with_a_workers_error(photos):
    idle = resources()
    with pytest.raises(ZeroDivisionError) as kept:
        list(tonearm.Loader(photos, 2, ops.Apply(lambda image, rng: 1 / 0)))
    # The error is still held, and with it every frame that it passed through.
    assert resources() <= idle
    assert "record 0" in kept.value.__notes__[0]


def test_ctrl_c_interrupts_a_long_batch(photo_folder):
    result = run_python(
        PRELUDE
        + """
seen = []
def interrupt(image, rng):
    seen.append(1)
    if len(seen) == 3:
        os.kill(os.getpid(), signal.SIGINT)
    return image
signal.signal(signal.SIGINT, signal.default_int_handler)
recipe = [tonearm.ops.Apply(interrupt), slow]
loader = tonearm.Loader(data.subset([0] * 3000), 3000, recipe, threads=1)
try:
    list(loader)
except KeyboardInterrupt:
    print(len(seen) < 3000, threading.active_count(), loader.state_dict()["delivered"])
""",
        photo_folder,
    )
    assert (result.stdout, result.stderr) == ("True 1 0\n", "")


@pytest.mark.parametrize("ending", ["unit", "unit | mixup"])
@pytest.mark.parametrize("stuck", ["threading.Event().wait()", "while True: time.sleep(0.0001)"])
def test_one_ctrl_c_ends_a_program_whose_function_never_returns(photo_folder, stuck, ending):
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
first = threading.Lock()
def never_returns(image, rng):
    if first.acquire(blocking=False):
        # The system may give the signal to any thread, such as this one.
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
    {stuck}
list(tonearm.Loader(data, 8, ["resize(8)", tonearm.ops.Apply(never_returns), {ending!r}]))
"""
    result = run_python(PRELUDE + code, photo_folder)
    assert result.returncode == -signal.SIGINT
    assert result.stderr.count("Traceback") == 1
    assert result.stderr.endswith("KeyboardInterrupt\n")


def test_a_function_that_wakes_while_the_interpreter_exits_does_not_abort_it(photo_folder):
    code = """
class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
sys.modules["slow_to_go"] = SlowToGo()
calls = iter(range(100))
def stubborn(image, rng):
    while next(calls, 1):
        try:
            while True:
                time.sleep(0.001)
        except BaseException:
            pass
    return image
batches = iter(tonearm.Loader(data, 1, tonearm.ops.Apply(stubborn), threads=1))
next(batches)
"""
    result = run_python(PRELUDE + code, photo_folder)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["unit", "unit | mixup"])
def test_a_loop_ends_without_a_blocked_function_whose_thread_ends_later(photos, ending):
    calls, blocked, release = iter(range(100)), threading.Event(), threading.Event()

    def block_in_second_batch(image, rng):
        if next(calls) == 2:
            blocked.set()
            release.wait()
        return image

    before = set(threading.enumerate())
    recipe = ["resize(8)", ops.Apply(block_in_second_batch), ending]
    for _ in tonearm.Loader(photos, 2, recipe, threads=1):
        blocked.wait()
        break
    (left,) = set(threading.enumerate()) - before
    release.set()
    left.join()
    assert next(calls) == 3


@pytest.mark.parametrize("ending", ["unit", "unit | mixup"])
@pytest.mark.parametrize("fails", [False, True])
def test_an_object_that_owns_its_iterator_and_its_function_is_collected(photos, ending, fails):
    class Trial:
        def __init__(self):
            self.calls = iter(range(100))
            recipe = ["resize(8)", ops.Apply(self.augment), ending]
            self.batches = iter(tonearm.Loader(photos, 2, recipe, threads=1))
            next(self.batches)

        def augment(self, image, rng):
            # In a batch that is read ahead, and never delivered.
            if next(self.calls) >= 2 and fails:
                raise KeyError(self)
            return image

    idle = resources()
    trial = weakref.ref(Trial())
    # The object is in use for as long as a thread is reading ahead with its method.
    for _ in range(100):
        gc.collect()
        if trial() is None and resources() <= idle:
            break
        time.sleep(0.02)
    assert (trial(), resources() - idle) == (None, set())


def test_a_thread_loads_after_the_main_thread_has_ended(photo_folder):
    code = """
def work():
    threading.main_thread().join()
    for recipe, shuffle in [("resize(8)", False), ("resize(8) | unit | mixup", "blocks")]:
        print(sum(len(labels) for _, labels in tonearm.Loader(data, 4, recipe, shuffle=shuffle)))
threading.Thread(target=work).start()
"""
    result = run_python(PRELUDE + code, photo_folder)
    assert (result.stdout, result.stderr) == ("45\n45\n", "")


@pytest.mark.parametrize("recipe", ["'imagenet_train(300)'", "['resize(8)', slow]"])
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(3)", 3)])
def test_the_interpreter_exits_cleanly_in_mid_epoch(photo_folder, recipe, ending, status):
    code = f"batches = iter(tonearm.Loader(data, 4, {recipe}, threads=4)); next(batches); {ending}"
    result = run_python(PRELUDE + code, photo_folder)
    assert (result.returncode, result.stderr) == (status, "")


@pytest.mark.parametrize(
    "work",
    [
        "data[1]",
        "list(tonearm.Loader(data, 45, ['resize(8)', slow]))",
        "list(tonearm.Loader(data, 45, ['resize(8)', slow, 'unit | mixup']))",
    ],
)
def test_the_interpreter_exits_cleanly_while_a_daemon_thread_reads(photo_folder, work):
    code = f"""
def read():
    while True:
        {work}
threading.Thread(target=read, daemon=True).start()
time.sleep(0.1)
"""
    result = run_python(PRELUDE + code, photo_folder)
    assert (result.returncode, result.stderr) == (0, "")


def test_parent_and_child_both_finish_an_epoch_begun_before_a_fork(photo_folder):
    result = run_python(
        PRELUDE
        + """
def make():
    return tonearm.Loader(data, 2, "imagenet_train(64)", shuffle=True, threads=4)
expected = [images for images, _ in make()]
for attempt in range(12):
    batches = iter(make())
    next(batches)
    child = os.fork()
    if child == 0 and attempt % 2:
        sys.exit(0)
    rest = [images for images, _ in batches]
    assert all(np.array_equal(*pair) for pair in zip(rest, expected[1:], strict=True))
    if child == 0:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
print("done")
""",
        photo_folder,
    )
    assert (result.stdout, result.stderr) == ("done\n", "")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_default_to_the_cpus_allowed(photo_folder):
    code = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in tonearm.Loader(data, 1):
    sys.exit(threading.active_count())
"""
    assert run_python(PRELUDE + code, photo_folder).returncode == 2


@pytest.mark.parametrize(("quota", "cpus"), [("250000 100000", 3), ("max 100000", 64)])
def test_threads_respect_a_containers_quota(tmp_path, monkeypatch, quota, cpus):
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(_parallel, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert _parallel.usable_cpus() == cpus


def test_importing_loads_nothing_heavy():
    heavy = ["torch", "tensorflow", "PIL", "typer", "rich", "fsspec"]
    code = f"import sys, tonearm; tonearm.Loader; print([n for n in {heavy} if n in sys.modules])"
    assert run_python(code).stdout == "[]\n"
