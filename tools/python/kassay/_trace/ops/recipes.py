"""Other ops in terms of simpler ones, where PyTorch has no decomposition or one that would judge less."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kassay._trace.tracing import RECIPES, STEPWISE_RECIPES, dims_of

RECIPES.update(
    exp2=lambda x: (x * math.log(2)).exp(),
    log2=lambda x: x.log() / math.log(2),
    log10=lambda x: x.log() / math.log(10),
    erfc=lambda x: 1 - x.erf(),
    sinh=lambda x: (x.exp() - (-x).exp()) / 2,
    cosh=lambda x: (x.exp() + (-x).exp()) / 2,
    tan=lambda x: x.sin() / x.cos(),
    frac=lambda x: x - x.trunc(),
    # PyTorch's decompositions of these import Dynamo, which takes seconds.
    leaky_relu=lambda x, negative_slope=0.01: torch.where(x > 0, x, x * negative_slope),
    elu=lambda x, alpha=1, scale=1, input_scale=1: torch.where(
        x > 0, x * scale, (x * input_scale).expm1() * (alpha * scale)
    ),
    hardsigmoid=lambda x: (x + 3).clamp(0, 6) / 6,
    hardswish=lambda x: x * (x + 3).clamp(0, 6) / 6,
    mish=lambda x: x * F.softplus(x).tanh(),
    isinf=lambda x: x.abs() == math.inf,
    isposinf=lambda x: x == math.inf,
    isneginf=lambda x: x == -math.inf,
    fmax=lambda a, b: torch.where(a.isnan(), b, torch.where(b.isnan(), a, torch.maximum(a, b))),
    fmin=lambda a, b: torch.where(a.isnan(), b, torch.where(b.isnan(), a, torch.minimum(a, b))),
    aminmax=lambda x, dim=None, keepdim=False: (
        x.amin(dims_of(dim, x.dim()), keepdim),
        x.amax(dims_of(dim, x.dim()), keepdim),
    ),
    logaddexp=lambda a, b: torch.stack(torch.broadcast_tensors(a, b), -1).logsumexp(-1),
    addcmul=lambda x, a, b, value=1: x + value * a * b,
    addcdiv=lambda x, a, b, value=1: x + value * a / b,
    log_sigmoid_forward=lambda x: (-F.softplus(-x), None),
    log_sigmoid_backward=lambda grad, x, _: grad * (-x).sigmoid(),
    _log_softmax=lambda x, dim, _: x - x.logsumexp(dim, keepdim=True),
    remainder=lambda a, b: a - (a / b).floor() * b,
    fmod=lambda a, b: a - (a / b).trunc() * b,
    hypot=lambda a, b: (a.square() + b.square()).sqrt(),
    asinh=lambda x: (x.abs() + (x.square() + 1).sqrt()).log() * x.sign(),
    atanh=lambda x: (x.log1p() - (-x).log1p()) / 2,
    addbmm=lambda x, a, b, beta=1, alpha=1: torch.addmm(
        x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha
    ),
    copysign=lambda x, sign: torch.where(torch.as_tensor(sign, device=x.device).signbit(), -x.abs(), x.abs()),
    ldexp=lambda x, exponent: x * 2.0**exponent,
)


@RECIPES.add("sign", "sgn")
def _sign(x: Tensor) -> Tensor:
    return torch.where(x > 0, 1, torch.where(x < 0, -1, 0)).to(x.dtype)


@RECIPES.add("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    shifted, top = _below_maximum(x, dim)
    return shifted.exp().cumsum(dim).log() + top


@RECIPES.add("prod")
def _prod(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return x.flatten().cumprod(0)[-1] if dim is None else x.cumprod(dim).select(dim, -1)


@RECIPES.add("linalg_solve_triangular")
def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """By substitution, as the chunked delta rule is written."""
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        return _solve_triangular(a.flip(-2, -1), b.flip(-2), upper=False, unitriangular=unitriangular).flip(
            -2
        )
    b = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    solved = b[..., :0, :]
    for i in range(a.shape[-1]):
        row = b[..., i, :] - (a[..., i, :i, None] * solved).sum(-2) if i else b[..., 0, :]
        row = row if unitriangular else row / a[..., i, i, None]
        solved = torch.cat([solved, row[..., None, :]], -2)
    return solved


@RECIPES.add("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool_backward(grad: Tensor, x: Tensor, window: Any, *rest: Any) -> Tensor:
    rank = len(window) if len(window) > 1 else x.dim() - 2
    return torch.zeros_like(x).flatten(-rank).scatter_add(-1, rest[-1].flatten(-rank), grad.flatten(-rank))


def _below_maximum(x: Tensor, dims: Any) -> tuple[Tensor, Tensor]:
    top = x.amax(dims, keepdim=True)
    return x - top, top


@STEPWISE_RECIPES.add("_softmax")
def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    exponentials = _below_maximum(x, dim)[0].exp()
    return exponentials / exponentials.sum(dim, keepdim=True)


@STEPWISE_RECIPES.add("_log_softmax")
def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shifted, top = _below_maximum(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@STEPWISE_RECIPES.add("logsumexp")
def _logsumexp(x: Tensor, dims: Any, keepdim: bool = False) -> Tensor:
    shifted, top = _below_maximum(x, dims)
    return shifted.exp().sum(dims, keepdim=True).log() + top
