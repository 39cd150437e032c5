"""Time to a verdict against a PyTorch reference, beside the time of that reference in f64."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from verdicts import milliseconds, seconds

import kassay


def rmsnorm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-5)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


REFERENCES: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
    "RMSNorm, 1024 x 4096": (rmsnorm, [(1024, 4096), (4096,)]),
    "SwiGLU, 1024 x 4096": (lambda gate, up: F.silu(gate) * up, [(1024, 4096)] * 2),
    "Linear and GELU, 1024 x 2048 x 2048": (
        lambda x, w: F.gelu(F.linear(x, w) / 32),
        [(1024, 2048), (2048, 2048)],
    ),
    "Convolution, 8 x 64 x 64 x 64": (F.conv2d, [(8, 64, 64, 64), (64, 64, 3, 3)]),
    "Causal attention, 8 heads, 512 tokens": (causal_attention, [(1, 8, 512, 64)] * 3),
}


def reference_row(name: str, function: Callable[..., Tensor], shapes: list[Any]) -> list[str]:
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    wide = [x.double() for x in inputs]
    right, wrong = ((function(*wide) * factor).bfloat16() for factor in (1, 1.02))
    own, passing = (
        seconds(lambda: function(*wide)),
        seconds(lambda: kassay.assert_correct(function, inputs, right)),
    )
    start = time.perf_counter()
    assert kassay.check(function, inputs, wrong).status == "fail"
    return [name, milliseconds(own), milliseconds(passing), f"{time.perf_counter() - start:.1f} s"]


def reference_rows() -> Iterator[list[str]]:
    yield ["Reference, in bf16", "Itself in f64", "A pass", "A failure, with its diagnosis"]
    for name, (function, shapes) in REFERENCES.items():
        yield reference_row(name, function, shapes)
