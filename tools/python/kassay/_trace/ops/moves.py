"""Ops that move elements, make them or convert them. PyTorch's own op is applied to each field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from kassay._trace import values
from kassay._trace.ops.destinations import contested, with_open_indices
from kassay._trace.program import Context, Kind, Ref, Step
from kassay._trace.storages import snapshot
from kassay._trace.tracing import MOVES, Tracing

aten = torch.ops.aten

# Each with the position of its indices among its arguments.
_GATHERS = {"gather": 2, "index": 1, "_unsafe_index": 1, "index_select": 2, "embedding": 1, "take": 1}
_SCATTERS = {
    "scatter": 2,
    "index_put": 1,
    "_unsafe_index_put": 1,
    "index_copy": 2,
    "masked_scatter": 1,
    "masked_select": 1,
}
_REPEATING = (
    "repeat reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
    "_upsample_nearest_exact3d im2col"
).split()
_PLAIN = (
    "cat stack flip roll tril triu diag_embed block_diag pixel_shuffle pixel_unshuffle channel_shuffle slice_scatter "
    "select_scatter diagonal_scatter slice_backward select_backward diagonal_backward"
).split()


def _concrete_masks(t: Tracing, indices: Any) -> Any:
    """A mask decides a shape, so it cannot be left open."""
    leaves, structure = tree_flatten(indices)
    is_mask = [isinstance(x, Tensor) and x.dtype in (torch.bool, torch.uint8) for x in leaves]
    return tree_unflatten([t.concrete(x) if mask else x for x, mask in zip(leaves, is_mask)], structure)


def _moved(
    t: Tracing, op: Any, out: Tensor, arguments: Sequence[Any], named: dict[str, Any], at: int = -1
) -> Ref | None:
    """The argument `at` holds indices. Every other tensor is moved."""
    name = op.overloadpacket.__name__
    arguments = [_concrete_masks(t, x) if i == at else x for i, x in enumerate(arguments)]
    leaves, structure = tree_flatten(arguments)
    is_index = [i == at for i, argument in enumerate(arguments) for _ in tree_leaves([argument])]
    tensors = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    if not any(t.storages.is_traced(leaves[i]) for i in tensors):
        return None
    sources, indices = [i for i in tensors if not is_index[i]], [i for i in tensors if is_index[i]]
    inputs, pending = t.carried(
        [t.cast(t.read(leaves[i]), leaves[i].dtype, out.dtype) for i in sources], out.dtype
    )
    inputs += [t.read(leaves[i]).node for i in indices]
    index_types = [leaves[i].dtype for i in indices]
    repeats = name in _REPEATING or (name in _GATHERS and out.numel() > leaves[sources[0]].numel())
    leaves = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    place, shape = t.call.place, tuple(out.shape)

    def apply(data: Sequence[Tensor], positions: Sequence[Tensor]) -> Tensor:
        filled = list(leaves)
        for i, tensor in zip(
            sources + indices, [*data, *(x.to(dtype) for x, dtype in zip(positions, index_types))]
        ):
            filled[i] = tensor
        result: Tensor = op(*tree_unflatten(filled, structure), **named)
        return result

    def move(context: Context, given: Sequence[Tensor]) -> Tensor:
        data, positions = values.alike(given[: len(sources)]), given[len(sources) :]
        data = [values.shared(x) for x in data] if repeats else data
        centres = [x[0] for x in positions]
        moved = torch.stack([apply(fields, centres) for fields in zip(*data)])
        if all(len(x) == 1 for x in positions):
            return moved
        if name in _GATHERS and all(x[:3].isfinite().all() for x in positions):
            origins = [torch.arange(data[0][0].numel(), device="cpu").view(data[0].shape[1:])]
            ends = [apply(origins, [x[min(end, len(x) - 1)] for x in positions]) for end in (1, 2)]
            return values.unjudged_where(ends[0] != ends[1], moved)
        if (
            name == "scatter"
            and (widened := with_open_indices(moved, positions[0], data[1], leaves[1])) is not None
        ):
            return widened
        context.doubt = f"the indices at {place} come from a choice that a right kernel may make otherwise"
        return moved

    def compute(context: Context, *given: Tensor) -> Tensor:
        try:
            return move(context, given)
        except (IndexError, RuntimeError) as error:
            if "out of" not in str(error):
                raise
        # Computed indices, at an end of their interval or with another constant, may leave the tensor.
        return values.unjudged(shape)

    return Ref(t.node(Kind.MOVE, shape, inputs, compute), pending)


@MOVES.add(*_PLAIN, *_REPEATING, *_GATHERS, *_SCATTERS)
def _move(t: Tracing, op: Any, out: Tensor, *arguments: Any, **named: Any) -> Any:
    name = op.overloadpacket.__name__
    if name == "scatter" and named.get("reduce"):
        return NotImplemented
    if name.endswith("index_put"):
        x, indices, source = arguments[:3]
        if arguments[3:] and arguments[3]:
            return NotImplemented
        mask = indices[0]
        if len(indices) == 1 and mask.dtype == torch.bool and source.numel() == 1:
            condition = t.reshape(t.read(mask), mask.shape + (1,) * (x.dim() - mask.dim()))
            return chosen(t, condition, t.reshape(t.read(source), ()), t.read(x), out)
    if name == "scatter" and not isinstance(arguments[3], Tensor):
        op, arguments = (
            aten.scatter.src,
            (*arguments[:3], torch.full_like(arguments[2], arguments[3], dtype=out.dtype)),
        )
    moved = _moved(t, op, out, arguments, named, {**_GATHERS, **_SCATTERS}.get(name, -1))
    if moved and name in ("cat", "stack") and len(arguments[0]) == 2 and out.dim() > 0:
        width = 1 if name == "stack" else arguments[0][0].shape[-1]
        is_last = (arguments[1] if arguments[1:] else 0) % out.dim() == out.dim() - 1
        moved.node.half_width = width if is_last and 2 * width == out.shape[-1] else 0
    if (open_places := contested(name, arguments)) is None:
        return moved
    node, pending = moved or t.given(snapshot(out))
    return Ref(
        t.node(Kind.MOVE, out.shape, [node], lambda _, x: values.unjudged_where(open_places, x)), pending
    )


def chosen(t: Tracing, condition: Ref, a: Ref, b: Ref, out: Tensor) -> Ref:
    inputs, pending = t.alternatives([a, b], out.dtype)
    return Ref(t.each_element(Kind.MOVE, Step("where"), [condition.node, *inputs], out.shape), pending)


def _as_element_of(t: Tracing, x: Any, out: Tensor) -> Ref:
    if isinstance(x, Tensor):
        return t.cast(t.read(x), x.dtype, out.dtype)
    return t.stored(t.read(x), out.dtype) if out.dtype.is_floating_point else t.read(out.new_tensor(x).item())


@MOVES.add("where")
def _where(t: Tracing, op: Any, out: Tensor, condition: Tensor, a: Any, b: Any) -> Ref:
    return chosen(t, t.read(condition), _as_element_of(t, a, out), _as_element_of(t, b, out), out)


@MOVES.add("masked_fill")
def _masked_fill(t: Tracing, op: Any, out: Tensor, x: Tensor, mask: Tensor, fill: Any) -> Ref:
    return chosen(t, t.read(mask), _as_element_of(t, fill, out), t.read(x), out)


@MOVES.add("constant_pad_nd")
def _pad(t: Tracing, op: Any, out: Tensor, x: Tensor, pads: list[int], value: float = 0) -> Ref | None:
    padded = _moved(t, op, out, (x, pads, 0), {})
    if padded is None or value == 0:
        return padded
    inside = t.given(op(torch.ones(x.shape, dtype=torch.bool, device="cpu"), pads, False))
    return chosen(t, inside, padded, _as_element_of(t, value, out), out)


def _holds(dtype: torch.dtype, x: Tensor) -> bool:
    return not values.is_narrow(dtype) or torch.equal(
        x.double().nan_to_num(), x.to(dtype).double().nan_to_num()
    )


@MOVES.add("clone", "_to_copy", "lift_fresh_copy", "convert_element_type")
def converted(t: Tracing, op: Any, out: Tensor, x: Tensor, *_: Any, **__: Any) -> Ref | None:
    if not t.storages.is_traced(x):
        # Widened fp8 values stay traced, so that a product knows them.
        if x.dtype == out.dtype or (_holds(out.dtype, x) and not values.is_fp8(x.dtype)):
            return None
    elif not out.dtype.is_floating_point and out.dtype != torch.bool and out.element_size() < 4:
        # PyTorch wraps around. An element that did so here is no rounding of its source.
        numbers = x.double().nan_to_num(0)
        if not torch.equal(numbers.to(torch.int64), numbers.to(out.dtype).to(torch.int64)):
            t.concrete(x)
            return None
    return t.expand(t.cast(t.read(x), x.dtype, out.dtype), out.shape)


@MOVES.add("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def _empty(t: Tracing, op: Any, out: Tensor, *_: Any, **__: Any) -> Ref:
    return t.undefined(out.shape)


_FILLS = {"scalar_tensor": 0, "full": 1, "full_like": 1, "fill": 1, "new_full": 2}


@MOVES.add(*_FILLS)
def _full(t: Tracing, op: Any, out: Tensor, *arguments: Any, **_: Any) -> Ref | None:
    fill = arguments[_FILLS[op.overloadpacket.__name__]]
    if isinstance(fill, Tensor):
        return converted(t, op, out, fill)
    if _holds(out.dtype, torch.tensor(fill, dtype=torch.float64, device="cpu")):
        return None
    return t.expand(_as_element_of(t, fill, out), out.shape)


@MOVES.add(
    "zeros",
    "zeros_like",
    "new_zeros",
    "zero",
    "ones",
    "ones_like",
    "new_ones",
    "eye",
    "arange",
    "_efficientzerotensor",
)
def _constant(*_: Any, **__: Any) -> None:
    return None
