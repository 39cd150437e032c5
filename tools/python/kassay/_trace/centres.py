"""The centre of a node alone: what it is in f64, with no bound. That costs about what the reference does."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from kassay._trace import values
from kassay._trace.program import Context, Kind, State

OF_ELEMENTS: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in "add subtract multiply divide square sqrt rsqrt exp log expm1 log1p sigmoid tanh erf sin cos "
        "maximum minimum absolute".split()
    },
    "add_regrouped": torch.add,
    "subtract_regrouped": torch.subtract,
    "negate": torch.neg,
    "silu": F.silu,
    "gelu": lambda x: (x * -(0.5**0.5)).erfc_().mul_(x).div_(2),
    "softplus": functools.partial(F.softplus, threshold=40),
    "less": lambda a, b: (a < b).double(),
    "less_or_equal": lambda a, b: (a <= b).double(),
    "equal": lambda a, b: (a == b).double(),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}
OF_ROWS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": torch.sum,
    "maximum": torch.amax,
    "log_sum_exp": torch.logsumexp,
    "softmax": torch.softmax,
}


def centre_of(context: Context, *inputs: Tensor) -> Tensor:
    node, step = context.node, context.node.step
    if node.kind is Kind.NOISE or (node.kind is Kind.POINT and context.plan.state(node) is not State.TAKEN):
        return inputs[0]
    if node.kind is Kind.NUMBER:
        return torch.tensor([node.number], dtype=torch.float64, device="cpu")
    if node.bilinear:
        return node.bilinear(*(x[0] for x in inputs)).reshape(1, *node.shape)
    if step and step.axis is None and step.rule in OF_ELEMENTS:
        return values.expanded(OF_ELEMENTS[step.rule](*(x[0] for x in inputs))[None], node.shape)
    if step and step.axis is not None and step.rule in OF_ROWS and inputs[0].numel():
        return OF_ROWS[step.rule](inputs[0][0], step.axis).reshape(1, *node.shape)
    return without_bounds(context, node.compute(context, *inputs))


def without_bounds(context: Context, value: Tensor) -> Tensor:
    """An element that is not judged may have any number as its centre."""
    if len(value) > 1 and not context.doubt and (value[0].isfinite() & (value[2] - value[1]).isinf()).any():
        context.doubt = f"a result at {context.node.call.place} has no bound"
    return value[:1]
