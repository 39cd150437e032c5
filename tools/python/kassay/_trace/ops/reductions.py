"""Ops on whole lines of a tensor: sums, extremes, softmax, sorting and max pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kassay._trace import values
from kassay._trace.ops.integers import whole_if_integer
from kassay._trace.ops.pointwise import truth
from kassay._trace.ops.products import accumulated, summed
from kassay._trace.program import Context, Inside, Kind, Node, Ref, Step
from kassay._trace.storages import snapshot
from kassay._trace.tracing import RULES, Tracing, dims_of


def _in_rows(t: Tracing, ref: Ref, dims: Any) -> Ref:
    """With those dims as one last axis."""
    shape = ref.node.shape
    last = dims_of(dims, len(shape))
    kept = [dim for dim in range(len(shape)) if dim not in last]
    rows = (*(shape[dim] for dim in kept), math.prod(shape[dim] for dim in last))
    order = [0, *(dim + 1 for dim in kept + last)]
    return t.move(ref, rows, lambda x: x.permute(order).reshape(len(x), *rows))


def _reduced(t: Tracing, rule: str, kind: Kind, rows: Node, shape: Sequence[int]) -> Node:
    node = t.adding(kind, shape, [rows], lambda _, x: values.each_row(rule, x, width=1).reshape(-1, *shape))
    node.step = Step(rule, axis=-1)
    return node


@RULES.add("sum")
def _sum(
    t: Tracing, op: Any, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    terms = t.argument(x) if out.dtype.is_floating_point else t.cast(t.read(x), x.dtype, out.dtype)
    rows = _in_rows(t, terms, dims)
    if t.call.inside is Inside.PARTIAL_SUMS:
        shape, count = tuple(out.shape), rows.node.shape[-1]
        return summed(t, rows, lambda value: value.sum(-1).reshape(shape), shape, [(-1, count)])
    return whole_if_integer(
        t,
        Ref(_reduced(t, "sum", Kind.STEP, t.use(rows), tuple(out.shape))),
        out,
        op,
        x,
        *([] if dims is None and op._overloadname == "default" else [dims, keepdim]),
    )


@RULES.add("logsumexp")
def _logsumexp(t: Tracing, op: Any, out: Tensor, x: Tensor, dims: Any, keepdim: bool = False) -> Ref:
    return Ref(_reduced(t, "log_sum_exp", Kind.STEP, t.use(_in_rows(t, t.read(x), dims)), tuple(out.shape)))


@RULES.add("_softmax", "cumprod")
def _along(t: Tracing, op: Any, out: Tensor, x: Tensor, dim: int, *_: Any, **__: Any) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    rule = "softmax" if op.overloadpacket.__name__ == "_softmax" else "running_product"
    if rule == "running_product" and t.call.inside is Inside.PARTIAL_SUMS and t.call.narrow:
        rule += f"_in_{values.NAMES[t.call.narrow]}"
    node = t.adding(Kind.STEP, out.shape, [t.use(t.read(x))], lambda _, value: values.along(rule, value, dim))
    node.counts_roundings = rule != "softmax"
    node.step = Step(rule, axis=dim) if x.dim() else None
    return Ref(node)


def _signed(t: Tracing, ref: Ref, largest: bool) -> Ref:
    return ref if largest else t.select("negate", [ref], torch.float32)


def _extreme(t: Tracing, rows: Ref, largest: bool, shape: Sequence[int]) -> Ref:
    rows = _signed(t, rows, largest)
    return _signed(t, Ref(_reduced(t, "maximum", Kind.MOVE, rows.node, tuple(shape)), rows.pending), largest)


@RULES.add("amax", "amin")
def _amax(t: Tracing, op: Any, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False) -> Ref:
    return _extreme(t, _in_rows(t, t.read(x), dims), op.overloadpacket.__name__ == "amax", out.shape)


@RULES.add("any", "all")
def _any(t: Tracing, op: Any, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False) -> Any:
    if dims == []:
        return NotImplemented
    return _extreme(t, _in_rows(t, truth(t, x), dims), op.overloadpacket.__name__ == "any", out.shape)


class _Ranking:
    """The `count` first of each row, in a result of `shape` that has them along `dim`."""

    def __init__(
        self, t: Tracing, rows: Ref, largest: bool, count: int, shape: Sequence[int], dim: int | None
    ) -> None:
        self._t, self._largest, self._count, self._shape, self._dim = t, largest, count, tuple(shape), dim
        self._keys = _signed(t, Ref(t.use(rows)), largest).node

    def _from_rows(self, rows: Tensor) -> Tensor:
        rows = rows if self._dim is None else rows.movedim(-1, self._dim + 1)
        return rows.reshape(len(rows), *self._shape)

    def _to_rows(self, result: Tensor) -> Tensor:
        rows = result.reshape(-1, *self._shape)
        rows = rows if self._dim is None else rows.movedim(self._dim + 1, -1)
        return rows.reshape(-1, *self._keys.shape[:-1], self._count)

    def positions(
        self, ties_by_index: bool = True, unsorted: Tensor | None = None, own: Tensor | None = None
    ) -> Ref:
        """If the reference returns them, later steps go on from the kernel's own choice. `unsorted` is the
        reference's choice, where any order is legal. `own` stands if they are not returned."""
        numbers, place = [self._count, ties_by_index, unsorted is not None], self._t.call.place

        def compute(context: Context, keys: Tensor) -> Tensor:
            returned = context.program.returned.get(context.node)
            if returned is None and own is not None:
                return values.exact(own)
            chosen = unsorted if returned is None or context.stored is None else context.stored[returned]
            if chosen is None:
                return self._from_rows(
                    values.each_row("ranked_positions", keys, width=self._count, numbers=numbers)
                )
            if chosen is unsorted:
                context.doubt = f"the top k at {place} may come in any order, and the reference does not return their indices"
            rows = self._to_rows(values.exact(chosen))
            return self._from_rows(
                values.each_row("chosen_positions", keys, rows, width=self._count, numbers=numbers)
            )

        node = self._t.node(Kind.STEP, self._shape, [self._keys], compute)
        node.reads_outputs = True
        return Ref(node)

    def elements(self, positions: Ref) -> Ref:
        def compute(_: Context, keys: Tensor, at: Tensor) -> Tensor:
            if len(at) == 1:
                return self._from_rows(
                    keys.gather(-1, self._to_rows(at).long().expand(len(keys), *[-1] * (keys.dim() - 1)))
                )
            return self._from_rows(
                values.each_row("ranked_values", keys, width=self._count, numbers=[self._count, 0, 0])
            )

        return _signed(
            self._t,
            Ref(self._t.node(Kind.MOVE, self._shape, [self._keys, positions.node], compute)),
            self._largest,
        )


