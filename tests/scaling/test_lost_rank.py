"""Gloo's error for a lost rank is known only by its words, so these errors are real ones."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tonearm import TonearmError
from tonearm._training.process_group import is_from_a_collective, joined_group

torch = pytest.importorskip("torch")


def test_the_error_for_a_rank_that_has_gone_is_recognised():
    # Both ranks are in this process, and meet on the loopback interface.
    store = torch.distributed.HashStore()

    def join(rank):
        return torch.distributed.ProcessGroupGloo(store, rank, 2, timedelta(seconds=30))

    with ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(join, (0, 1)))
    for work in [rank.allreduce([torch.ones(1)]) for rank in ranks]:
        work.wait()
    del ranks[1], work
    with pytest.raises(RuntimeError, match="by peer") as caught:
        ranks[0].allreduce([torch.ones(1)]).wait()
    assert is_from_a_collective(caught.value)


def test_a_models_own_error_is_not_blamed_on_another_rank():
    with pytest.raises(RuntimeError, match="cannot be multiplied") as caught:
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert not is_from_a_collective(caught.value)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_failure_keeps_its_cause_and_destroys_no_nccl_group(monkeypatch, has_gpu):
    destroyed, messages = [], SimpleNamespace(rank=lambda: 0, size=lambda: 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend: None)
    monkeypatch.setattr(torch.distributed, "new_group", lambda backend: messages)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", destroyed.append)
    cause = "NCCL error in: allreduce\nLast error:\nDuplicate GPU detected"
    with pytest.raises(TonearmError, match="Duplicate GPU detected"), joined_group(True, None):
        raise torch.distributed.DistBackendError(cause)
    # None stands for every group.
    assert destroyed == [messages if has_gpu else None]
