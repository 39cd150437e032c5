"""References that cast to e8m0, pack e2m1, or multiply fp8 values."""

import math

import kassay
import pytest
import torch
import torch.nn.functional as F

BF16, FP8, FP4, E8M0 = torch.bfloat16, torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])


def status(reference, inputs, outputs):
    verdict = kassay.check(reference, inputs, outputs, resolution=False)
    assert verdict.convention != "same-bits"
    return verdict.status


def from_exponents(exponents):
    return (exponents + 127).to(torch.uint8).view(E8M0)


SCALES = {
    "cast": lambda top: (top / 4).to(E8M0),
    "floor": lambda top: from_exponents(top.log2().floor() - 2),
    "ceiling": lambda top: (top / 6).log2().ceil().exp2().to(E8M0),
    "frexp": lambda top: from_exponents(top.frexp().exponent - 3),
}


def mxfp4(gate, up, scale_of, swapped=False):
    groups = (F.silu(gate.float()) * up).unflatten(-1, (-1, 32))
    scales = scale_of(groups.abs().amax(-1, keepdim=True))
    z = (groups / scales.float()).flatten(-2)
    codes = (torch.bucketize(z.abs(), (E2M1[1:] + E2M1[:-1]) / 2) | z.signbit().int() << 3).to(torch.uint8)
    low, high = codes[..., int(swapped) :: 2], codes[..., 1 - swapped :: 2]
    return (low | high << 4).view(FP4), scales.squeeze(-1)


@pytest.mark.parametrize("scale", SCALES)
def test_a_quantiser_to_mxfp4(scale):
    inputs = (*torch.randn(2, 16, 128).to(BF16), SCALES[scale])
    codes, scales = mxfp4(*inputs)
    assert status(mxfp4, inputs, (codes, scales)) == "pass"
    assert status(mxfp4, inputs, (codes.view(torch.uint8), scales.view(torch.uint8))) == "pass"
    assert status(mxfp4, inputs, mxfp4(*inputs, swapped=True)) == "fail"
    other = SCALES["floor" if scale in ("cast", "ceiling") else "ceiling"]
    assert status(mxfp4, inputs, mxfp4(*inputs[:2], other)) == "fail"


def test_a_cast_to_e8m0_is_never_skipped_and_may_go_either_way_at_a_tie():
    def snapped(x):
        return (x.exp().log()).to(E8M0).float()

    x = torch.tensor([1.5, 1.4, 1.6, -3.1, 20])
    for tie in (1, 2):
        assert status(snapped, (x,), torch.tensor([tie, 1, 2, 4, 16.0])) == "pass"
    for wrong in (x.abs(), torch.tensor([2, 1, 1, 4, 16.0]), torch.tensor([4, 1, 2, 4, 16.0])):
        assert status(snapped, (x,), wrong) == "fail"


def test_e8m0_at_its_ends():
    def scales(x):
        return (x * 3).to(E8M0)

    x = torch.tensor([0, math.inf, math.nan, 1e38, 1e37, 1e-38, 1, 2, 3])
    assert status(scales, (x,), scales(x)) == "pass"
    assert torch.equal(kassay.reference(scales, (x,))["output"].value, scales(x).view(torch.uint8))
    for i in range(len(x)):
        wrong = scales(x).view(torch.uint8)
        wrong[i] ^= 4
        assert status(scales, (x,), wrong) == "fail"


def test_mxfp4_weights_as_inputs():
    def linear(x, pairs, scales):
        codes = pairs.view(torch.uint8)
        table = torch.cat([E2M1, -E2M1])[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
        return x @ (table * scales.repeat_interleave(32, -1).float()).to(x.dtype).T

    x, pairs = torch.randn(16, 64).to(BF16), torch.randint(256, (32, 32), dtype=torch.uint8).view(FP4)
    scales = from_exponents(torch.randint(-3, 3, (32, 2)))
    y = linear(x.double(), pairs, scales)
    assert status(linear, (x, pairs, scales), y.to(BF16)) == "pass"
    assert status(linear, (x, pairs, scales), (y * 1.005).to(BF16)) == "fail"


def test_arithmetic_on_e8m0_is_refused():
    scales = torch.ones(4).to(E8M0)
    with pytest.raises(kassay.Unsupported, match="only be moved or converted"):
        kassay.check(torch.isnan, (scales,), scales.isnan())


def on_hoppers_unit(a, b):
    """Cuts 32 products and the sum so far to 13 bits below the largest, and moves that to fp32 every 128."""

    def cut(x, largest):
        step = torch.ldexp(torch.ones_like(largest), largest.frexp().exponent - 14)
        return (x / step).trunc() * step

    total = 0
    for run in (a.double()[:, None] * b.double()).split(128, -1):
        partial = torch.zeros_like(run[..., :1])
        for products in run.split(32, -1):
            terms = torch.cat([partial, products], -1)
            partial = cut(terms, terms.abs().amax(-1, keepdim=True)).sum(-1, keepdim=True)
            partial = cut(partial, partial)
        total = total + partial[..., 0]
    return total


FP8_DATA = {
    "signed": torch.randn,
    "positive": torch.rand,
    "shifted": lambda *shape: torch.randn(shape) + 0.5,
    "heavy tails": lambda *shape: torch.randn(shape) ** 3,
}


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("data", FP8_DATA)
def test_a_product_of_fp8_values_may_use_hoppers_unit(data, dtype):
    def linear(a, b):
        return (a.float() @ b.float().T).to(dtype)

    inputs = [FP8_DATA[data](48, 512).to(FP8) for _ in range(2)]
    y = on_hoppers_unit(*inputs)
    assert status(linear, inputs, y.to(dtype)) == "pass"
    assert status(linear, inputs, (y * (1.01 if data == "signed" else 1.04)).to(dtype)) == "fail"


def test_a_product_that_is_only_quantised_afterwards_may_not():
    def linear(a, b):
        y = a.float() @ b.float().T
        return y, y.to(FP8)

    inputs = [torch.randn(48, 512).to(FP8).to(BF16) for _ in range(2)]
    y = on_hoppers_unit(*inputs).float()
    assert status(linear, inputs, linear(*inputs)) == "pass"
    assert status(linear, inputs, (y, y.to(FP8))) == "fail"
