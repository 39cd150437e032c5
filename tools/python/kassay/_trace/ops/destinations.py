"""Scatters in which it is open where an element lands, or which element lands last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kassay._trace import values

aten = torch.ops.aten


def contested(name: str, arguments: Sequence[Any]) -> Tensor | None:
    """Where several elements are written, of which PyTorch lets any win. None if there is no such place."""
    if name not in ("scatter", "index_copy", "index_put", "_unsafe_index_put"):
        return None
    x = arguments[0]
    counts = torch.zeros(x.shape, device=x.device)
    if name.endswith("index_put"):
        source = arguments[2]
        aten.index_put_(counts, arguments[1], counts.new_ones(()), True)
    else:
        dim, index, source = arguments[1:4]
        (counts.scatter_add_ if name == "scatter" else counts.index_add_)(
            dim, index, counts.new_ones(source.shape)
        )
    is_one_value = source.numel() == 0 or bool((source.float() == source.flatten()[0].float()).all())
    return None if is_one_value or not (counts > 1).any() else (counts > 1).cpu()


def _within_reach(moved: Tensor, at: Tensor, dim: int) -> Tensor:
    """Every place from an undecided index's least value to its greatest."""
    is_open = values.undecided(at).double()
    size = moved[0].shape[dim]
    edges = torch.zeros(
        *moved[0].shape[:dim], size + 1, *moved[0].shape[dim + 1 :], dtype=torch.float64, device="cpu"
    )
    edges.scatter_add_(dim, at[1].clamp(0, size).long(), is_open)
    edges.scatter_add_(dim, (at[2] + 1).clamp(0, size).long(), -is_open)
    return edges.cumsum(dim).narrow(dim, 0, size) > 0


def _among_ties(moved: Tensor, at: Tensor, source: Tensor, dim: int) -> Tensor:
    """For a permutation. Indices with one range are tied, and each of their places may get any of their elements."""
    size = moved[0].shape[dim]
    centre, group = at[0].long(), at[1].clamp(0, size - 1).long()

    def over_group(x: Tensor, how: str) -> Tensor:
        return x.scatter_reduce(dim, group, x, how, include_self=False).gather(dim, group)

    def landed(x: Tensor) -> Tensor:
        return torch.zeros_like(x).scatter_(dim, centre, x)

    is_open = values.undecided(at)
    is_closed = (over_group(at[0], "amin") == at[1]) & (over_group(at[0], "amax") == at[2])
    bounds = values.with_fields(source, values.BOUND_FIELDS)
    ends = [moved[0], landed(over_group(bounds[1], "amin")), landed(over_group(bounds[2], "amax"))]
    tied = torch.where(landed(is_open), *values.alike([torch.stack(ends), moved]))
    return values.unjudged_where(landed(is_open & ~is_closed.all(dim, keepdim=True)), tied)


def with_open_indices(moved: Tensor, at: Tensor, source: Tensor, dim: int) -> Tensor | None:
    """`moved` is the scatter of `source` to the centres of `at`. None if the indices cover only part of it."""
    dim %= moved.dim() - 1
    if any(a != b for axis, (a, b) in enumerate(zip(at[0].shape, moved[0].shape)) if axis != dim):
        return None
    if at[0].shape == moved[0].shape == source[0].shape and at[0].sort(dim).values.diff(dim=dim).eq(1).all():
        return _among_ties(moved, at, source, dim)
    return values.unjudged_where(_within_reach(moved, at, dim), moved)
