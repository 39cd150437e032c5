"""Triton knows MFMA's layouts from cards, so its products test them apart from our reading of the manual."""

import os

import ml_dtypes
import numpy as np
import pytest
from machine import Module, allocate

if os.environ.get("CI") != "true":
    pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def product(a, b, c, N: tl.constexpr):
    places = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c + places, tl.dot(tl.load(a + places), tl.load(b + places)).to(tl.float32))


@pytest.mark.parametrize(
    ("name", "dtype", "tile", "instruction"),
    [
        ("fp16", np.float16, 32, "v_mfma_f32_32x32x8_f16"),
        ("bf16", ml_dtypes.bfloat16, 16, "v_mfma_f32_16x16x16_bf16"),
        ("fp8e4b8", ml_dtypes.float8_e4m3fnuz, 16, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("i8", np.int8, 32, "v_mfma_i32_32x32x16_i8"),
        ("fp64", np.float64, 16, "v_mfma_f64_16x16x4_f64"),
    ],
)
def test_a_product_of_small_integers(monkeypatch, tmp_path, name, dtype, tile, instruction):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    signature = {"a": "*" + name, "b": "*" + name, "c": "*fp32", "N": "constexpr"}
    source = triton.compiler.ASTSource(product, signature, {"N": 32})
    kernel = triton.compile(
        source, GPUTarget("hip", "gfx942", 64), {"num_warps": 4, "matrix_instr_nonkdim": tile}
    )
    assert instruction in kernel.asm["amdgcn"]
    inputs, result = allocate(dtype, 2, 32, 32), allocate(np.float32, 32, 32)
    inputs[:] = integers = np.random.default_rng(0).integers(-7, 8, inputs.shape)
    module = Module(kernel.asm["hsaco"])
    module.launch("product", *inputs, result, 0, 0, block=(256, 1, 1), shared=kernel.metadata.shared)
    assert (result == integers[0] @ integers[1]).all()
