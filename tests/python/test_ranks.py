"""Collectives, with one process for each rank."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from numpy_kernels import CASE, verify

import kassay


class TwoRanks:
    """Stands in for torch.distributed, with a thread for each process."""

    CASE = "all_reduce/f32/ranks=2,m=2,n=8/normal"

    def __init__(self):
        self.group = SimpleNamespace(WORLD=object())
        self._own, self._met, self._slots = threading.local(), threading.Barrier(2, timeout=60), [None] * 2
        self.is_initialized, self.new_group = lambda: True, lambda backend: None
        self.get_rank, self.get_world_size = lambda: self._own.rank, lambda: 2

    def all_gather_object(self, gathered, data, group=None):
        self._slots[self._own.rank] = data
        self._met.wait()
        gathered[:] = self._slots
        self._met.wait()

    def all_reduce(self, x):
        self.all_gather_object(parts := [], x.copy())
        return parts[0] + parts[1]

    def verify(self, kernel, cases=(CASE, CASE), seeds=(0, 0)):
        def process(rank):
            self._own.rank = rank
            return verify(kernel, cases[rank], seed=seeds[rank], rank=rank, world=2)

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(process, (0, 1))
        assert str(first) == str(second)
        return first


@pytest.fixture
def ranks(monkeypatch):
    ranks = TwoRanks()
    torch = SimpleNamespace(__spec__=ModuleSpec("torch", None), Tensor=TwoRanks, distributed=ranks)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.distributed", ranks)
    return ranks


def test_the_line_that_reruns_a_collective_serves_every_rank(ranks):
    assert ranks.verify(ranks.all_reduce)
    report = ranks.verify(lambda x, rank: ranks.all_reduce(x) + rank)
    assert "rank=dist.get_rank(), world=2" in report.failed[0].repro


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"seeds": (0, 1)}, "ranks 0 and 1 differ in seed$"),
        ({"cases": (TwoRanks.CASE, "all_reduce")}, "differ in cases$"),
        ({"cases": (CASE, CASE)}, "silu is no collective"),
    ],
)
def test_ranks_that_would_not_judge_the_same_thing_are_refused(ranks, call, message):
    with pytest.raises(kassay.InputError, match=message):
        ranks.verify(ranks.all_reduce, **call)


def test_a_rank_that_leaves_the_others_waiting_says_why(ranks, monkeypatch):
    said = []
    monkeypatch.setattr("kassay._ranks.PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=said.append, flush=lambda: None))

    def deserts(x, rank):
        if rank == 1:
            raise ValueError("only on this rank")
        deadline = time.monotonic() + 30
        while not said and time.monotonic() < deadline:
            time.sleep(0.01)
        raise TimeoutError

    assert ranks.verify(deserts).failed
    assert "rank 1 has left its kernel" in said[0] and "ValueError: only on this rank" in said[0]


def test_a_list_of_tensors_has_one_for_each_rank():
    class OnDevice:
        """Like a tensor on a GPU, it does not become a NumPy array unasked."""

        __cuda_array_interface__, shape = None, (1, 4)

        def get(self):
            return np.ones(self.shape, np.float32)

    two = np.full((1, 4), 2, np.float32)
    assert kassay.check("all_reduce", {"x": [OnDevice(), OnDevice()]}, {"y": [two, two]})
    with pytest.raises(kassay.InputError, match="output y: .* differ in shape"):
        kassay.check("all_reduce", {"x": [two, two]}, {"y": (two, two[0])})
