"""Refuses a reference whose values would not fit, before they are made."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kassay._core import InputError
from kassay._trace.program import Kind, Node, Program
from kassay._trace.values import BYTES_PER_ELEMENT

_CENTRE_BYTES = 8


def _machine_bytes() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def _bytes_of(node: Node) -> int:
    return node.size * (_CENTRE_BYTES if node.kind is Kind.GIVEN else BYTES_PER_ELEMENT)


def foreseen_elements(op: Any, arguments: Sequence[Any], inputs: Sequence[Tensor]) -> int:
    """Of the op's result, for those ops whose result can be far larger than the memory of their inputs."""
    name = op.overloadpacket.__name__
    if torch.Tag.pointwise in op.tags or name == "_to_copy":
        return math.prod(map(max, itertools.zip_longest(*(x.shape[::-1] for x in inputs), fillvalue=1)))
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return math.prod(inputs[-2].shape[:-1]) * inputs[-1].shape[-1]
    if name == "embedding":
        return inputs[0].shape[-1] * inputs[1].numel()
    for declared, argument in zip(op._schema.arguments, arguments):
        if declared.name in ("size", "repeats") and isinstance(argument, (list, tuple)):
            return int(math.prod(argument)) * (inputs[0].numel() if declared.name == "repeats" else 1)
    return 0


class MemoryLimit:
    def __init__(self, limit: float | None) -> None:
        if limit is not None and not (isinstance(limit, (int, float)) and limit > 0):
            raise InputError(f"memory_limit must be a positive number of bytes, not {limit!r}")
        self.bytes = _machine_bytes() // 2 if limit is None else limit

    def _refuse_above(self, needed: float, place: object) -> None:
        if needed > self.bytes:
            raise InputError(
                f"judging this reference needs {needed / 1e9:.3g} GB of memory at {place}, and memory_limit is "
                f"{self.bytes / 1e9:.3g} GB: use smaller tensors, or raise it"
            )

    def require(self, elements: int, place: object) -> None:
        """For one tensor, while the reference runs. It may yet turn out to need no more than its centres."""
        self._refuse_above(elements * _CENTRE_BYTES, place)

    def peak_of(self, program: Program) -> int:
        """The most that is alive at once. Views count as copies."""
        last_use = {source: node for node in program.nodes for source in node.inputs}
        roots = set(program.roots())
        alive = peak = 0
        for node in program.nodes:
            alive += _bytes_of(node)
            # A product keeps a few more arrays in the shapes of its result and its factors.
            scratch = (
                _bytes_of(node) * 2 + sum(x.size for x in node.inputs) * 3 * _CENTRE_BYTES
                if node.kind is Kind.PRODUCT
                else 0
            )
            self._refuse_above(alive + scratch, node.call.place)
            peak = max(peak, alive + scratch)
            alive -= sum(_bytes_of(x) for x in set(node.inputs) - roots if last_use[x] is node)
        return peak
