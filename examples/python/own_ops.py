"""An op of your own, and a kernel for it.

verify --ops own_ops.py --kernel own_ops.py
verify golden --ops own_ops.py --out golden.h5
"""

import torch
from torch import Tensor

import kassay


@kassay.op(x="T[m,n]", gate="T[m,n]", weight="T[n]")
def gated_norm(x: Tensor, gate: Tensor, weight: Tensor, eps: float = 1e-5) -> Tensor:
    h = x.float() * torch.nn.functional.silu(gate.float())
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


@kassay.kernel(gated_norm)
def fused(x: Tensor, gate: Tensor, weight: Tensor, output: Tensor, eps: float) -> None:
    """Stands in for a Triton or CUDA kernel."""
    h = x.float() * gate / (1 + torch.exp(-gate.float()))
    output.copy_(h / torch.sqrt((h * h).sum(-1, keepdim=True) / x.shape[-1] + eps) * weight)


if __name__ == "__main__":
    report = kassay.verify(gated_norm, fused, suite="smoke")
    print(report)
    report.assert_ok()
