"""Shifts and masks of computed integers, with which quantisers pack their codes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from kassay._trace.program import Ref
from kassay._trace.tracing import RECIPES, RULES, Tracing

_SHORT = 32


def whole_if_integer(t: Tracing, ref: Ref, out: Tensor, op: Any, *arguments: Any, **named: Any) -> Any:
    """Declines if the op has wrapped around on these arguments, which no rule follows."""
    if out.dtype.is_floating_point:
        return ref
    wide = [x.long() if isinstance(x, Tensor) else x for x in arguments]
    fits = out.dtype != torch.bool and (
        out.element_size() >= 4 or torch.equal(op(*wide, **named), out.long())
    )
    return t.step("round", ref) if fits else NotImplemented


def _quotient(t: Tracing, x: Ref, divisor: int) -> Ref:
    return t.step("floor", t.step("multiply", x, t.read(1 / divisor)))


@RULES.add("__lshift__", "bitwise_left_shift", "__rshift__", "bitwise_right_shift")
def _shift(t: Tracing, op: Any, out: Tensor, x: Any, bits: Any) -> Any:
    if not isinstance(bits, int) or not 0 <= bits < 32:
        return NotImplemented
    if "rshift" in op.__name__ or "right" in op.__name__:
        return _quotient(t, t.read(x), 1 << bits)
    return whole_if_integer(t, t.step("multiply", t.read(x), t.read(1 << bits)), out, op, x, bits)


def bit_fields(t: Tracing, name: str, a: Any, b: Any) -> Any:
    """The low bits of `a`, or the union of two fields that have no bit in common."""
    if name == "and" and isinstance(b, int) and b > 0 and b & (b + 1) == 0:
        high = t.step("multiply", _quotient(t, t.read(a), b + 1), t.read(b + 1))
        return t.step("round", t.step("subtract", t.read(a), high))
    if name in ("or", "xor") and not (a & b).any():
        return t.step("round", t.step("add", t.read(a), t.read(b)))
    return NotImplemented


@RECIPES.add("searchsorted")
def _searchsorted(
    table: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Any:
    """It compares each value with a whole row of the table, so one of the two must be short."""
    if not isinstance(x, Tensor) or x.dim() == 0 or table.numel() == 0:
        return NotImplemented
    if min(table.shape[-1], x.numel() // table[..., 0].numel()) > _SHORT:
        return NotImplemented
    x, table = x[..., None], table[..., None, :]
    return (x >= table if right or side == "right" else x > table).sum(-1)


@RECIPES.add("bucketize")
def _bucketize(x: Any, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Any:
    # A long table would need a value for each of its entries.
    if not isinstance(x, Tensor) or len(boundaries) > _SHORT:
        return NotImplemented
    return (x[..., None] >= boundaries if right else x[..., None] > boundaries).sum(-1)
