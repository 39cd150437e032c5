"""@kassay.op in Python: its suite passes right kernels, and catches and explains wrong ones."""

from typing import Literal

import kassay
import pytest
import torch
import torch.nn.functional as F
from torch import nn


@kassay.op(x="T[m,n]", weight="T[n]")
def my_norm(x, weight, eps=1e-5):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def norm(x, weight, eps, divisor=0):
    h = x.float()
    return (h / ((h * h).sum(-1, keepdim=True) / (x.shape[-1] + divisor) + eps).sqrt() * weight).to(x.dtype)


def test_drawn_cases_keep_to_the_declared_sizes():
    op = kassay.op(x="T[m,n]", weight="T[n]", name="sized_norm", sizes={"n": [48, 96]})(my_norm.function)
    report = kassay.verify(op, norm, device="cpu", explore=1, seed=1)
    settings = {setting for case in report.cases for setting in case.id.replace("/", ",").split(",")}
    assert report.ok and {setting for setting in settings if setting.startswith("n=")} <= {"n=48", "n=96"}


def test_a_right_kernel_passes_cases_of_every_kind():
    report = kassay.verify(my_norm, norm, device="cpu", may_alias=True)
    assert report.ok and len(report.passed) > 70 and len(report.skipped) == 1
    assert "round-once" in report.conventions["my_norm"]
    tags = {tag for case in kassay.cases(my_norm) for tag in case.tags}
    assert tags == {"typical", "edge", "range", "strided", "unaligned", "specials"}
    assert len(kassay.cases("my_norm", suite="standard")) > len(report.cases)
    assert all(case.op != "my_norm" for case in kassay.cases("all"))


def drops_the_tail(x, weight, output, eps):
    whole = x.shape[1] // 8 * 8
    output[:, :whole] = norm(x, weight, eps)[:, :whole]


def ignores_strides(x, weight, eps):
    return norm(x.as_strided(x.shape, (x.shape[1], 1)), weight, eps)


def writes_past_the_end(x, weight, output, eps):
    output.copy_(norm(x, weight, eps))
    output[-1].as_strided([x.shape[1] + 1], [1])[-1] = 0


def cleans_nan(x, weight, eps):
    return norm(x, weight, eps).nan_to_num()


