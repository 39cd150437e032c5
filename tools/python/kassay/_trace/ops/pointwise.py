"""Elementwise ops that are one error rule, or a few."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kassay._trace import values
from kassay._trace.ops.integers import bit_fields, whole_if_integer
from kassay._trace.program import Context, Kind, Node, Ref, Step
from kassay._trace.tracing import RULES, Tracing, is_integer

_FUNCTIONS = "sqrt rsqrt exp log expm1 log1p sigmoid tanh erf sin cos silu".split()
_FP32 = torch.finfo(torch.float32)


@RULES.add(*_FUNCTIONS)
def _function(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Ref:
    return t.step(op.overloadpacket.__name__, t.argument(x))


@RULES.add("gelu")
def _gelu(t: Tracing, op: Any, out: Tensor, x: Tensor, approximate: str = "none") -> Ref:
    return t.step("gelu_tanh" if approximate == "tanh" else "gelu", t.argument(x))


@RULES.add("softplus")
def _softplus(t: Tracing, op: Any, out: Tensor, x: Tensor, beta: float = 1, threshold: float = 20) -> Ref:
    scaled = t.argument(x) if beta == 1 else t.step("multiply", t.argument(x), t.argument(beta))
    smooth = t.step("softplus", scaled)
    smooth = smooth if beta == 1 else t.step("divide", smooth, t.argument(beta))
    return t.step("where", t.step("less", t.read(threshold), scaled), t.argument(x), smooth)


def _half_width(product: Node) -> int:
    """Of a factor that was joined from two halves, as a rotary embedding's is."""
    for factor in product.inputs:
        while factor.kind is Kind.POINT or factor.keeps_order:
            factor = factor.inputs[-1]
        if factor.half_width and factor.size == product.size:
            return 0 if product.shape[-1] % (2 * factor.half_width) else factor.half_width
    return 0


