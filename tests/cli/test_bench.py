"""`tonearm bench`, on a clock of the test's own, so that no result rests on the machine's speed."""

import itertools
import json
import runpy
from types import SimpleNamespace

import pytest

from support.images import encode, textured
from support.records import image_row, small_rows, write_records

# So short that the threads never seem idle, which leaves only the work that they did.
INSTANT = 2**-30


@pytest.fixture
def bench(monkeypatch, capsys):
    """Measures for eight ticks. The clock ticks whenever it is read, which is once a batch."""

    def run(source, *flags, tick):
        arguments = ["bench", str(source), *flags, f"--seconds={8 * tick}", "--json"]
        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", ["tonearm", *arguments])
            clock = SimpleNamespace(perf_counter=itertools.count(0.0, tick).__next__)
            patch.setattr("tonearm._audit.bench.time", clock)
            with pytest.raises(SystemExit) as ended:
                runpy.run_module("tonearm", run_name="__main__")
        printed = capsys.readouterr()
        assert ended.value.code == 0, printed.err
        return json.loads(printed.out)

    return run


def test_the_speed_is_of_the_images_delivered_after_the_first_batch(bench, photo_folder):
    result = bench(photo_folder, "--recipe=resize(8)", "--batch-size=10", "--threads=3", tick=0.5)
    assert (result["batch_shape"], result["threads"], result["records"]) == ([10, 8, 8, 3], 3, 45)
    # An epoch's batches hold 10, 10, 10, 10 and 5.
    assert (result["images"], result["seconds"], result["images_per_second"]) == (75, 4, 18.75)
    assert result["first_batch_seconds"] == 0.5


def test_threads_that_wait_are_told_to_fill_larger_batches(bench, photo_folder):
    result = bench(photo_folder, "--recipe=resize(8)", "--batch-size=1", tick=1000)
    assert (result["bottleneck"], round(result["shares"]["idle"], 2)) == ("idle", 1)
    (remedy,) = result["remedies"]
    assert "larger batch" in remedy


def advice_for(bench, source, recipe, bottleneck):
    """Each caller's records make one part many times slower than the others together."""
    result = bench(source, f"--recipe={recipe}", "--batch-size=4", "--threads=1", tick=INSTANT)
    assert result["bottleneck"] == bottleneck
    assert 0.5 < result["shares"][bottleneck] <= 1
    return " ".join(result["remedies"])


def test_large_jpegs_are_bound_by_decoding(bench, tmp_path):
    jpeg = encode(textured(900, 1200), progressive=True, quality=90)
    write_records(tmp_path / "a.tfrecord", [image_row(jpeg)] * 8)
    advice = advice_for(bench, tmp_path, "resize(32)", "decode")
    for words in ("--max-side 48", "reduce=True", "32 MB"):
        assert words in advice
    assert "blocks" not in advice
    advice = advice_for(bench, tmp_path, "decode(reduce=True) | resize(32)", "decode")
    assert "--max-side 48" in advice
    assert "memory" not in advice
    assert "reduce" not in advice


def test_records_with_much_besides_the_image_are_bound_by_reading(bench, tmp_path):
    rows = [row | {"other": ["x" * 4_000_000, ""]} for row in small_rows(4)]
    advice = advice_for(bench, write_records(tmp_path / "a.tfrecord", rows), "flip", "read")
    assert "blocks" in advice
    assert "More CPUs" not in advice


def test_a_costly_recipe_is_bound_by_transforming(bench, tmp_path):
    path = write_records(tmp_path / "a.tfrecord", small_rows(8))
    advice = advice_for(bench, path, "resize(512) | gaussian_blur(23) | normalize", "transform")
    assert "cast('float16')" in advice
    assert "memory" not in advice
