"""rope, causal_conv1d and moe_route, as PyTorch users write them."""

import itertools

import kassay
import pytest
import torch
import torch.nn.functional as F

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def passed(verdict):
    assert verdict.status == "pass", verdict
    return verdict.convention


def rotate(x, cos_sin, positions):
    cos, sin = (half.repeat(1, 2)[positions].unsqueeze(-2).to(x.dtype) for half in cos_sin.chunk(2, -1))
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


@pytest.mark.parametrize("dtype", DTYPES)
def test_rope(dtype):
    angles = torch.outer(torch.arange(64.0), 1e4 ** -torch.linspace(0, 1, 32))
    table = torch.cat([angles.cos(), angles.sin()], -1)
    x, positions = torch.randn(2, 9, 4, 64).to(dtype), torch.randint(63, (2, 9))

    def check(y, cos_sin=table):
        return kassay.check("rope", {"x": x, "cos_sin": cos_sin, "positions": positions}, {"y": y})

    eager = "round-once" if dtype == torch.float32 else "round-products"
    assert passed(check(rotate(x, table, positions))) == eager
    assert passed(check(rotate(x, table, positions), table.to(dtype))) == eager
    assert passed(check(rotate(x.float(), table, positions).to(dtype))) == "round-once"
    assert "one too high" in check(rotate(x, table, positions + 1)).diagnosis
    assert check(rotate(x, table, positions) * 1.004).status == "fail"


def convolve(x, weight, cu_seqlens, bias=None, initial_state=None, activation="none"):
    outputs, states = [], []
    for b, (start, end) in enumerate(itertools.pairwise(cu_seqlens.tolist())):
        history = x.new_zeros(weight[:, 1:].shape) if initial_state is None else initial_state[b]
        line = torch.cat([history, x[start:end].T], -1)
        states.append(line[:, end - start :])
        if end > start:
            outputs.append(F.conv1d(line, weight.unsqueeze(1), bias, groups=len(weight)).T)
    y = torch.cat(outputs)
    return {"y": F.silu(y) if activation == "silu" else y, "final_state": torch.stack(states)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_causal_conv1d(dtype):
    shapes = {"x": (40, 48), "weight": (48, 4), "bias": (48,), "initial_state": (4, 48, 3)}
    inputs = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
    inputs["cu_seqlens"] = torch.tensor([0, 2, 2, 31, 40])
    passed(kassay.check("causal_conv1d", inputs, convolve(**inputs)))
    passed(kassay.check("causal_conv1d", inputs, convolve(**inputs, activation="silu"), activation="silu"))
    forgetful = convolve(**inputs | {"initial_state": None})
    assert "initial_state is ignored" in kassay.check("causal_conv1d", inputs, forgetful).diagnosis


def route(logits, k, bias=None, scoring="softmax", groups=1, top_groups=1, renormalise=False, factor=1.0):
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    keys = (scores if bias is None else scores + bias).unflatten(-1, (groups, -1))
    merits = keys.amax(-1) if bias is None else keys.topk(2).values.sum(-1)
    dropped = torch.ones_like(merits, dtype=torch.bool).scatter(-1, merits.topk(top_groups).indices, False)
    ids = keys.masked_fill(dropped.unsqueeze(-1), -torch.inf).flatten(-2).topk(k, sorted=False).indices
    weights = scores.gather(-1, ids)
    if renormalise:
        weights = weights / weights.sum(-1, keepdim=True)
    return {"ids": ids, "weights": (weights * factor).float()}


@pytest.mark.parametrize("dtype", DTYPES)
def test_moe_route(dtype):
    logits = torch.randn(64, 64).to(dtype)
    weights, ids = logits.softmax(-1).topk(6)
    passed(kassay.check("moe_route", {"logits": logits}, {"ids": ids, "weights": weights}))
    top, ids = logits.topk(4)
    for weights in (top.softmax(-1), top.softmax(-1).float(), top.float().softmax(-1)):
        outputs = {"ids": ids, "weights": weights}
        passed(kassay.check("moe_route", {"logits": logits}, outputs, renormalise=True))

    recipe = {"scoring": "sigmoid", "groups": 8, "top_groups": 3, "renormalise": True, "factor": 2.5}
    for bias in (torch.randn(64) / 8, torch.randn(64).to(dtype) / 8):
        inputs = {"logits": logits, "bias": bias}
        passed(kassay.check("moe_route", inputs, route(logits, 6, bias, **recipe), **recipe))
        in_fp32 = route(logits.float(), 6, bias, **recipe)
        assert passed(kassay.check("moe_route", inputs, in_fp32, **recipe)) == "round-once"

    weights, ids = logits.float().softmax(-1).topk(12)
    wrong = kassay.check("moe_route", {"logits": logits}, {"ids": ids[:, ::2], "weights": weights[:, ::2]})
    assert f"Token 0 should have expert {ids[0, 1]} in place of expert {ids[0, 10]}" in wrong.diagnosis


def test_the_reference_of_routing_is_one_right_answer():
    inputs = {"logits": torch.randn(2, 5, 16)}
    expected = kassay.reference("moe_route", inputs, dtypes={"ids": torch.int64}, k=3)
    assert torch.equal(expected["ids"].value, inputs["logits"].topk(3).indices)
    passed(kassay.check("moe_route", inputs, {name: each.value for name, each in expected.items()}))


@pytest.mark.parametrize("ids", ["i32", "i64"])
def test_a_kernel_may_return_or_write_its_ids(ids):
    def writes(logits, ids, weights):
        best = logits.float().softmax(-1).topk(ids.shape[-1])
        ids.copy_(best.indices), weights.copy_(best.values)

    def skips_one(logits, ids, weights):
        best = logits.float().softmax(-1).topk(ids.shape[-1])
        ids[1:].copy_(best.indices[1:]), weights.copy_(best.values)

    case = f"moe_route/bf16/tokens=5,experts=16,k=3,pad=1,dtype.ids={ids}/normal"
    assert kassay.verify(case, route, device="cpu").ok
    assert kassay.verify(case, writes, device="cpu").ok
    assert "ids[0, 0] was never written" in str(kassay.verify(case, skips_one, device="cpu"))


def test_a_kernel_that_returns_f32_weights_declines_the_cases_with_others():
    report = kassay.verify("moe_route", route, device="cpu")
    assert not report.failed and "it returns weights as float32, and this case has bfloat16" in str(report)


def test_a_coarse_choice_with_exact_weights_is_no_fast_tanh():
    def coarse(logits, k, scoring, renormalise):
        ids = logits.sigmoid().half().topk(k).indices
        weights = logits.sigmoid().gather(-1, ids)
        return ids, weights / weights.sum(-1, keepdim=True)

    case = "moe_route/f32/tokens=20,experts=24,k=4,scoring=sigmoid,renormalise=1/wide"
    (failed,) = kassay.verify(case, coarse, device="cpu").failed
    assert "should have expert" in failed.diagnosis and "Matches" not in failed.diagnosis