def _half_by_half(t: Tracing, *terms: Ref) -> Sequence[Ref]:
    """A kernel has an expression for each half. Its compiler rounds one product of each, and fuses the other."""
    are_products = all(x.pending and x.node.step and x.node.step.rule == "multiply" for x in terms)
    if not are_products or len({x.node.shape for x in terms}) > 1:
        return terms
    width, shape = max(_half_width(x.node) for x in terms), terms[0].node.shape
    if not width:
        return terms
    in_first = t.given(torch.arange(shape[-1], device="cpu") // width % 2 == 0).node
    return [
        Ref(t.each_element(Kind.MOVE, Step("where"), [in_first, t.point(x), t.point(x)], shape))
        for x in terms
    ]


@RULES.add("add", "sub", "rsub")
def _add(t: Tracing, op: Any, out: Tensor, a: Any, b: Any, alpha: float = 1) -> Any:
    name = op.overloadpacket.__name__
    first, second = _half_by_half(t, *(t.argument(x) for x in ((b, a) if name == "rsub" else (a, b))))
    if alpha != 1:
        second = t.step("multiply", second, t.argument(alpha))
    return whole_if_integer(
        t, t.step("add" if name == "add" else "subtract", first, second), out, op, a, b, alpha=alpha
    )


@RULES.add("mul")
def _mul(t: Tracing, op: Any, out: Tensor, a: Any, b: Any) -> Any:
    first, second = t.argument(a), t.argument(b)
    product = t.step("square", first) if first == second else t.step("multiply", first, second)
    return whole_if_integer(t, product, out, op, a, b)


@RULES.add("div")
def _div(t: Tracing, op: Any, out: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    quotient = t.step("divide", t.argument(a), t.argument(b))
    return t.step(rounding_mode, quotient) if rounding_mode else quotient


@RULES.add("reciprocal")
def _reciprocal(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Ref:
    return t.step("divide", t.read(1), t.argument(x))


@RULES.add("pow")
def _pow(t: Tracing, op: Any, out: Tensor, base: Any, exponent: Any) -> Any:
    if not out.dtype.is_floating_point:
        return NotImplemented
    if (
        isinstance(exponent, Tensor)
        and exponent.numel() == 1
        and not t.storages.is_traced(exponent)
        and isinstance(base, Tensor)
    ):
        exponent = exponent.item()
    # An exponent that the op may round is as uncertain as a computed one.
    if isinstance(exponent, Tensor) or (t.call.inside and exponent * 2 % 1):
        if isinstance(exponent, Tensor) and not bool(torch.as_tensor(base > 0).all()):
            t.refuse("has no error rule for a tensor of exponents with a base that is not positive")
        logarithm = t.step("log", t.argument(base)) if isinstance(base, Tensor) else t.read(math.log(base))
        return t.step("exp", t.step("multiply", t.argument(exponent), logarithm))
    x = t.argument(base)
    if exponent in (0, 1):
        return t.expand(x if exponent else t.read(1), out.shape)
    if exponent in (2, 3, -2):
        square = t.step("square", x)
        return (
            square
            if exponent == 2
            else t.step("multiply", square, x)
            if exponent == 3
            else t.step("divide", t.read(1), square)
        )
    if exponent in (0.5, -0.5):
        return t.step("sqrt" if exponent > 0 else "rsqrt", x)
    return t.step("power", x, numbers=[exponent])


@RULES.add("neg", "abs")
def _sign(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Any:
    if is_integer(out.dtype) and out.element_size() < 4:
        return NotImplemented
    return t.select("negate" if op.overloadpacket.__name__ == "neg" else "absolute", [t.read(x)], out.dtype)


@RULES.add("maximum", "minimum")
def _extreme(t: Tracing, op: Any, out: Tensor, a: Tensor, b: Tensor) -> Ref:
    return t.select(op.overloadpacket.__name__, [t.read(a), t.read(b)], out.dtype)


@RULES.add("clamp", "clamp_min")
def _clamp(t: Tracing, op: Any, out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> Ref:
    ref = t.read(x)
    for rule, limit in (("maximum", min), ("minimum", max)):
        if limit is not None:
            ref = t.select(rule, [ref, t.read(limit)], out.dtype)
    return ref


@RULES.add("clamp_max")
def _clamp_max(t: Tracing, op: Any, out: Tensor, x: Tensor, limit: Any) -> Ref:
    return _clamp(t, op, out, x, max=limit)


@RULES.add("relu")
def _relu(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Ref:
    return _clamp(t, op, out, x, 0)


@RULES.add("hardtanh")
def _hardtanh(t: Tracing, op: Any, out: Tensor, x: Tensor, min_val: float = -1, max_val: float = 1) -> Ref:
    return _clamp(t, op, out, x, min_val, max_val)


@RULES.add("floor", "ceil", "trunc")
def _whole(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Ref:
    return t.step(op.overloadpacket.__name__, t.read(x))


@RULES.add("round")
def _round(t: Tracing, op: Any, out: Tensor, x: Tensor, decimals: int = 0) -> Any:
    if decimals != 0:
        return NotImplemented

    def nearest(context: Context, value: Tensor) -> Tensor:
        return values.each_element(
            {"": "round", "ties-away": "round_ties_away", "truncate": "trunc"}[context.plan.mode], value
        )

    node = t.node(Kind.STEP, out.shape, [t.use(t.read(x))], nearest)
    node.breaks_ties = True
    return Ref(node)


@RULES.add("lt", "le", "gt", "ge", "eq", "ne")
def _compare(t: Tracing, op: Any, out: Tensor, a: Any, b: Any) -> Ref:
    name = op.overloadpacket.__name__
    first, second = t.argument(a), t.argument(b)
    if name in ("eq", "ne"):
        same = t.is_zero(t.step("is_nan", first)) if first == second else t.step("equal", first, second)
        return same if name == "eq" else t.is_zero(same)
    ordered = (first, second) if name[0] == "l" else (second, first)
    return t.step("less" if name[1] == "t" else "less_or_equal", *ordered)


@RULES.add("isnan")
def _isnan(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Ref:
    return t.step("is_nan", t.read(x))


@RULES.add("signbit")
def _signbit(t: Tracing, op: Any, out: Tensor, x: Tensor) -> Any:
    def compute(_: Context, value: Tensor) -> Tensor:
        """A computed zero or NaN may have either sign."""
        centre, lo, hi = values.with_fields(value, values.BOUND_FIELDS)[: values.BOUND_FIELDS]
        signs = torch.stack([centre.signbit(), (hi < 0) & ~centre.isnan(), ~(lo > 0) | centre.isnan()])
        return signs.double()

    if not t.storages.is_traced(x):
        return NotImplemented
    return Ref(t.node(Kind.STEP, out.shape, [t.use(t.read(x))], compute))


@RULES.add("frexp")
def _frexp(t: Tracing, op: Any, out: Any, x: Tensor) -> tuple[Ref, Ref]:
    def exponents(magnitude: Tensor) -> Tensor:
        return magnitude[: values.BOUND_FIELDS].frexp().exponent.double()

    def for_normal_numbers(magnitude: Tensor, result: Tensor) -> Tensor:
        """Subnormals may be flushed, and the exponent of Inf or NaN is not specified."""
        lo, hi = magnitude[1:3] if len(magnitude) > 1 else magnitude[[0, 0]]
        is_normal = (lo >= _FP32.tiny) & (hi <= _FP32.max) & magnitude[0].isfinite()
        is_open = ~is_normal & (hi != 0)
        return values.unjudged_where(is_open, result) if is_open.any() else result

    def scales(_: Context, magnitude: Tensor) -> Tensor:
        falling = (-exponents(magnitude)).exp2()
        return for_normal_numbers(magnitude, falling[[0, 2, 1][: len(falling)]])

    value = Ref(t.use(t.read(x)))
    size = [t.select("absolute", [value], x.dtype).node]
    mantissa = t.step("multiply", value, Ref(t.node(Kind.STEP, x.shape, size, scales)))
    return mantissa, Ref(t.node(Kind.STEP, x.shape, size, lambda _, m: for_normal_numbers(m, exponents(m))))


def truth(t: Tracing, x: Tensor) -> Ref:
    return t.cast(t.read(x), x.dtype, torch.bool)


@RULES.add(
    "logical_not",
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_not",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
)
def _logic(t: Tracing, op: Any, out: Tensor, *xs: Any) -> Any:
    name = op.overloadpacket.__name__.split("_")[1]
    if out.dtype != torch.bool:
        return bit_fields(t, name, *xs) if len(xs) == 2 and isinstance(xs[0], Tensor) else NotImplemented
    if not all(isinstance(x, Tensor) for x in xs):
        return NotImplemented
    refs = [truth(t, x) for x in xs]
    if name in ("and", "or"):
        return t.step("minimum" if name == "and" else "maximum", *refs)
    return t.is_zero(refs[0] if name == "not" else t.step("equal", *refs))
