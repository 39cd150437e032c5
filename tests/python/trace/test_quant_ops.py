"""The quantisers, against PyTorch code as users write it."""

import pytest
import torch
import torch.nn.functional as F

import kassay

FP8, FP4, E8M0 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
X = torch.randn(2, 5, 512, generator=torch.Generator().manual_seed(0)).bfloat16()
WEIGHT, RESIDUAL = X[0, 0] + 1, X.flip(1)


def groups_of(z, size):
    groups = z.float().unflatten(-1, (-1, size))
    return groups, groups.abs().amax(-1, keepdim=True)


def fp8_groups(z, size=128, round_up=False):
    groups, largest = groups_of(z, size)
    scale = largest.clamp(min=1e-10) / 448
    scale = torch.exp2(torch.ceil(torch.log2(scale))) if round_up else scale
    return {"q": (groups / scale).clamp(-448, 448).flatten(-2).to(FP8), "scale": scale}


def e2m1(z):
    size = z.abs().clamp(max=6)
    codes = torch.where(
        size < 2, (2 * size).round(), torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
    )
    codes = codes.to(torch.uint8) | z.signbit().to(torch.uint8) << 3
    return codes[..., 0::2] | codes[..., 1::2] << 4


def mxfp4(x):
    groups, largest = groups_of(x, 32)
    scale = torch.exp2(torch.floor(torch.log2(largest)) - 2)
    return {"q": e2m1((groups / scale).flatten(-2)).view(FP4), "scale": scale.squeeze(-1).to(E8M0)}


def nvfp4(x, global_scale):
    groups, largest = groups_of(x, 16)
    scale = (global_scale * (largest / 6)).clamp(max=448).to(FP8)
    return {"q": e2m1((groups * (global_scale / scale.float())).flatten(-2)), "scale": scale.squeeze(-1)}


