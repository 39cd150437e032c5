"""Means, variances and the normalisations, in terms of other ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kassay._trace.tracing import RECIPES, STEPWISE_RECIPES, dims_of


@RECIPES.add("mean")
def _mean(x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    dims = dims_of(dims, x.dim())
    return x.sum(dims, keepdim) / math.prod(x.shape[dim] for dim in dims)


@RECIPES.add("var_mean")
def _var_mean(
    x: Tensor, dims: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    dims = dims_of(dims, x.dim())
    mean = _mean(x, dims, True)
    divisor = max(math.prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction), 0)
    variance = (x - mean).square().sum(dims, keepdim) / divisor
    return variance, mean.reshape(variance.shape)


@RECIPES.add("std_mean")
def _std_mean(*arguments: Any, **named: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*arguments, **named)
    return variance.sqrt(), mean


RECIPES["var"] = lambda *arguments, **named: _var_mean(*arguments, **named)[0]
RECIPES["std"] = lambda *arguments, **named: _std_mean(*arguments, **named)[0]


@RECIPES.add("linalg_vector_norm", "norm")
def _norm(
    x: Tensor, order: float | None = 2, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    dims, order = dims_of(dims, x.dim()), 2 if order is None else order
    if math.isinf(order):
        return x.abs().amax(dims, keepdim) if order > 0 else x.abs().amin(dims, keepdim)
    if order == 0:
        return (x != 0).to(x.dtype).sum(dims, keepdim)
    return ((x if order == 2 else x.abs()) ** order).sum(dims, keepdim) ** (1 / order)


def _statistics(x: Tensor, dims: Sequence[int], apart: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`apart`: the variance has its own use of the mean, which may be rounded otherwise."""
    mean = _mean(x, dims, True)
    centred = x - mean
    return x - mean if apart else centred, mean, _mean(centred.square(), dims, True)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    y = y if weight is None else y * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


def _channels(x: Tensor) -> list[int]:
    return [-1] + [1] * (x.dim() - 2)


@RECIPES.add("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    centred, mean, variance = _statistics(x, range(-len(shape), 0))
    rstd = (variance + eps).rsqrt()
    return _affine(centred * rstd, weight, bias, shape), mean, rstd


@RECIPES.add("_fused_rms_norm")
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    rstd = (
        _mean(x.square(), range(-len(shape), 0), True) + (torch.finfo(x.dtype).eps if eps is None else eps)
    ).rsqrt()
    return _affine(x * rstd, weight, None, shape), rstd


@RECIPES.add("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    plane: int,
    groups: int,
    eps: float,
    apart: bool = False,
) -> tuple[Tensor, ...]:
    centred, mean, variance = _statistics(x.reshape(batch, groups, -1), [2], apart)
    rstd = (variance + eps).rsqrt()
    return _affine((centred * rstd).reshape(x.shape), weight, bias, _channels(x)), mean, rstd


# These change their running statistics, which the recorder hands to the recipe in their own type.
BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


@RECIPES.add(*BATCH_NORMS)
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    means: Any,
    variances: Any,
    training: bool,
    momentum: float,
    eps: float,
    apart: bool = False,
) -> tuple[Tensor | None, ...]:
    shape = _channels(x)
    if training:
        centred, mean, variance = _statistics(x, [0, *range(2, x.dim())], apart)
        count = x.numel() // x.shape[1]
        for running, new in ((means, mean), (variances, variance * (count / max(count - 1, 1)))):
            if running is not None:
                running.copy_((1 - momentum) * running.to(x.dtype) + momentum * new.flatten())
    else:
        mean, variance = (each.to(x.dtype).reshape(shape) for each in (means, variances))
        centred = x - mean
    rstd = (variance + eps).rsqrt()
    return _affine(centred * rstd, weight, bias, shape), mean, rstd, None


STEPWISE_RECIPES.update(dict.fromkeys(BATCH_NORMS, functools.partial(_batch_norm, apart=True)))
STEPWISE_RECIPES["native_group_norm"] = functools.partial(_group_norm, apart=True)