FAULTS = {
    "Never written: in output, the last": drops_the_tail,
    "only when pad": ignores_strides,
    "guard": writes_past_the_end,
    "nonfinite": cleans_nan,
    "Matches eps = 1e-06, in place of 1e-05": lambda x, weight: norm(x, weight, 1e-6),
    "Matches the number in aten.mean": lambda x, weight, eps: norm(x, weight, eps, divisor=1),
    "Matches a kernel that ignores weight": lambda x, eps: norm(x, 1, eps),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_caught_and_explained(words):
    report = kassay.verify(my_norm, FAULTS[words], device="cpu", dtype="f16")
    assert report.failed and words.removeprefix("only when ") in str(report)
    if not words.startswith("Matches"):
        assert not any("Matches" in case.diagnosis for case in report.failed)


def test_a_cause_that_other_cases_contradict_is_not_named():
    def scaled_by_width(x, weight, eps):
        return norm(x, weight, eps * (1 + x.shape[1] % 5 + x.shape[0]))

    cases = [f"my_norm/f32/m={m},n=64/small" for m in range(2, 8)]
    alone = kassay.check(
        my_norm, inputs := kassay.Case(cases[0]).inputs(), scaled_by_width(**inputs, eps=1e-5)
    )
    assert "Matches eps" in alone.diagnosis
    report = kassay.verify(cases, scaled_by_width, device="cpu")
    assert len(report.failed) == len(cases) and "Matches eps" not in str(report)


def test_a_convention_can_be_pinned():
    @kassay.op(x="T[m,n]", up="T[m,n]", dtypes="bf16")
    def gated(x, up):
        return F.silu(x) * up

    case = "gated/bf16/m=8,n=64/normal"
    assert kassay.verify(case, gated, device="cpu").conventions == {"gated": ["as-written", "round-some"]}
    assert kassay.verify(case, gated, device="cpu", convention="as-written").ok
    assert kassay.verify(case, gated, device="cpu", convention="round-once").failed


def test_sizes_that_the_reference_needs_and_outputs_of_other_shapes():
    @kassay.op(x="T[m,n]", dtypes=[torch.bfloat16])
    def group_codes(x, group=32):
        groups = x.float().unflatten(-1, (-1, group))
        scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
        return {"codes": (groups / scale).round().to(torch.int8).flatten(1), "scale": scale[..., 0]}

    report = kassay.verify(group_codes, group_codes, device="cpu", skip="specials")
    assert report.ok and len(report.passed) > 35
    assert not any("reference" in case.reason for case in report.skipped)
    assert kassay.verify("group_codes/m=2,n=48", group_codes, device="cpu", group=16).ok
    with pytest.raises(kassay.InputError, match="the reference does not take these inputs"):
        kassay.verify("group_codes/m=2,n=48", group_codes, device="cpu")


def test_indices_masks_scalars_and_words():
    @kassay.op(x="T[m,n]", ids="i64[m] in 0..n", keep="bool[m]", gain="f32[] in 0.5..2", dtypes="f32")
    def picked(x, ids, keep, gain, reduction: Literal["sum", "mean"] = "sum", negate=False):
        losses = F.cross_entropy(x, ids, reduction="none").masked_fill(~keep, 0) * (-gain if negate else gain)
        return getattr(losses, reduction)(), x.argmax(-1), x > 0

    def kernel(x, ids, keep, gain, reduction, negate):
        return picked(x, ids, keep, gain[0], reduction, negate)

    report = kassay.verify(picked, kernel, device="cpu")
    assert report.ok and {"reduction=mean", "negate=1"} <= {
        setting for case in report.passed for setting in case.id.split("/")[2].split(",")
    }
    always_sums = kassay.verify(
        picked, lambda x, ids, keep, gain, reduction: picked(x, ids, keep, gain[0]), device="cpu"
    )
    assert {"reduction=mean" in case.id for case in always_sums.failed} == {True}


def test_distinct_slots_and_packed_bytes():
    @kassay.op(cache="T[64,2n]", slots="i64[m] in 0..64, distinct", codes="uint8[m,n]", dtypes="f16")
    def store(cache, slots, codes):
        return cache.index_put((slots,), torch.cat([codes & 15, codes >> 4], 1).to(cache.dtype))

    report = kassay.verify(
        store, lambda cache, slots, codes: store(cache, slots.flip(0), codes.flip(0)), device="cpu"
    )
    assert report.ok and len(report.passed) > 30
    assert all(output["outside_domain"] == 0 for case in report.passed for output in case.data["outputs"])


def test_a_softmax_whose_maximum_starts_at_zero_is_caught():
    def from_zero(x):
        e = (x - x.amax(-1, keepdim=True).clamp(min=0)).exp()
        return e / e.sum(-1, keepdim=True)

    declared = kassay.op(name="my_softmax", x="T[m,n]", dtypes="f32")(lambda x: x.softmax(-1))
    assert "/far" in "".join(case.id for case in kassay.verify(declared, from_zero, device="cpu").failed)


def test_attention_with_listed_sizes():
    @kassay.op(q="T[b,h,l,d]", k="T[b,h,s,d]", v="T[b,h,s,d]", sizes={"d": [32, 64]}, dtypes="bf16")
    def attend(q, k, v):
        return ((q.float() @ k.float().mT * q.shape[-1] ** -0.5).softmax(-1) @ v.float()).to(q.dtype)

    cases = kassay.cases(attend)
    assert {case.inputs()["q"].shape[-1] for case in cases} == {32, 64}
    assert kassay.verify(
        cases, lambda q, k, v: F.scaled_dot_product_attention(q, k, v), device="cpu", skip="specials"
    ).ok


def test_a_module_and_the_name_of_a_built_in_op():
    layer = nn.Linear(24, 8).bfloat16()
    declared = kassay.op(name="rmsnorm", input="T[m,24]")(layer)
    report = kassay.verify(declared, lambda input: layer(input), device="cpu")
    assert report.ok and report.cases[0].op == "own_rmsnorm"
    assert set(kassay.cases("rmsnorm")[0].inputs()) == {"x", "weight"}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"x": "T(m,n)"}, "must be declared like"),
        ({"x": "T[m,n/2]"}, "no extent"),
        ({"x": "float17[m]"}, "unknown dtype"),
        ({"x": "i32[m]"}, "give their range"),
        ({"x": "T[m] in 0..k"}, "no number or dimension"),
        ({"y": "T[m]"}, "unknown argument"),
        ({}, "declare x"),
        ({"x": "T[eps]"}, "both a dimension and a parameter"),
        ({"x": "T[pad]"}, "a meaning of its own"),
        ({"x": "T[m]", "sizes": {"m": [0]}}, "positive integers"),
        ({"x": "T[m]", "dtypes": "i8"}, "what T may be"),
        ({"x": "T[m,n]", "name": "a/b"}, "cannot name an op"),
        ({"x": "T[]"}, "ran on none of the sizes tried.*IndexError"),
    ],
)
def test_a_bad_declaration_says_why(keywords, words):
    def function(x, eps=1.0):
        return x * x.shape[-1] + eps

    with pytest.raises(kassay.InputError, match=words):
        kassay.cases(kassay.op(**keywords)(function))


def test_a_reference_with_no_declaration_or_no_rule():
    with pytest.raises(kassay.InputError, match="@kassay.op"):
        kassay.verify(torch.relu, torch.relu)
    with pytest.raises(kassay.InputError, match="depends on the data"):
        kassay.cases(kassay.op(name="positive", x="T[m,n]")(lambda x: x[x > 0]))
    with pytest.raises(kassay.Unsupported, match="aten.lgamma"):
        kassay.verify(kassay.op(name="gamma", x="T[n]")(lambda x: x.lgamma()), lambda x: x)
