"""The peers of the built-in attention kernels: cuDNN and FlashAttention-2, as PyTorch has them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import kassay

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def attend(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)


def merge(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    weight = torch.sigmoid(lse_a - lse_b)[..., None]
    return (weight * out_a + (1 - weight) * out_b).to(out_a.dtype), torch.logaddexp(lse_a, lse_b)


def unpaged(given: dict[str, Any]) -> list[Tensor]:
    """q, K and V as SDPA takes them, for sequences of one length."""
    batch, keys = len(given["kv_lens"]), int(given["kv_lens"][0])
    pages = given["block_table"].long()
    caches = [given[name][pages].flatten(1, 2)[:, :keys] for name in ("k_cache", "v_cache")]
    return [rows.transpose(1, 2).contiguous() for rows in (given["q"].unflatten(0, (batch, -1)), *caches)]


def attention_peers(case: kassay.Case, given: dict[str, Any]) -> dict[str, Callable[[], object]]:
    """PyTorch has no paged cache, so there the peers get a dense one, which is made before they are timed."""
    if case.op == "attention_merge":
        parts = [given[name] for name in ("out_a", "lse_a", "out_b", "lse_b")]
        return {"eager": partial(merge, *parts), "torch.compile": partial(torch.compile(merge), *parts)}
    paged = case.op == "attention_paged"
    q, k, v = unpaged(given) if paged else (given[name] for name in "qkv")
    causal = bool(given["causal"]) and q.shape[2] > 1
    return {
        name + (", dense" if paged else ""): partial(attend, backend, q, k, v, causal, given["softmax_scale"])
        for name, backend in BACKENDS.items()
    }