def tiled(scale, rows, columns, split, order):
    scale = scale.flatten(0, -2).view(torch.uint8)
    padded = F.pad(scale, (0, -scale.shape[1] % columns, 0, -scale.shape[0] % rows))
    return padded.view(-1, *split[:2], padded.shape[1] // columns, *split[2:]).permute(order).flatten()


def passes(op, inputs, outputs, **parameters):
    verdict = kassay.check(op, inputs, outputs, **parameters)
    assert verdict.status == "pass", verdict
    return verdict


def failure(op, inputs, outputs, **parameters):
    verdict = kassay.check(op, inputs, outputs, **parameters)
    assert verdict.status == "fail", verdict
    return str(verdict)


def test_fp8_by_groups():
    for size in (64, 128, 512):
        passes("quant_group", {"x": X}, fp8_groups(X, size))
    outputs = fp8_groups(X)
    assert "scale[0, 0]" in failure("quant_group", {"x": X}, outputs | {"scale": outputs["scale"] * 1.00001})
    columns = outputs["scale"].view(10, 4).T.contiguous()
    passes("quant_group", {"x": X}, outputs | {"scale": columns.T})
    passes("quant_group", {"x": X}, outputs | {"scale": columns}, scale_layout="column-major")
    with pytest.raises(kassay.InputError, match=r"scale must have shape \[10, 4\].*column-major"):
        kassay.check("quant_group", {"x": X}, outputs | {"scale": columns})


def test_powers_of_two_in_every_form():
    outputs = fp8_groups(X, round_up=True)
    assert "scale_rule = round-up" in failure("quant_group", {"x": X}, outputs)
    passes("quant_group", {"x": X}, outputs, scale_rule="round-up")
    exponents = outputs["scale"].squeeze(-1).to(E8M0)
    for scale in (exponents, exponents.view(torch.uint8), exponents.view(torch.int32)):
        passes("quant_group", {"x": X}, outputs | {"scale": scale})
    outputs = fp8_groups(X, 32, round_up=True)
    assert "scale_rule = round-up" in failure(
        "quant_group", {"x": X}, outputs | {"scale": outputs["scale"].to(E8M0)}
    )


def test_mxfp4():
    outputs = mxfp4(X)
    passes("quant_group", {"x": X}, outputs)
    shuffled = tiled(outputs["scale"], 256, 8, (2, 16, 2, 4), (0, 3, 5, 2, 4, 1))
    passes("quant_group", {"x": X}, outputs | {"scale": shuffled}, scale_layout="32x8")
    pairs = outputs["q"].view(torch.uint8)
    assert "high half" in failure("quant_group", {"x": X}, outputs | {"q": pairs << 4 | pairs >> 4})
    expected = kassay.reference("quant_group", {"x": X}, dtypes={"q": FP4, "scale": E8M0})
    for name, output in outputs.items():
        assert expected[name].value.dtype == output.dtype
        assert torch.equal(expected[name].value.view(torch.uint8), output.view(torch.uint8))


def test_nvfp4():
    inputs = {"x": X, "global_scale": 448 * 6 / X.abs().max().float()}
    outputs = nvfp4(**inputs)
    passes("quant_nvfp4", inputs, outputs)
    swizzled = tiled(outputs["scale"], 128, 4, (4, 32, 4), (0, 3, 2, 1, 4))
    passes("quant_nvfp4", inputs, outputs | {"scale": swizzled}, scale_layout="128x4")
    swizzled[-1] = 1
    assert "padding" in failure("quant_nvfp4", inputs, outputs | {"scale": swizzled}, scale_layout="128x4")


def test_silu_and_mul():
    gate, up = X.chunk(2, -1)
    passes("silu_and_mul_quant_group", {"x": X}, fp8_groups(F.silu(gate.float()) * up))
    assert (
        passes("silu_and_mul_quant_group", {"x": X}, fp8_groups(F.silu(gate) * up)).convention
        == "round-then-gate"
    )
    assert "swapped" in failure("silu_and_mul_quant_group", {"x": X}, fp8_groups(F.silu(up) * gate))


def test_rmsnorm():
    inputs, scale = {"x": X, "weight": WEIGHT}, torch.tensor(0.01)
    for y in (
        F.rms_norm(X.float(), (512,), WEIGHT.float(), 1e-6),
        F.rms_norm(X, (512,), None, 1e-6) * WEIGHT,
    ):
        passes("rmsnorm_quant_group", inputs, fp8_groups(y), eps=1e-6)
        failure("rmsnorm_quant_group", inputs, fp8_groups(y * 1.01), eps=1e-6)
    total = X + RESIDUAL
    y = F.rms_norm(total.float(), (512,), WEIGHT.float(), 1e-6)
    inputs |= {"scale": scale, "residual": RESIDUAL}
    outputs = {"q": (y / scale).clamp(-448, 448).to(FP8), "residual_out": total}
    passes("rmsnorm_staticquant", inputs, outputs, eps=1e-6)
    failure("rmsnorm_staticquant", inputs | {"scale": scale * 1.001}, outputs, eps=1e-6)


def test_verify_takes_pytorchs_types_and_bytes():
    def in_bytes(x):
        return {name: output.view(torch.uint8) for name, output in mxfp4(x).items()}

    def in_words(x, scale_layout):
        return mxfp4(x) | {"scale": mxfp4(x)["scale"].view(torch.int32)}

    def in_place(x, q, scale):
        assert (q.dtype, scale.dtype) == (FP4, E8M0)
        q.view(torch.uint8)[:], scale.view(torch.uint8)[:] = in_bytes(x).values()

    def fp8_bytes(x, global_scale):
        return [output.view(torch.uint8) for output in nvfp4(x, global_scale).values()]

    mx = "quant_group/bf16-e2m1-e8m0/m=3,n=128,pad=1,offset=1"
    for case, kernel in (
        (mx, mxfp4),
        (mx, in_bytes),
        (mx, in_place),
        (mx + ",scale_layout=packed", in_words),
        ("quant_nvfp4/bf16/m=3,n=48,pad=1", fp8_bytes),
    ):
        report = kassay.verify(case, kernel, device="cpu")
        assert [result.status for result in report.cases] == ["pass"], report


def test_the_words_of_libraries():
    x = torch.randn(4, 256).bfloat16()
    for word in ("rceil", "UE8M0", "round_up"):
        passes("quant_group", {"x": x}, fp8_groups(x, round_up=True), scale_rule=word, scale_layout="linear")
    passes("quant_group", {"x": x}, fp8_groups(x, 256), group=0)
    with pytest.raises(kassay.InputError, match=r"'eps' \(valid: .*amax_floor"):
        kassay.check("quant_group", {"x": x}, fp8_groups(x), eps=1e-10)


@pytest.mark.parametrize(("dtype", "qmax"), [(torch.float8_e4m3fnuz, 240), (torch.int8, 127)])
def test_smoke_reaches_a_kernel_of_one_format(dtype, qmax):
    def kernel(x):
        z = F.pad(x.float(), (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128))
        scale = (z.abs().amax(-1, keepdim=True) / qmax).clamp(min=2.0**-126)
        codes = (z / scale).clamp(-qmax, qmax).flatten(-2)[:, : x.shape[-1]]
        return (codes if dtype.is_floating_point else codes.round()).to(dtype), scale[..., 0]

    assert len((report := kassay.verify("quant_group", kernel, device="cpu")).passed) >= 3 and report.ok
