"""Runs a declared reference on small inputs, to learn which sizes it takes and what they cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from kassay._core import InputError
from kassay._own.declaration import Input, Op
from kassay._own.running import recorded, subject_of, torch_dtype

Sizes = dict[str, int]
_SMALL, _DIVISIBLE = 8, 768
_MOST_PROBED_ELEMENTS = 1 << 24
# One step of a reference costs as much as this many elements.
_STEP_COST = 2000


class Probe(NamedTuple):
    outputs: dict[str, Tensor]
    steps: list[int]  # the elements of each


def _filled(x: Input, sizes: Mapping[str, int], t: str, seed: int) -> Tensor:
    lo, hi = (float(sizes.get(end, end)) for end in x.range or ("-1", "1"))
    dtype, shape, generator = torch_dtype(x.dtype, t), x.shape(sizes), torch.Generator().manual_seed(seed)
    if x.distinct and math.prod(shape) > hi - lo:
        raise InputError(f"{x.name} needs more distinct values than its range has")
    values = lo + (hi - lo) * torch.rand(shape, generator=generator, device="cpu").double()
    return (values if dtype.is_floating_point else values.floor().long()).to(dtype)


class Survey:
    def __init__(self, op: Op) -> None:
        self.op = op
        self._probes: dict[tuple[object, ...], Probe] = {}
        self.base = self._find_base()
        for seed, name in itertools.product((1, 2), self.probe(self.base).outputs):
            if (
                self.probe(self.base, seed=seed).outputs[name].shape
                != self.probe(self.base).outputs[name].shape
            ):
                raise InputError(
                    f"the shape of {op.name}'s {name} depends on the data, so only kassay.check can judge it"
                )
        # A size must be a multiple of its dimension's unit.
        self.units = {dim: 1 if dim in op.sizes else self._find_unit(dim) for dim in op.dims}
        self._growth = {dim: self._find_growth(dim) for dim in op.dims}

    def probe(self, sizes: Sizes, t: str = "", seed: int = 0) -> Probe:
        t = t or self.op.dtypes[0]
        key = (t, seed, *sorted(sizes.items()))
        if key not in self._probes:
            if sum(math.prod(x.shape(sizes)) for x in self.op.inputs) > _MOST_PROBED_ELEMENTS:
                raise InputError(f"its smallest inputs have over {_MOST_PROBED_ELEMENTS} elements")
            inputs = {x.name: _filled(x, sizes, t, seed) for x in self.op.inputs}
            program = recorded(subject_of(self.op, inputs, {}))
            outputs = {output.name: output.own for output in program.outputs}
            self._probes[key] = Probe(outputs, [max(node.size, 1) for node in program.nodes])
        return self._probes[key]

    def takes(self, sizes: Sizes) -> bool:
        try:
            self.probe(sizes)
        except InputError:
            return False
        return True

    def taken_sizes(self) -> list[Sizes]:
        """Those that were tried."""
        return [dict(key[2:]) for key in self._probes if key[:2] == (self.op.dtypes[0], 0)]  # type: ignore[arg-type]

    def _candidates(self) -> Iterator[Sizes]:
        fixed = {dim: sizes[0] for dim, sizes in self.op.sizes.items()}
        free = [dim for dim in self.op.dims if dim not in fixed]
        # Each has another size, so that an output's extent shows which it follows.
        small = {dim: _SMALL * (1 + i % 3) for i, dim in enumerate(free)} | fixed
        yield small
        yield from (dict.fromkeys(free, size) | fixed for size in (_SMALL, 4 * _SMALL))
        for count in (1, 2):
            for large in itertools.combinations(reversed(free), count):
                yield small | dict.fromkeys(large, _DIVISIBLE)

    def _find_base(self) -> Sizes:
        for sizes in self._candidates():
            if self.takes(sizes):
                return sizes
        sizes = next(self._candidates())
        try:
            self.probe(sizes)
        except InputError as error:
            tried = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
            raise InputError(
                f"{self.op.name} ran on none of the sizes tried. With {tried or 'its only shapes'}, {error}. "
                'If it needs certain sizes, list them, as in sizes={"n": [96, 1536]}'
            ) from error.__cause__
        return sizes

    def _find_unit(self, dim: str) -> int:
        base = self.base[dim]
        for unit in (unit for unit in range(1, base) if base % unit == 0):
            if all(self.takes(self.base | {dim: base + k * unit}) for k in (1, 2)):
                return unit
        return base

    def _find_growth(self, dim: str) -> list[float] | None:
        """For each step, the power of the dimension that it grows with. None if there come more steps."""
        before, doubled = self.probe(self.base).steps, self.base | {dim: 2 * self.base[dim]}
        after = self.probe(doubled).steps if self.takes(doubled) else [2 * size for size in before]
        return [math.log2(b / a) for a, b in zip(before, after)] if len(after) == len(before) else None

    def cost(self, sizes: Sizes) -> float:
        """In elements that one evaluation works out."""
        steps, turns = [float(size) for size in self.probe(self.base).steps], 1.0
        for dim, powers in self._growth.items():
            ratio = sizes[dim] / self.base[dim]
            if powers is None:
                turns *= ratio
            else:
                steps = [size * ratio**power for size, power in zip(steps, powers)]
        return turns * (sum(steps) + _STEP_COST * len(steps))
