"""Whatever a user's function raises reaches the loop, and `len` settles nothing."""

from dataclasses import dataclass

import pytest

import tonearm
from support.batches import indices_of
from tonearm import ops
from tonearm._loading import ranks


class EmptyError(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class FrozenError(Exception):
    pass


KINDS = [SystemExit, GeneratorExit, KeyboardInterrupt, MemoryError, EmptyError, TimeoutError]


def raising(error):
    def function(*_):
        raise error

    return function


def failing_loader(data, error, ending):
    recipe = ["resize(8)", ops.Apply(raising(error)), ending]
    return tonearm.Loader(data, 4, recipe, on_error="skip")


@pytest.mark.parametrize("ending", ["unit", "unit | mixup"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_exception_from_apply_arrives_as_itself(photos, kind, ending):
    error = kind()
    with pytest.raises(kind) as caught:
        list(failing_loader(photos.subset([7]), error, ending))
    assert caught.value is error
    assert "record 7" in error.__notes__[0]


def test_an_exception_that_cannot_be_changed_arrives(photos):
    with pytest.raises(FrozenError):
        list(failing_loader(photos, FrozenError(), "unit"))


@pytest.mark.parametrize("ending", ["unit", "unit | mixup"])
def test_stop_iteration_from_apply_does_not_end_the_epoch(photos, ending):
    error = StopIteration()
    with pytest.raises(RuntimeError, match=r"apply\(.*function\) raised StopIteration") as caught:
        list(failing_loader(photos, error, ending))
    assert caught.value.__cause__ is error
    assert "record 0" in caught.value.__notes__[0]


@pytest.mark.parametrize("use", [len, list, lambda loader: next(iter(loader))])
def test_an_exception_from_order_arrives(photos, use):
    for kind in [*KINDS, TypeError]:
        with pytest.raises(kind):
            use(tonearm.Loader(photos, 4, order=raising(kind())))
    with pytest.raises(RuntimeError, match="order raised StopIteration"):
        use(tonearm.Loader(photos, 4, order=raising(StopIteration())))


def test_each_epoch_and_each_len_take_the_rank_as_it_is_then(photos, monkeypatch):
    loader = tonearm.Loader(photos, 5, fields=("index",))
    assert len(loader) == 9
    shares = []
    for rank in range(3):
        monkeypatch.setattr(ranks, "torch_ranks", lambda rank=rank: (rank, 3))
        assert len(loader) == 3
        shares += indices_of(loader)
    assert sorted(shares) == list(range(45))
