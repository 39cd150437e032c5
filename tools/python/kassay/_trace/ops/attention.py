"""Scaled dot-product attention and its gradients, on each of PyTorch's back ends."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from kassay._trace.tracing import RECIPES

_PREFIX = "_scaled_dot_product_"
FORWARD = [
    _PREFIX + name
    for name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
]


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[-3] == heads else x.repeat_interleave(heads // x.shape[-3], -3)


def _scale(q: Tensor, scale: float | None) -> float:
    return q.shape[-1] ** -0.5 if scale is None else scale


def _scores(
    q: Tensor, k: Tensor, bias: Tensor | None, causal: bool, scale: float | None, from_end: bool = False
) -> Tensor:
    """`from_end`: the last query sees all keys. Otherwise the first query sees the first key."""
    scores = q @ _for_each_head(k, q.shape[-3]).mT * _scale(q, scale)
    if bias is not None:
        scores = scores + bias
    if causal:
        queries, keys = scores.shape[-2:]
        hidden = torch.ones(queries, keys, dtype=torch.bool, device=q.device).triu(
            1 + (keys - queries if from_end else 0)
        )
        scores = scores.masked_fill(hidden, -math.inf)
    return scores


@RECIPES.add("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return x.softmax(dim).masked_fill((x == -math.inf).all(dim, keepdim=True), 0)


def _forward(scores: Tensor, v: Tensor, may_hide_all: bool) -> tuple[Tensor, Tensor]:
    weights = _safe_softmax(scores, -1) if may_hide_all else scores.softmax(-1)
    return weights @ _for_each_head(v, scores.shape[-3]), scores.logsumexp(-1)


@RECIPES.add(FORWARD[0])
def _on_cpu(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    return _forward(_scores(q, k, attn_mask, is_causal, scale), v, attn_mask is not None)


@RECIPES.add(FORWARD[1])
def _flash(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0, is_causal: bool = False, *_: Any, scale: Any = None
) -> Any:
    return _forward(_scores(q, k, None, is_causal, scale, from_end=True), v, q.shape[-2] > k.shape[-2])


@RECIPES.add(*FORWARD[2:])
def _with_bias(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Any,
    with_lse: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    *_: Any,
    scale: Any = None,
) -> Any:
    return _forward(_scores(q, k, bias, is_causal, scale), v, bias is not None)


def _backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, scores: Tensor, scale: float | None
) -> tuple[Tensor, ...]:
    heads = q.shape[-3]

    def over_groups(x: Tensor, like: Tensor) -> Tensor:
        return x if like.shape[-3] == heads else x.unflatten(-3, (like.shape[-3], -1)).sum(-3)

    weights = _safe_softmax(scores, -1)
    of_scores = weights * (grad @ _for_each_head(v, heads).mT - (grad * out).sum(-1, keepdim=True))
    of_q = of_scores @ _for_each_head(k, heads) * _scale(q, scale)
    return (
        of_q,
        over_groups(of_scores.mT @ q * _scale(q, scale), k),
        over_groups(weights.mT @ grad, v),
        of_scores,
    )


@RECIPES.add(FORWARD[0] + "_backward")
def _backward_on_cpu(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    *rest: Any,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    return _backward(grad, q, k, v, out, _scores(q, k, attn_mask, rest[2], scale), scale)


@RECIPES.add(FORWARD[1] + "_backward")
def _flash_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, *rest: Any, scale: Any = None
) -> Any:
    return _backward(grad, q, k, v, out, _scores(q, k, None, rest[6], scale, from_end=True), scale)


@RECIPES.add(FORWARD[2] + "_backward")
def _efficient_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Any, out: Tensor, *rest: Any, scale: Any = None
) -> Any:
    return _backward(grad, q, k, v, out, _scores(q, k, bias, len(rest) > 5 and rest[5], scale), scale)


@RECIPES.add(FORWARD[3] + "_backward")
def _cudnn_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, *rest: Any, scale: Any = None
) -> Any:
    return _backward(grad, q, k, v, out, _scores(q, k, rest[3], rest[9], scale), scale)
