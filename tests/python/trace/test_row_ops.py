"""LayerNorm, the gated norm and the clamped SwiGLU, as PyTorch users write them."""

import pytest
import torch
import torch.nn.functional as F

import kassay

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def randn(*shape, dtype, scale=1.0, mean=0.0):
    generator = torch.Generator().manual_seed(sum(shape) + int(8 * scale))
    return (mean + scale * torch.randn(*shape, generator=generator)).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_layer_norm_passes_at_any_mean(dtype):
    weight, bias = randn(768, dtype=dtype), randn(768, dtype=dtype, scale=0.5)
    for mean in (0, 100):
        x = randn(2, 8, 768, dtype=dtype, mean=mean)
        inputs = {"x": x, "weight": weight, "bias": bias}
        assert kassay.check("layernorm", inputs, {"y": F.layer_norm(x, (768,), weight, bias)}).ok
        assert kassay.check("layernorm", {"x": x}, {"y": F.layer_norm(x, (768,))}).ok


def test_layer_norm_passes_the_suite():
    def layer_norm(x, weight, bias, eps):
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)

    report = kassay.verify("layernorm", layer_norm, device="cpu", may_alias=True)
    assert report.ok and len(report.skipped) == 1  # the graph


@pytest.mark.parametrize(
    ("dtype", "large"), [(torch.bfloat16, 400), (torch.float16, 100), (torch.float32, 100)]
)
def test_one_pass_fails_only_where_it_cancels(dtype, large):
    def verdict(mean, **options):
        x = randn(64, 768, dtype=dtype, mean=mean)
        centre = x.float().mean(-1, keepdim=True)
        variance = x.float().square().mean(-1, keepdim=True) - centre.square()
        return kassay.check(
            "layernorm", {"x": x}, {"y": ((x - centre) * (variance + 1e-5).rsqrt()).to(dtype)}, **options
        )

    assert verdict(2).ok
    assert verdict(large).status == "fail" and "mean(x²) - mean(x)²" in str(verdict(large))
    assert verdict(large, allow="one-pass").status != "fail"


def rms(v, group):
    groups = v.float().unflatten(-1, (-1, group))
    return (groups * (groups.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).flatten(-2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gated_norms_of_mamba_and_of_delta_networks(dtype):
    x, z, weight = (
        randn(2, 4, 512, dtype=dtype),
        randn(2, 4, 512, dtype=dtype, scale=2),
        randn(512, dtype=dtype),
    )
    inputs = {"x": x, "z": z, "weight": weight}
    mamba = weight * rms(x * F.silu(z.float()), 512).to(dtype)
    delta = (weight * rms(x, 128).to(dtype) * F.silu(z.float())).to(dtype)
    assert kassay.check("gated_rmsnorm", inputs, {"y": mamba}).ok
    assert kassay.check("gated_rmsnorm", inputs, {"y": delta}, group=128, norm_before_gate=True).ok
    assert "norm_before_gate = 1" in str(kassay.check("gated_rmsnorm", inputs, {"y": delta}, group=128))


@pytest.mark.parametrize("dtype", DTYPES)
def test_clamped_swiglu_of_gpt_oss_and_of_deepseek(dtype):
    x = randn(2, 4, 1024, dtype=dtype, scale=5)
    gate, up = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
    assert kassay.check("swiglu_clamped", {"x": x}, {"y": (up + 1) * (gate * torch.sigmoid(gate * 1.702))}).ok

    gate, up = x.float().chunk(2, dim=-1)
    deepseek = {"alpha": 1, "limit": 10, "addend": 0, "interleaved": False}
    right, wrong = (
        f.mul(up.clamp(-10, 10)).to(dtype) for f in (F.silu(gate.clamp(max=10)), F.silu(gate).clamp(max=10))
    )
    assert kassay.check("swiglu_clamped", {"x": x}, {"y": right}, **deepseek).ok
    if dtype == torch.float32:  # The two differ by 5e-5.
        assert "clamped = activation" in str(
            kassay.check("swiglu_clamped", {"x": x}, {"y": wrong}, **deepseek)
        )
