"""Right kernels pass however they are spelt, and an allowance for their noise excuses no bias."""

import math

import ml_dtypes
import numpy as np
import pytest

import kassay

BF16 = ml_dtypes.bfloat16
HALVES = pytest.mark.parametrize("dtype", [BF16, np.float16])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def gelu_tanh(x, t):
    return x * (t(0.5) * (t(1) + np.tanh(t(math.sqrt(2 / math.pi)) * (x + t(0.044715) * (x * x * x)))))


def gelu_tanh_factored(x, t):
    return t(0.5) * x * (t(1) + np.tanh(x * t(math.sqrt(2 / math.pi)) * (t(1) + t(0.044715) * x * x)))


def gelu(x, t):
    erfc = np.vectorize(math.erfc)
    return t(0.5) * x * erfc((-x * t(math.sqrt(0.5))).astype("f8")).astype(t)


def gelu_quick(x, t):
    return x * (t(1) / (t(1) + np.exp(-(t(1.702) * x))))


def silu(x, t):
    return x / (t(1) + np.exp(-x))


@HALVES
@pytest.mark.parametrize("spelling", [gelu_tanh, gelu_tanh_factored, gelu, gelu_quick, silu])
def test_an_activation_may_round_its_constants_too(spelling, dtype):
    op = spelling.__name__.removesuffix("_factored")
    every = np.arange(1 << 16, dtype="u2").view(dtype)
    normal = np.random.default_rng(0).normal(0, 1.5, 100_000).astype(dtype)
    for x in (every[np.abs(every.astype("f4")) < 30], normal):
        y = spelling(x, dtype)
        assert y.dtype == dtype
        kassay.assert_correct(op, {"x": x[None]}, {"y": y[None]}, allow="stepwise")
        assert not kassay.check(op, {"x": x[None]}, {"y": y[None]}).ok


@HALVES
def test_a_stepwise_activation_may_not_be_scaled(dtype):
    x = np.random.default_rng(0).normal(0, 1.5, (64, 2048)).astype(dtype)
    y = (gelu_tanh(x, dtype).astype("f4") * (1 + ml_dtypes.finfo(dtype).eps.astype("f4"))).astype(dtype)
    assert kassay.check("gelu_tanh", {"x": x}, {"y": y}, allow="stepwise").status == "fail"


def by_reciprocal(x, mean, weight, t):
    return x * (1 / np.sqrt((mean + 1e-5).astype(t).astype("f4"))).astype(t) * weight


def by_division(x, mean, weight, t):
    return x / np.sqrt(mean.astype(t) + t(1e-5)) * weight


def weight_first(x, mean, weight, t):
    return x * weight * (1 / np.sqrt(mean + 1e-5)).astype(t)


@pytest.mark.parametrize("spelling", [by_reciprocal, by_division, weight_first])
@pytest.mark.parametrize(("dtype", "rows", "n"), [(BF16, 1024, 576), (np.float16, 64, 256)])
def test_a_stepwise_norm_may_not_divide_by_one_less(spelling, dtype, rows, n):
    rng = np.random.default_rng(n)
    x, weight = rng.normal(size=(rows, n)).astype(dtype), rng.normal(size=n).astype(dtype)

    def status(divisor):
        y = spelling(x, (x * x).astype("f4").sum(1, keepdims=True) / divisor, weight, dtype)
        return kassay.check(
            "rmsnorm", {"x": x, "weight": weight}, {"y": y}, eps=1e-5, allow="stepwise"
        ).status

    assert (status(n), status(n - 1)) == ("pass", "fail")


@pytest.mark.parametrize("rounds_ranks", [False, True])
def test_a_fused_all_reduce_may_read_its_residual_back(rounds_ranks):
    case = kassay.Case("all_reduce_rmsnorm/bf16/ranks=4,m=16,n=1024/normal")
    inputs = case.inputs(tensors="numpy")
    ranks = inputs["x"].astype("f4").sum(0)
    s = (ranks.astype(BF16).astype("f4") if rounds_ranks else ranks) + inputs["residual"].astype("f4")
    r = 1 / np.sqrt((s * s).mean(1, keepdims=True) + np.float32(case.parameters["eps"]))
    y = s.astype(BF16).astype("f4") * r * inputs["weight"].astype("f4") + inputs.get(
        "bias", np.zeros(1)
    ).astype("f4")
    outputs = {
        name: np.stack([value.astype(BF16)] * 4) for name, value in {"y": y, "residual_out": s}.items()
    }
    verdict = kassay.check(case.op, inputs, outputs, **case.parameters)
    assert verdict.ok
    assert verdict.convention == ("round-ranks-reread" if rounds_ranks else "round-reread")


@pytest.mark.parametrize("reads_back", [False, True])
def test_a_stepwise_norm_behind_a_ring_may_not_divide_by_one_less(reads_back):
    rng = np.random.default_rng(0)
    x, residual, weight = (rng.normal(size=shape).astype(BF16) for shape in ((4, 256, 128), (256, 128), 128))
    s = (x[0] + x[1] + x[2] + x[3]).astype("f4") + residual.astype("f4")
    v = s.astype(BF16) if reads_back else s

    def status(divisor):
        y = by_reciprocal(v, (v * v).astype("f4").sum(1, keepdims=True) / divisor, weight, BF16).astype(BF16)
        inputs, outputs = (
            {"x": x, "residual": residual, "weight": weight},
            {"y": [y] * 4, "residual_out": [s.astype(BF16)] * 4},
        )
        options = {"eps": 1e-5, "allow": "stepwise", "all_conventions": False}
        return kassay.check("all_reduce_rmsnorm", inputs, outputs, **options).status

    assert (status(128), status(127)) == ("pass", "fail")
