"""PyTorch's matrix products, as peers of the built-in kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import kassay

import pytorch_gemm


def gemm_peers(case: kassay.Case, given: dict[str, Any]) -> dict[str, Callable[[], object]]:
    """Scales are laid out beforehand. The int8 peer gives integer sums, and applies no scales."""
    a, b = given["a"], given["b"]
    if case.op == "gemm":
        return {"cuBLAS": partial(F.linear, a, b, given.get("bias"))}
    if case.op == "gemm_grouped":
        return {"torch._grouped_mm": partial(torch._grouped_mm, a, b.mT, given["offsets"][1:].int())}
    if a.dtype == torch.int8:
        return {"torch._int_mm": partial(torch._int_mm, a, b.T)}
    blocks = given["a_block_k"], given["b_block_n"], given["b_block_k"]
    scales = pytorch_gemm.scales_for_cublas(len(a), len(b), given["a_scale"], given["b_scale"], blocks)
    return {"torch._scaled_mm": partial(torch._scaled_mm, a, b.T, *scales, out_dtype=torch.bfloat16)}