@RULES.add("max", "min")
def _max(t: Tracing, op: Any, out: Any, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    largest, rows = op.overloadpacket.__name__ == "max", _in_rows(t, t.read(x), dim)
    if dim is None:
        return _extreme(t, rows, largest, out.shape)
    return _extreme(t, rows, largest, out[0].shape), _Ranking(
        t, rows, largest, 1, out[1].shape, None
    ).positions()


@RULES.add("argmax", "argmin")
def _argmax(t: Tracing, op: Any, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> Ref:
    largest = op.overloadpacket.__name__ == "argmax"
    return _Ranking(t, _in_rows(t, t.read(x), dim), largest, 1, out.shape, None).positions()


def _ranked(t: Tracing, out: Any, x: Tensor, dim: int, largest: bool, stable: bool, any_order: bool) -> Any:
    if x.dim() == 0:
        return NotImplemented
    if not x.dtype.is_floating_point:
        # Integers are sorted to be grouped, and the order of their many ties matters only if it is returned.
        rows = _in_rows(t, t.given(t.concrete(x)), dim)
        ranking = _Ranking(t, rows, largest, out[0].shape[dim], out[0].shape, dim % x.dim())
        return None, ranking.positions(stable, snapshot(out[1]) if any_order else None, snapshot(out[1]))
    ranking = _Ranking(
        t, _in_rows(t, t.read(x), dim), largest, out[0].shape[dim], out[0].shape, dim % x.dim()
    )
    positions = ranking.positions(stable, snapshot(out[1]) if any_order else None)
    return ranking.elements(positions), positions


@RULES.add("topk")
def _topk(
    t: Tracing, op: Any, out: Any, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return _ranked(t, out, x, dim, largest, False, not sorted and k > 1)


@RULES.add("sort")
def _sort(
    t: Tracing, op: Any, out: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> Any:
    return _ranked(t, out, x, dim, descending, bool(stable), False)


def rising(t: Tracing, function: Callable[..., Tensor], sources: Sequence[Tensor], out: Tensor) -> Ref:
    """For maxima and minima of the sources' elements: the ends of the results are those of the ends."""
    inputs, pending = t.carried([t.read(x) for x in sources], out.dtype)

    def compute(_: Context, *given: Tensor) -> Tensor:
        bounds = values.alike([x[: values.BOUND_FIELDS] for x in given])
        return torch.stack([function(*fields) for fields in zip(*bounds)])

    return Ref(t.node(Kind.MOVE, out.shape, inputs, compute), pending)


@RULES.add("cummax", "cummin", "kthvalue", "median", "adaptive_max_pool2d", "adaptive_max_pool3d")
def _order_statistic(t: Tracing, op: Any, out: Any, x: Tensor, *arguments: Any) -> Any:
    """Their indices have no rule, and stay unjudged."""
    if isinstance(out, Tensor):
        return rising(t, op, [x], out)
    positions = Ref(t.node(Kind.GIVEN, out[1].shape, (), lambda c: values.unjudged(c.node.shape)))
    return rising(t, lambda field: op(field, *arguments)[0], [x], out[0]), positions


@RULES.add("scatter_reduce")
def _scatter_reduce(
    t: Tracing,
    op: Any,
    out: Tensor,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Any:
    if reduce == "prod" or not out.dtype.is_floating_point:
        return NotImplemented
    at = t.concrete(index)
    if reduce in ("amax", "amin"):
        return rising(t, lambda a, b: op(a, dim, at, b, reduce, include_self=include_self), [x, source], out)
    counts = torch.zeros(x.shape, device="cpu").scatter_add_(dim, at, torch.ones(at.shape, device="cpu"))
    start = t.read(x) if include_self else t.step("where", t.given(counts == 0), t.read(x), t.read(0))
    total = accumulated(
        t, out, start, t.read(source), lambda zeros, value: zeros.scatter_add_(dim, at, value)
    )
    return (
        total if reduce == "sum" else t.step("divide", total, t.given((counts + include_self).clamp(min=1)))
    )


def _per_axis(numbers: Any, rank: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * rank if len(listed) == 1 else listed


@RULES.add("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    t: Tracing,
    op: Any,
    out: Any,
    x: Tensor,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Ref, Ref]:
    rank = 2 if "2d" in op.__name__ else 3
    window, stride, padding, dilation = (
        _per_axis(each, rank) for each in (window, stride or window, padding, dilation)
    )
    plane, shape, size = tuple(x.shape[-rank:]), tuple(out[0].shape), math.prod(x.shape[-rank:])

    def windows() -> Tensor:
        """For each result of a plane, the positions in its window. Padding is one past the plane's end."""
        at = torch.arange(size, device="cpu").view(plane)
        for axis in range(rank):
            reach = (window[axis] - 1) * dilation[axis] + 1
            pads = [0, 0] * (at.dim() - 1 - axis) + [padding[axis], reach + stride[axis]]
            at = F.pad(at, pads, value=size).unfold(axis, reach, stride[axis])
            at = at.narrow(axis, 0, shape[axis - rank])[..., :: dilation[axis]]
        return at.flatten(rank)

    def in_windows(value: Tensor) -> Tensor:
        padded = F.pad(value.flatten(-rank), [0, 1])
        padded[: values.BOUND_FIELDS, ..., -1] = -math.inf
        return padded[..., windows()]

    def in_plane(_: Context, within: Tensor) -> Tensor:
        within = within[: values.BOUND_FIELDS, ..., None].long()
        return (
            windows().expand(*within.shape[:-1], -1).gather(-1, within)[..., 0].clamp(max=size - 1).double()
        )

    rows = t.move(t.read(x), (*shape, math.prod(window)), in_windows)
    within = _Ranking(t, rows, True, 1, shape, None).positions()
    return _extreme(t, rows, True, shape), Ref(t.node(Kind.STEP, shape, [within.node], in_plane))
