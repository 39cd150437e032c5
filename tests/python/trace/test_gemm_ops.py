"""Matrix products as PyTorch users write them, against the built-in ops."""

import kassay
import pytest
import torch
import torch.nn.functional as F

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_outliers(*shape):
    x = torch.randn(shape)
    x[..., [5, 300]] *= 2000
    return x


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "make",
    [
        torch.randn,
        torch.rand,
        with_outliers,
        lambda *shape: torch.randn(7).repeat(*shape[:-1], shape[-1] // 7),
    ],
)
def test_linear(dtype, make):
    a, b, bias = make(2, 5, 700).to(dtype), (make(96, 700) / 4000).to(dtype), torch.randn(96).to(dtype) / 100
    inputs = {"a": a, "b": b, "bias": bias}
    assert kassay.check("gemm", inputs, {"y": F.linear(a, b, bias)}).status == "pass"
    assert kassay.check("gemm", inputs, {"y": a @ b.T + bias}).status == "pass"
    assert kassay.check("gemm", inputs, {"y": F.linear(a[..., 7:], b[:, 7:], bias)}).status == "fail"


def test_a_tenth_of_a_percent_shows_with_a_bias_too():
    a, b, bias = torch.randn(4, 8192).bfloat16(), torch.randn(64, 8192).bfloat16(), torch.randn(64).bfloat16()
    y = (a.float() @ b.float().T * 1.001 + bias).bfloat16()
    assert kassay.check("gemm", {"a": a, "b": b, "bias": bias}, {"y": y}).status == "fail"


def test_fp8_by_token_and_channel():
    x, w = torch.randn(9, 512), torch.randn(40, 512)
    a_scale, b_scale = (t.abs().amax(1, keepdim=True) / 448 for t in (x, w))
    a, b = (x / a_scale).to(FP8), (w / b_scale).to(FP8)
    inputs = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}
    y = (a.float() * a_scale) @ (b.float() * b_scale).T
    assert kassay.check("gemm_scaled", inputs, {"y": y.bfloat16()}, b_block_n=1).status == "pass"
    assert kassay.check("gemm_scaled", inputs, {"y": (y * 1.003).bfloat16()}, b_block_n=1).status == "fail"
    for scales in ({}, {"b_scale": b_scale.T}, {"a_scale": a_scale[:, 0], "b_scale": b_scale[:, 0]}):
        assert kassay.check("gemm_scaled", inputs | scales, {"y": y.bfloat16()}).status == "pass"


@pytest.mark.parametrize("shape", [(3,), (3, 24), (3, 1, 24)])
def test_scales_by_expert_or_by_its_channels(shape):
    a, b, b_scale = torch.randn(6, 64).to(FP8), torch.randn(3, 24, 64).to(FP8), torch.rand(shape)
    y = (a.float().view(3, 2, 64) @ b.float().mT * b_scale.view(3, 1, -1)).flatten(0, 1)
    inputs = {"a": a, "b": b, "offsets": torch.arange(0, 8, 2), "b_scale": b_scale}
    assert kassay.check("gemm_grouped", inputs, {"y": y.bfloat16()}).status == "pass"


@pytest.mark.parametrize(("block", "scale_type"), [(32, torch.float8_e8m0fnu), (16, FP8)])
def test_fp4(block, scale_type):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    inputs, wide = {"alpha": torch.tensor(0.3)}, []
    for name, rows in (("a", 5), ("b", 24)):
        codes = torch.randint(16, (rows, 160))
        scales = (torch.rand(rows, 160 // block) * 4 + 0.25).to(scale_type)
        pairs = (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)
        inputs |= {name: pairs.view(torch.float4_e2m1fn_x2), f"{name}_scale": scales}
        wide.append(values[codes] * scales.float().repeat_interleave(block, 1))
    blocks = {"a_block_k": block, "b_block_n": 1, "b_block_k": block}
    y = wide[0] @ wide[1].T
    assert kassay.check("gemm_scaled", inputs, {"y": (y * 0.3).half()}, **blocks).status == "pass"
    assert "alpha is ignored" in str(kassay.check("gemm_scaled", inputs, {"y": y.half()}, **blocks))


def test_grouped():
    a, b = torch.randn(20, 96).bfloat16(), torch.randn(4, 24, 96).bfloat16()
    inputs = {"a": a, "b": b, "offsets": torch.tensor([0, 7, 7, 8, 20])}

    def product(counts):
        return {"y": torch.cat([F.linear(rows, w) for rows, w in zip(a.split(counts), b)])}

    assert kassay.check("gemm_grouped", inputs, product([7, 0, 1, 12])).status == "pass"
    assert "experts with no rows" in str(kassay.check("gemm_grouped", inputs, product([7, 1, 12, 0])))
