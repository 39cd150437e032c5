"""A pass with no full trial: it is taken for the usual right kernels, and for no wrong one."""

import random

import kassay
import pytest
import torch
import torch.nn.functional as F
from kassay._trace import centres, values
from random_references import Drawn


@pytest.fixture
def full_checks():
    """Here the short cut decides."""


def takes_short_cut(reference, inputs, outputs, **options):
    verdict = kassay.check(reference, inputs, outputs, all_conventions=False, resolution=False, **options)
    return (
        verdict.ok
        and not verdict.data["outputs"][0]["single_legal"] + verdict.data["outputs"][0]["zero_illegal"]
    )


def assert_same_centres(quick, full):
    known = full.isfinite().all(0)
    assert known.any()
    torch.testing.assert_close(quick[known], full[0][known], rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("rule", centres.OF_ELEMENTS)
def test_the_centre_of_an_element_is_its_rules(rule):
    arithmetic = rule.split("_")[0] in ("add", "subtract", "multiply", "divide")
    count = (
        3
        if rule == "where"
        else 1 + (arithmetic or rule.split("_")[0] in ("maximum", "minimum", "less", "equal"))
    )
    torch.manual_seed(0)
    operands = [(torch.randn(4000) * torch.rand(4000) * 60).round().div(4).double() for _ in range(count)]
    full = values.each_element(rule, *(x[None] for x in operands), numbers=[0] * arithmetic)
    assert_same_centres(centres.OF_ELEMENTS[rule](*operands), full)


@pytest.mark.parametrize("rule", centres.OF_ROWS)
def test_the_centre_of_a_row_is_its_rules(rule):
    x = torch.randn(20, 50).double()
    quick = centres.OF_ROWS[rule](x, -1).reshape(20, -1)
    assert_same_centres(quick, values.each_row(rule, x[None], width=quick.shape[1]))


REFERENCES = {
    "linear": (lambda x, w, b: F.gelu(F.linear(x, w, b) / 16), [(256, 256), (256, 256), (256,)]),
    "rmsnorm": (lambda x, w: F.rms_norm(x, w.shape, w, 1e-5) * 1.1, [(512, 512), (512,)]),
    "softmax": (lambda x, w: (x @ w / 8).softmax(0), [(64, 256), (256, 2048)]),
    "pooled": (
        lambda x, w: F.max_pool2d(F.conv2d(x, w) * 0.3, 2, padding=1),
        [(8, 32, 34, 34), (64, 32, 3, 3)],
    ),
    "transposed": (lambda x, w: (x @ w).T[::2] * 0.7, [(512, 128), (128, 512)]),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_a_fused_kernel_passes_and_one_wrong_element_does_not(name):
    reference, shapes = REFERENCES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).half() for shape in shapes]
    y, exact = (reference(*(x.to(dtype) for x in inputs)) for dtype in (torch.float32, torch.float64))
    y = y.half().contiguous()
    assert (y != exact.half()).any()
    assert takes_short_cut(reference, inputs, y, convention="round-once")
    # One step, in the large element that is furthest from a tie.
    slip = torch.where(exact.abs() > exact.abs().median(), (y / exact - 1).abs(), 1)
    y.view(torch.int16).view(-1)[slip.argmin()] += 1
    assert kassay.check(reference, inputs, y, convention="round-once", resolution=False).status == "fail"
    assert not takes_short_cut(reference, inputs, y, convention="round-once")


def test_what_has_no_bound_is_not_shown_right():
    x = torch.randn(4, 64).bfloat16()
    assert not takes_short_cut(lambda x: x.cummax(1).indices, (x,), torch.zeros(4, 64, dtype=torch.int64))


def test_a_wrong_element_is_not_shown_right_by_a_bound_that_says_nothing():
    x, y = torch.tensor([2.0**24, 3, -(2.0**24)]).bfloat16(), torch.tensor(-1.0).bfloat16()
    assert kassay.check(torch.sum, (x,), y).status == "inconclusive"
    with pytest.raises(AssertionError):
        kassay.assert_correct(torch.sum, (x,), y)


def test_it_accepts_no_damaged_output_that_a_full_check_rejects(monkeypatch):
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])
    taken = refused = 0
    for seed in range(120):
        drawn, rng = Drawn(seed), random.Random(seed)
        y = drawn.kernel().contiguous()
        if y.dtype == torch.float32 or not takes_short_cut(drawn.reference, drawn.inputs, y):
            continue
        taken += 1
        for _ in range(rng.choice([1, 1, 3])):
            y.view(torch.int16).view(-1)[rng.randrange(y.numel())] ^= rng.choice([1, 1, 2, 16])
        if takes_short_cut(drawn.reference, drawn.inputs, y):
            assert kassay.check(drawn.reference, drawn.inputs, y, resolution=False).status != "fail", seed
        else:
            refused += 1
    assert taken > 40 and refused > taken / 2


def test_integers_that_f64_cannot_tell_apart_do_not_pass():
    x = torch.full((4,), 2**60)
    kassay.assert_correct(lambda x: x + 1, (x,), x + 1)
    for options in ({}, {"all_conventions": False, "resolution": False}):
        assert kassay.check(lambda x: x + 1, (x,), x + 2, **options).status == "inconclusive"


def test_truncation_names_the_interpreter_where_that_is_on(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    x = torch.randn(64, 64).bfloat16()
    truncated = (x.float().sin().view(torch.int32) & -65536).view(torch.float32).bfloat16()
    with pytest.raises(AssertionError, match='(?s)allow="truncate".*interpreter'):
        kassay.assert_correct(torch.sin, (x,), truncated)
