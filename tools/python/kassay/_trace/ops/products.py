"""Sums of products: matrix products, convolutions, and the linear ops that only add."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kassay._trace import values
from kassay._trace.builder import are_related
from kassay._trace.program import Context, Inside, Kind, Node, Ref
from kassay._trace.tracing import RECIPES, RULES, Tracing

aten = torch.ops.aten
Bilinear = Callable[[Tensor, Tensor], Tensor]


def _product(
    t: Tracing,
    bilinear: Bilinear,
    factors: Sequence[tuple[Node, values.Summed]],
    shape: Sequence[int],
    partials: int,
    unit: str,
) -> Ref:
    """`partials` is how many partial sums the op rounds, if it is seen to round any."""
    (a, a_summed), (b, b_summed) = factors
    terms, shape = math.prod(most for _, most in a_summed), tuple(shape)
    narrow = t.call.narrow
    rounded = (partials, narrow) if narrow and t.call.inside is Inside.PARTIAL_SUMS else (0, torch.float32)
    related = are_related(a, b)
    accumulator = "fp8" if unit == "matrix" and (a.from_fp8 or b.from_fp8) else unit

    def compute(
        context: Context, x: Tensor, y: Tensor, bilinear: Bilinear = bilinear, shape: Sequence[int] = shape
    ) -> Tensor:
        result = values.sum_of_products(
            bilinear,
            [(x, a_summed), (y, b_summed)],
            shape,
            terms,
            accumulator,
            rounded,
            related,
            context.node.summed_later,
        )
        return values.each_element("round", result[: values.BOUND_FIELDS]) if unit == "integer" else result

    node = t.adding(Kind.PRODUCT, shape, [a, b], compute)
    node.bilinear, node.counts_roundings = bilinear, unit == "adder"
    return Ref(node)


def _on_matrix_unit(
    t: Tracing,
    bilinear: Bilinear,
    factors: Sequence[tuple[Tensor, values.Summed]],
    out: Tensor,
    partials: int,
) -> Ref:
    if not out.dtype.is_floating_point:
        return _product(
            t, bilinear, [(t.read(x).node, summed) for x, summed in factors], out.shape, 0, "integer"
        )
    nodes = [t.operand(t.read(x)) for x, _ in factors]
    if t.call.inside and t.call.narrow is None:
        nodes = [
            t.node(Kind.NOISE, node.shape, [node], lambda _, x: values.each_row("tf32", x, width=x.shape[-1]))
            for node in nodes
        ]
    return _product(
        t,
        bilinear,
        [(node, summed) for node, (_, summed) in zip(nodes, factors)],
        out.shape,
        partials,
        "matrix",
    )


def summed(
    t: Tracing, ref: Ref, add_up: Callable[[Tensor], Tensor], shape: Sequence[int], axes: values.Summed
) -> Ref:
    """For a linear map whose weights are all 0 or 1."""
    factors: list[tuple[Node, values.Summed]] = [
        (t.use(ref), axes),
        (t.given(torch.ones((), device="cpu")).node, ()),
    ]
    return _product(
        t, lambda x, one: add_up(x) * one, factors, shape, math.prod(most for _, most in axes), "adder"
    )


def _with_bias(t: Tracing, product: Ref, bias: Ref, out: Tensor) -> Ref:
    """Libraries and compilers split the bias off, and so round the product before it is added."""
    if values.is_narrow(out.dtype):
        point = t.point(Ref(product.node, out.dtype))
        point.unfused = True
        product = Ref(point)
    return t.step("add", product, bias)


@RULES.add("mm", "bmm", "mv", "dot", "vdot", "_int_mm")
def _matmul(t: Tracing, op: Any, out: Tensor, a: Tensor, b: Tensor, *_: Any, **__: Any) -> Any:
    if not out.dtype.is_floating_point and out.element_size() < 4:
        return NotImplemented
    if a.numel() == 0:
        return t.expand(t.read(0), out.shape)
    depth = a.shape[-1]
    # A library splits the depth into a few parts, of many terms each.
    return _on_matrix_unit(
        t, torch.matmul, [(a, [(-1, depth)]), (b, [(-min(b.dim(), 2), depth)])], out, math.isqrt(depth)
    )


@RULES.add("addmm", "baddbmm", "addmv")
def _addmm(
    t: Tracing,
    op: Any,
    out: Tensor,
    bias: Tensor,
    a: Tensor,
    b: Tensor,
    *_: Any,
    beta: float = 1,
    alpha: float = 1,
) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    product = _matmul(t, op, out, a, b)
    product = product if alpha == 1 else t.step("multiply", product, t.argument(alpha))
    if beta == 0:
        return product
    return _with_bias(
        t, product, t.read(bias) if beta == 1 else t.step("multiply", t.read(bias), t.argument(beta)), out
    )


def _window_axes(window: Sequence[int], first: int) -> list[tuple[int, int]]:
    return list(enumerate(window, first))


@RULES.add("convolution", "_convolution")
def _convolution(
    t: Tracing, op: Any, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    geometry = geometry[:6]
    transposed, groups = geometry[3], geometry[5]
    channels, window = x.shape[1] // groups, _window_axes(weight.shape[2:], 2)
    factors = [(x, [(1, channels), *window]), (weight, [(0 if transposed else 1, channels), *window])]
    product = _on_matrix_unit(
        t, lambda a, b: aten.convolution(a, b, None, *geometry), factors, out, weight[0, 0].numel()
    )
    if bias is None:
        return product
    return _with_bias(t, product, t.reshape(t.read(bias), (len(bias), *[1] * len(window))), out)


@RULES.add("convolution_backward")
def _convolution_backward(
    t: Tracing, op: Any, out: Any, grad: Tensor, x: Tensor, weight: Tensor, _: Any, *geometry: Any
) -> Any:
    *geometry_, wanted = geometry
    transposed, groups = geometry_[3], geometry_[5]
    x_shape, weight_shape, window = x.shape, weight.shape, _window_axes(weight.shape[2:], 2)
    channels = grad.shape[1] // groups
    places = [(0, grad.shape[0]), *_window_axes(grad.shape[2:], 2)]
    others = [0, *range(2, grad.dim())]

    def of_input(g: Tensor, w: Tensor) -> Any:
        return op(g, g.new_zeros(x_shape), w, None, *geometry_, [True, False, False])[0]

    def of_weight(g: Tensor, a: Tensor) -> Any:
        return op(g, a, g.new_zeros(weight_shape), None, *geometry_, [False, True, False])[1]

    factors = [(grad, [(1, channels), *window]), (weight, [(1 if transposed else 0, channels), *window])]
    return [
        _on_matrix_unit(t, of_input, factors, out[0], weight[0, 0].numel()) if wanted[0] else None,
        _on_matrix_unit(t, of_weight, [(grad, places), (x, places)], out[1], len(grad))
        if wanted[1]
        else None,
        summed(t, t.read(grad), lambda g: g.sum(others), out[2].shape, places) if wanted[2] else None,
    ]


@RULES.add("cumsum")
def _cumsum(t: Tracing, op: Any, out: Tensor, x: Tensor, dim: int, dtype: Any = None) -> Any:
    if not out.dtype.is_floating_point or x.dim() == 0:
        return NotImplemented
    return summed(t, t.argument(x), lambda value: value.cumsum(dim), out.shape, [(dim, x.shape[dim])])


def _ones(x: Tensor, rank: int) -> Tensor:
    return torch.ones((1, *x.shape[-rank:]), dtype=torch.float64, device="cpu")


def _pool_geometry(
    name: str, x: Tensor, arguments: Sequence[Any]
) -> tuple[Any, list[Any], Tensor, values.Summed]:
    """The forward op, its arguments for a plain sum, its divisors, and its window."""
    rank = 2 if "2d" in name else 3
    forward = aten.avg_pool2d if rank == 2 else aten.avg_pool3d
    adding = [*arguments[:5], *[[], 0, False, True][len(arguments) - 1 :], 1]
    window = list(arguments[0]) * (rank // len(arguments[0]))
    divisors = (forward(_ones(x, rank), *adding) / forward(_ones(x, rank), *arguments)).round()[0]
    return forward, adding, divisors.float(), _window_axes(window, -rank)


@RULES.add("avg_pool2d", "avg_pool3d")
def _avg_pool(t: Tracing, op: Any, out: Tensor, x: Tensor, *arguments: Any) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    forward, adding, divisors, window = _pool_geometry(op.__name__, x, arguments)
    return t.step(
        "divide",
        summed(t, t.read(x), lambda value: forward(value, *adding), out.shape, window),
        t.given(divisors),
    )


@RULES.add("avg_pool2d_backward", "avg_pool3d_backward")
def _avg_pool_backward(t: Tracing, op: Any, out: Tensor, grad: Tensor, x: Tensor, *arguments: Any) -> Ref:
    _, adding, divisors, window = _pool_geometry(op.__name__, x, arguments)
    shape = x.shape
    return summed(
        t,
        t.step("divide", t.read(grad), t.given(divisors)),
        lambda g: op(g, g.new_zeros(shape), *adding),
        shape,
        window,
    )


@RULES.add("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_avg_pool(t: Tracing, op: Any, out: Tensor, x: Tensor, size: Sequence[int]) -> Ref:
    counts, window = torch.ones((), device="cpu"), []
    for n, m in zip(x.shape[-len(size) :], size):
        lengths = [-(-(i + 1) * n // m) - i * n // m for i in range(m)]
        counts = counts[..., None] * torch.tensor(lengths, device="cpu")
        window.append(max(lengths))
    total = summed(
        t, t.read(x), lambda value: op(value, size) * counts, out.shape, _window_axes(window, -len(size))
    )
    return t.step("divide", total, t.given(counts))


def accumulated(
    t: Tracing, out: Tensor, start: Ref, source: Ref, place: Callable[[Tensor, Tensor], Tensor]
) -> Any:
    """place(zeros, source) adds each element of the source to its place."""
    if not out.dtype.is_floating_point:
        return NotImplemented
    shape = tuple(out.shape)

    def add_up(value: Tensor) -> Tensor:
        return place(value.new_zeros(shape), value)

    most = int(add_up(torch.ones(source.node.shape, dtype=torch.float64, device="cpu")).max())
    flat = t.reshape(source, [source.node.size])
    if t.call.inside:
        # An op that rounds here adds each term to the start, and never has the terms' own sum.
        size = out.numel()
        terms = t.node(
            Kind.MOVE,
            [size + flat.node.size],
            [t.use(t.reshape(start, [size])), t.use(flat)],
            lambda _, *parts: torch.cat(values.alike(parts), 1),
        )
        return summed(
            t,
            Ref(terms),
            lambda value: value[:size].view(shape) + add_up(value[size:].view(source.node.shape)),
            shape,
            [(0, most + 1)],
        )
    total = summed(
        t, flat, lambda value: add_up(value.reshape(source.node.shape)), shape, [(0, max(most, 1))]
    )
    return t.step("add", start, total)


@RULES.add("index_add")
def _index_add(
    t: Tracing, op: Any, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1
) -> Any:
    if source.numel() == 0:
        return t.read(x)
    at, terms = t.concrete(index), t.read(source)
    terms = terms if alpha == 1 else t.step("multiply", terms, t.argument(alpha))
    return accumulated(t, out, t.read(x), terms, lambda zeros, value: zeros.index_add_(dim, at, value))


@RULES.add("scatter_add", "scatter")
def _scatter_add(
    t: Tracing,
    op: Any,
    out: Tensor,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str = "add",
) -> Any:
    if reduce != "add":
        return NotImplemented
    if index.numel() == 0:
        return t.read(x)
    at = t.concrete(index)
    terms = t.read(source) if isinstance(source, Tensor) else t.expand(t.read(source), index.shape)
    return accumulated(t, out, t.read(x), terms, lambda zeros, value: zeros.scatter_add_(dim, at, value))


@RULES.add("index_put", "_unsafe_index_put")
def _index_put(
    t: Tracing, op: Any, out: Tensor, x: Tensor, indices: Sequence[Tensor | None], source: Tensor, _: bool
) -> Any:
    if source.numel() == 0:
        return t.read(x)
    at = [None if index is None else t.concrete(index) for index in indices]
    return accumulated(
        t, out, t.read(x), t.read(source), lambda zeros, value: aten.index_put_(zeros, at, value, True)
    )


def _spread_scales(scales: Tensor, shape: Sequence[int]) -> Tensor:
    """A scale for each element, from one for each block. The blocks' extents are powers of two."""
    for dim, (blocks, extent) in enumerate(zip(scales.shape, shape)):
        if blocks not in (1, extent):
            block = 1 << (-(-extent // blocks) - 1).bit_length()
            scales = scales.repeat_interleave(block, dim).narrow(dim, 0, extent)
    return scales


@RECIPES.add("_scaled_mm")
def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    if scale_result is not None or any(x.numel() > 1 and x.dim() != 2 for x in (scale_a, scale_b)):
        return NotImplemented
    scale_a, scale_b = (x.reshape(1, 1) if x.numel() == 1 else x for x in (scale_a, scale_b))
    depth, blocks = a.shape[1], max(scale_a.shape[1], scale_b.shape[0])
    block = depth if blocks == 1 else 1 << (-(-depth // blocks) - 1).bit_length()
    total = bias
    for i, first in enumerate(range(0, depth, block)):
        rows = _spread_scales(scale_a[:, min(i, scale_a.shape[1] - 1), None], (len(a), 1))
        columns = _spread_scales(scale_b[None, min(i, scale_b.shape[0] - 1)], (1, b.shape[1]))
        part = a[:, first : first + block] @ b[first : first + block] * rows * columns
        total = part if total is None else total + part
    return total


@RECIPES.add("_grouped_mm")
def _grouped_mm(
    a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, *_: Any, **__: Any
) -> Any:
    if bias is not None:
        return NotImplemented
    if offs is None:
        return a @ b
    ends = [int(end) for end in offs]
    groups = [slice(first, end) for first, end in zip([0, *ends], ends)]
    if a.dim() == b.dim():
        return torch.stack([a[:, group] @ b[group] for group in groups])
    # What lies past the last group is not defined.
    if a.dim() == 2:
        return torch.cat(
            [*(a[group] @ b[i] for i, group in enumerate(groups)), a.new_empty(len(a) - ends[-1], b.shape[2])]
        )
    return torch.cat(
        [
            *(a[i] @ b[:, group] for i, group in enumerate(groups)),
            a.new_empty(a.shape[1], b.shape[1] - ends[-1]),
        ],
        1,
    )
