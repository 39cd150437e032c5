"""A value is an f64 tensor on the CPU with the fields on its first axis: the centre alone, or with lo and hi,
or with the three of its noise too. This module hands values to the C++ rules, and derives nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kassay import _core
from kassay._arrays import LONG_NAMES

BOUND_FIELDS = 3
BYTES_PER_ELEMENT = 48
HALVES = (torch.bfloat16, torch.float16)
NAMES = {getattr(torch, long): short for short, long in LONG_NAMES.items()}
E8M0 = getattr(torch, "float8_e8m0fnu", None)
# PyTorch has no arithmetic on these, and references make them from bytes or view them so. They are traced as bytes.
HELD_AS_BYTES = (E8M0, getattr(torch, "float4_e2m1fn_x2", None))


def is_narrow(dtype: torch.dtype | None) -> bool:
    """Whether storing an fp32 result in this type rounds it."""
    return dtype is not None and dtype.is_floating_point and dtype.itemsize < 4


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype in NAMES and dtype.is_floating_point and dtype.itemsize == 1


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().view(torch.uint8) if tensor.dtype in HELD_AS_BYTES else tensor


def _result(flat: Any, shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(flat).reshape(len(flat), *shape)


def exact(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float64)[None]


def number(x: float) -> Tensor:
    return each_element("held_in_fp32", torch.tensor([x], dtype=torch.float64, device="cpu"))


def undefined(shape: Sequence[int]) -> Tensor:
    """What memory holds before it is written: any value is right."""
    fields = torch.tensor([math.nan, -math.inf, math.inf], dtype=torch.float64, device="cpu")
    return expanded(fields, shape)


def unjudged(shape: Sequence[int]) -> Tensor:
    """There is an answer, but no bound."""
    return expanded(torch.tensor([0, -math.inf, math.inf], dtype=torch.float64, device="cpu"), shape)


def expanded(value: Tensor, shape: Sequence[int]) -> Tensor:
    missing = len(shape) + 1 - value.dim()
    return value[(slice(None), *[None] * missing)].expand(len(value), *shape)


def with_fields(value: Tensor, fields: int) -> Tensor:
    if len(value) >= fields:
        return value
    return _result(_core.with_fields(value.numpy(), fields), value.shape[1:])


def alike(values: Sequence[Tensor]) -> list[Tensor]:
    fields = max(len(value) for value in values)
    return [with_fields(value, fields) for value in values]


def shared(value: Tensor) -> Tensor:
    """For a value whose elements are about to be repeated."""
    return each_element("all_shared", value) if len(value) > BOUND_FIELDS else value


def undecided(value: Tensor) -> Tensor:
    """Where more than one value is legal."""
    return value[1] < value[2] if len(value) > 1 else torch.zeros_like(value[0], dtype=torch.bool)


def unjudged_where(mask: Tensor, value: Tensor) -> Tensor:
    value = with_fields(value, BOUND_FIELDS).clone()
    value[0] = torch.where(mask, value[0].nan_to_num(0, 0, 0), value[0])
    value[1].masked_fill_(mask, -math.inf)
    value[2].masked_fill_(mask, math.inf)
    return value


def each_element(rule: str, *values: Tensor, numbers: Sequence[float] = ()) -> Tensor:
    shape = torch.broadcast_tensors(*(value[0] for value in values))[0].shape
    return _result(
        _core.each_element(rule, [expanded(value, shape).numpy() for value in values], numbers), shape
    )


def each_row(rule: str, *values: Tensor, width: int, numbers: Sequence[float] = ()) -> Tensor:
    flat = _core.each_row(rule, [value.numpy() for value in values], width, numbers)
    return _result(flat, (*values[0].shape[1:-1], width))


def along(rule: str, value: Tensor, dim: int) -> Tensor:
    """A rule that turns each line along `dim` into one as long."""
    if value.dim() == 1:
        return along(rule, value[:, None], 0)[:, 0]
    axis = dim % (value.dim() - 1) + 1
    return each_row(rule, value.movedim(axis, -1), width=value.shape[axis]).movedim(-1, axis)


def rounded(value: Tensor, how: str, dtype: torch.dtype, mode: str) -> Tensor:
    """`how` is "taken", "blind", or "stored" for what may happen on the way out."""
    if len(value) == 1 and how != "stored" and torch.equal(value, value.to(dtype).double()):
        return value
    return _result(_core.round_rows(value.numpy(), how, NAMES[dtype], mode), value.shape[1:])


def e8m0_of(magnitude: Tensor) -> Tensor:
    """PyTorch's cast never falls, so it takes the ends of an interval to those of the codes."""
    codes = as_bytes(magnitude[:BOUND_FIELDS].float().to(E8M0)).double()
    if len(codes) == 1:
        return codes
    codes[2] = codes[2].maximum(codes[0])  # The centre may be NaN, whose code is the last.
    return unjudged_where(magnitude[1] == -math.inf, codes)


def number_of_e8m0(code: Tensor) -> Tensor:
    numbers = code[:BOUND_FIELDS].nan_to_num(0).clamp(0, 255).to(torch.uint8).view(E8M0).double()
    if len(numbers) == 1:
        return numbers
    return unjudged_where(numbers[2].isnan() & undecided(code), numbers)


def read_back(value: Tensor, stored: Tensor, dtype: torch.dtype, mode: str) -> Tensor:
    numbers = exact(stored).reshape(1, *value.shape[1:])
    return _result(_core.read_back(value.numpy(), numbers.numpy(), NAMES[dtype], mode), value.shape[1:])


def stored_range(value: Tensor, dtype: str) -> Tensor:
    return _result(_core.stored_range(value.numpy(), dtype), value.shape[1:])


# Axes that a product sums over, each with the most elements of it that meet in one result.
Summed = Sequence[tuple[int, int]]


class _Factor:
    """With its axes in the order of its memory, so that a transposed weight is not read across its rows."""

    def __init__(self, value: Tensor, summed: Summed) -> None:
        order = sorted(range(value.dim() - 1), key=lambda axis: -value.stride(axis + 1))
        self._shape = [value.shape[axis + 1] for axis in order]
        self._back = sorted(range(len(order)), key=order.__getitem__)
        counts = None
        for dim, most in summed if len(value) > 1 else ():
            if most > 1:
                along_axis = along("repeats", value[:1], dim)[:1].clamp(max=most)
                counts = along_axis if counts is None else counts * along_axis
        axes = [0, *(axis + 1 for axis in order)]
        self.arrays = value.permute(axes).numpy(), None if counts is None else counts.permute(axes).numpy()

    def shaped(self, flat: Any) -> Tensor:
        return torch.from_numpy(flat).view(self._shape).permute(self._back)


def sum_of_products(
    bilinear: Callable[[Tensor, Tensor], Tensor],
    factors: Sequence[tuple[Tensor, Summed]],
    shape: Sequence[int],
    terms: int,
    accumulator: str,
    partials: tuple[int, torch.dtype],
    related: bool,
    summed_later: bool,
) -> Tensor:
    a, b = (_Factor(*factor) for factor in factors)

    def apply(x: Any, y: Any, out: Any) -> None:
        torch.from_numpy(out).view(tuple(shape)).copy_(bilinear(a.shaped(x), b.shaped(y)))

    steps, dtype = partials
    flat = _core.sum_of_products(
        a.arrays,
        b.arrays,
        apply,
        math.prod(shape),
        terms,
        accumulator,
        steps,
        NAMES[dtype],
        related,
        summed_later,
    )
    return _result(flat, shape)
