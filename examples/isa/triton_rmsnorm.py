"""Compiles a Triton kernel for gfx942. That needs `pip install triton`, and no GPU, ROCm or PyTorch.

python examples/isa/triton_rmsnorm.py triton.co
CODE_OBJECT=triton.co ./verify --device isa:gfx942 --plugin build-mine/libmodule_rmsnorm.so
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def rmsnorm(x, weight, y, x_stride, y_stride, n, eps, offset, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    x += tl.program_id(0) * x_stride
    y += tl.program_id(0) * y_stride
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        values = tl.load(x + i, mask=i < n, other=0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        values = tl.load(x + i, mask=i < n).to(tl.float32)
        weights = tl.load(weight + i, mask=i < n).to(tl.float32)
        tl.store(y + i, values * scale * (weights + offset), mask=i < n)


types = ["*fp16"] * 3 + ["i64"] * 3 + ["fp32"] * 2 + ["constexpr"]
source = triton.compiler.ASTSource(rmsnorm, dict(zip(rmsnorm.arg_names, types, strict=True)), {"BLOCK": 1024})
kernel = triton.compile(source, GPUTarget("hip", "gfx942", 64), {"num_warps": 4})
Path(sys.argv[1]).write_bytes(kernel.asm["hsaco"])
print(
    f"launch it with {64 * kernel.metadata.num_warps} threads and {kernel.metadata.shared} bytes of shared memory"
)
