"""What a kernel may and may not do against a traced reference, and what a failure says."""

import math

import kassay
import pytest
import torch
import torch.nn.functional as F
from torch import nn

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape, dtype=BF16):
    return torch.randn(shape).to(dtype)


def rmsnorm(x, weight, eps=1e-5):
    h = x.float()
    h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)
    return h.to(x.dtype) * weight


def rmsnorm_in_fp32(x, weight, eps=1e-5):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def kernel(x, weight, eps=1e-5, n=None, r_type=torch.float32, first=0):
    h = x.float()
    r = torch.rsqrt(h[:, first:].square().sum(-1, keepdim=True) / (n or x.shape[-1]) + eps)
    return h * r.to(r_type) * weight


def truncated(y):
    return (y.view(torch.int32) & -65536).view(torch.float32).to(BF16)


def test_a_rounding_of_the_reference_may_be_taken_or_skipped():
    x, w = normal(64, 512), normal(512)
    assert kassay.check(rmsnorm, (x, w), kernel(x, w).to(BF16)).conventions == ["round-once"]
    verdict = kassay.check(rmsnorm, (x, w), rmsnorm(x, w))
    assert verdict.convention == "as-written"
    assert "It rounds to bf16 at test_contract.py" in str(verdict) and "h.to(x.dtype) * weight" in str(
        verdict
    )


def test_each_use_of_a_value_has_its_own_rounding():
    def fused(x, residual, weight):
        return rmsnorm(x + residual, weight)

    x, residual, w = normal(64, 256), normal(64, 256), normal(256)
    total = x.float() + residual
    y = total.to(BF16) * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-5) * w
    assert kassay.check(fused, (x, residual, w), y.to(BF16)).conventions == ["round-some"]


def test_each_column_may_have_its_own_roundings():
    def rope(x, cos, sin):
        return x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin

    x, cos, sin = normal(4, 16, 64), normal(16, 64), normal(16, 64)
    first, second = x.float() * cos, rope(x.float(), 0, sin)
    halves = torch.cat([(first + second.to(BF16))[..., :32], (first.to(BF16) + second)[..., 32:]], -1)
    assert kassay.check(rope, (x, cos, sin), halves.to(BF16)).conventions == ["round-some"]
    for wrong in (halves * 1.002, halves.half(), truncated(halves)):
        assert kassay.check(rope, (x, cos, sin), wrong.to(BF16)).status == "fail"


@pytest.mark.parametrize("interleaved", [False, True])
def test_each_half_of_a_rotation_may_have_its_own_roundings_before_a_sum(interleaved):
    def turned(x):
        if interleaved:
            return torch.stack([-x[:, 1::2], x[:, ::2]], -1).flatten(1)
        return torch.cat([-x[:, 32:], x[:, :32]], -1)

    def scores(q, k, cos, sin):
        return ((q * cos + turned(q) * sin).float()[:, None] * k).sum(-1).to(BF16)

    q, k, cos, sin = inputs = [normal(32, 64) for _ in range(4)]
    is_first = turned(torch.ones(1, 64)) < 0
    rotated = torch.where(is_first, q.float() * cos + turned(q) * sin, q * cos + turned(q).float() * sin)
    y = rotated.to(BF16).float() @ k.float().T
    assert kassay.check(scores, inputs, y.to(BF16)).conventions == ["round-some"]
    assert kassay.check(scores, inputs, (y * 1.003).to(BF16)).status == "fail"


def test_one_gradient_does_not_get_the_inner_roundings_of_another():
    def gradients(x, weight, bias, upstream):
        leaves = [each.detach().requires_grad_() for each in (x, weight, bias)]
        return torch.autograd.grad(F.layer_norm(leaves[0], [256], *leaves[1:]), leaves, upstream)

    inputs = [normal(64, 256), normal(256), normal(256), normal(64, 256)]
    kassay.assert_correct(gradients, inputs, gradients(*inputs))
    of_x, *others = gradients(*(each.double() for each in inputs))
    assert (
        kassay.check(gradients, inputs, [each.to(BF16) for each in (of_x * 1.005, *others)]).status == "fail"
    )


NORM_FAULTS = {
    "eps": (lambda x, w: kernel(x, w, eps=1e-6).to(BF16), "Matches eps = 1e-06, in place of 1e-05"),
    "no eps": (lambda x, w: kernel(x, w, eps=0).to(BF16), "Matches eps = 0,"),
    "divisor": (lambda x, w: kernel(x, w, n=511).to(BF16), "aten.mean = 511, in place of 512"),
    "r in bf16": (
        lambda x, w: kernel(x, w, r_type=BF16).to(BF16),
        "does not have: in aten.rsqrt, at test_contract.py",
    ),
    "early rounding": (rmsnorm, "does not have: in aten.mul"),
    "no weight": (lambda x, w: kernel(x, 1).to(BF16), "ignores weight"),
    "truncation": (lambda x, w: truncated(kernel(x, w)), "truncate"),
    "lost term": (lambda x, w: kernel(x, w, first=1).to(BF16), "constant factor"),
    "tail": (lambda x, w: F.pad(kernel(x, w)[:, :-3], [0, 3]).to(BF16), "the last 3 columns"),
}


@pytest.mark.parametrize("name", NORM_FAULTS)
def test_a_fault_is_named_and_the_built_in_op_agrees(name):
    faulty, words = NORM_FAULTS[name]
    x, w = normal(64, 512) * torch.logspace(-2, 0, 64).to(BF16)[:, None], normal(512)
    verdict = kassay.check(rmsnorm_in_fp32, (x, w), faulty(x, w))
    assert verdict.status == "fail"
    assert words in verdict.diagnosis
    built_in = kassay.check("rmsnorm", {"x": x, "weight": w}, {"y": faulty(x, w)}, eps=1e-5)
    assert built_in.status == kassay.check(rmsnorm, (x, w), faulty(x, w)).status


def test_truncation_passes_if_it_is_allowed():
    x, w = normal(16, 512), normal(512)
    assert kassay.check(rmsnorm, (x, w), truncated(kernel(x, w)), allow="truncate").convention.endswith(
        "+truncate"
    )


def test_ties_away_is_named():
    a, b = normal(16, 512), normal(16, 512)
    away = ((a.float() + b).view(torch.int32) + 32768).view(torch.float32)
    assert kassay.check(torch.add, (a, b), truncated(away)).conventions == ["round-once+ties-away"]


def test_an_omitted_step_is_named():
    x, w = normal(16, 64), normal(64, 64)
    verdict = kassay.check(lambda x, w: torch.relu(x @ w) * 2, (x, w), x @ w * 2)
    assert "leaves out aten.relu" in verdict.diagnosis
    assert "Matches" not in kassay.check(lambda x: x * 2, (x,), x * 0).diagnosis


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "function", [lambda x, w: rmsnorm(x, w[0]), lambda x, w: F.silu(x @ w) @ w.T], ids=["norm", "mlp"]
)
def test_the_resolution_is_right_within_a_factor_of_two(function, dtype):
    x, w = normal(64, 128, dtype=dtype), normal(128, 128, dtype=dtype) / 8
    exact = function(x.double(), w.double())
    (resolution,) = kassay.check(function, (x, w), exact.to(dtype)).resolution.values()
    assert resolution < 5e-3
    assert not kassay.check(function, (x, w), (exact * (1 + 2.2 * resolution)).to(dtype))
    assert kassay.check(function, (x, w), (exact * (1 + resolution / 2.2)).to(dtype))


def quantise(x, dtype, qmax):
    scale = x.float().abs().amax(-1, keepdim=True) / qmax
    codes = x.float() / scale
    return (codes if dtype.is_floating_point else codes.round()).clamp(-qmax, qmax).to(dtype), scale


@pytest.mark.parametrize(
    ("dtype", "qmax"), [(torch.int8, 127), (torch.float8_e4m3fn, 448), (torch.float8_e5m2, 57344)]
)
def test_a_quantiser(dtype, qmax):
    x = normal(64, 256)
    scale = x.float().abs().amax(-1, keepdim=True) * (1 / qmax)
    scaled = x.float() * (1 / scale)
    codes = (scaled if dtype.is_floating_point else scaled.round()).to(dtype)
    kassay.assert_correct(quantise, (x, dtype, qmax), (codes, scale))
    assert kassay.check(quantise, (x, dtype, qmax), (codes, scale * 1.0001)).findings[0].tensor == "output1"
    coarse = scaled.to(BF16) if dtype.is_floating_point else scaled
    assert kassay.check(quantise, (x, dtype, qmax), (coarse.to(dtype), scale)).findings[0].test == "codes"


def attention(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    return (scores.softmax(-1) @ v.float()).to(q.dtype), scores.logsumexp(-1)


def flash_attention(q, k, v, scale=1.0, rescales=True, keys=None, accumulator=torch.float32):
    top, total, out = torch.full((*q.shape[:-1], 1), -math.inf), 0, 0
    for first in range(0, keys or k.shape[-2], 32):
        block = slice(first, min(first + 32, keys or k.shape[-2]))
        scores = q.float() @ k[..., block, :].float().mT * (scale / math.sqrt(q.shape[-1]))
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, old = (scores - new_top).exp(), (top - new_top).exp()
        out = (
            (out * (old if rescales else 1) + weights.to(q.dtype).float() @ v[..., block, :].float())
            .to(accumulator)
            .float()
        )
        top, total = new_top, total * old + weights.sum(-1, keepdim=True)
    return (out / total).to(q.dtype), (top + total.log())[..., 0]


@pytest.mark.parametrize(
    "fault", [{}, {"scale": 1.01}, {"rescales": False}, {"keys": 1023}, {"accumulator": BF16}], ids=str
)
def test_flash_attention_against_the_plain_formula(fault):
    q, k, v = normal(4, 16, 64), normal(4, 1024, 64), normal(4, 1024, 64)
    assert kassay.check(attention, (q, k, v), flash_attention(q, k, v, **fault)).status == (
        "fail" if fault else "pass"
    )


def test_a_product_may_not_round_its_partial_sums():
    a, b = normal(32, 1024), normal(1024, 64)
    parts = torch.stack([x.float() @ y.float() for x, y in zip(a.chunk(8, 1), b.chunk(8))])
    kassay.assert_correct(torch.matmul, (a, b), parts.sum(0).to(BF16))
    assert kassay.check(torch.matmul, (a, b), parts.to(BF16).sum(0)).status == "fail"


def test_a_diagnosis_survives_constants_that_give_wild_indices():
    def upsampled(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    x = normal(1, 1, 32, 64)
    assert "relative error of 0.02" in kassay.check(upsampled, (x,), upsampled(x) * 1.02).diagnosis


def test_scaled_and_grouped_products():
    a, b = normal(32, 64, dtype=torch.float8_e4m3fn), normal(48, 64, dtype=torch.float8_e4m3fn).T
    rows, columns = torch.tensor(0.3), torch.tensor(1.7)

    def scaled(a, b, rows, columns):
        return torch._scaled_mm(a, b, rows, columns, out_dtype=BF16)

    exact = a.double() @ b.double() * rows * columns
    kassay.assert_correct(scaled, (a, b, rows, columns), exact.to(BF16))
    assert "ignores rows" in kassay.check(scaled, (a, b, rows, columns), (exact / rows).to(BF16)).diagnosis

    x, experts, ends = normal(40, 64), normal(2, 32, 64).mT, torch.tensor([16, 32], dtype=torch.int32)
    y = torch.cat([x[:16] @ experts[0], x[16:32] @ experts[1], normal(8, 32)])
    kassay.assert_correct(torch._grouped_mm, (x, experts, ends), y)
    assert kassay.check(torch._grouped_mm, (x, experts, ends), y.roll(1, 0)).status == "fail"


def test_an_integer_product_has_one_legal_result():
    a, b = (torch.randint(-127, 128, shape, dtype=torch.int8) for shape in ((32, 4096), (4096, 32)))
    kassay.assert_correct(torch._int_mm, (a, b), a.int() @ b.int())
    assert kassay.check(torch._int_mm, (a, b), a.int() @ b.int() + 1).status == "fail"


def route(logits):
    weights, ids = logits.float().softmax(-1).topk(2)
    return weights / weights.sum(-1, keepdim=True), ids


def test_either_side_of_a_tie_is_legal_but_no_other_choice():
    logits = normal(32, 8)
    logits[:, 3] = logits[:, 6] = logits.amax(-1) - 2**-6
    weights, ids = route(logits)
    other = torch.where(ids == 3, 6, torch.where(ids == 6, 3, ids))
    kassay.assert_correct(route, (logits,), (weights, other))
    for wrong in (ids.flip(-1), ids[:, :1].expand(-1, 2), ids + 8):
        assert kassay.check(route, (logits,), (weights, wrong)).status == "fail"


def test_a_tie_in_a_sort_opens_only_the_tied_places():
    def top_p(logits, p=0.9):
        ordered, order = logits.sort()
        dropped = ordered.float().softmax(-1).cumsum(-1) <= 1 - p
        return logits.masked_fill(dropped.scatter(1, order, dropped), -math.inf)

    logits = normal(8, 256) * 4
    assert kassay.check(top_p, (logits,), top_p(logits.flip(1)).flip(1)).conventions == ["round-once"]
    for wrong in (logits.clone(), top_p(logits, 0.5), torch.full_like(logits, -math.inf)):
        verdict = kassay.check(top_p, (logits,), wrong)
        assert verdict.status == "fail" and "leaves out" not in verdict.diagnosis


def test_equal_integers_may_be_sorted_in_any_order_unless_it_is_stable():
    ids = torch.randint(4, [64])
    reversed_ties = 63 - ids.flip(0).argsort(stable=True)
    assert kassay.check(torch.argsort, (ids,), reversed_ties)
    assert kassay.check(lambda ids: ids.argsort(stable=True), (ids,), reversed_ties).status == "fail"
    assert kassay.check(torch.argsort, (ids,), reversed_ties.flip(0)).status == "fail"


def test_any_of_several_writes_to_one_place_may_win():
    def stored(cache, slots, x):
        return cache.index_put((slots,), x)

    cache, slots, x = normal(16, 8), torch.tensor([3, 5, 3]), normal(3, 8)
    verdict = kassay.check(stored, (cache, slots, x), stored(cache, slots[:2], x[:2]))
    assert verdict.ok and "93.7% judged" in str(verdict)
    assert kassay.check(stored, (cache, slots, x), stored(cache, slots[:1], x[:1])).status == "fail"


def test_nan_is_wrong_in_a_row_that_the_most_negative_number_masks():
    def masked(x, mask):
        return (x + mask).softmax(-1)

    x, mask = normal(16, 32), torch.zeros(16, 1, dtype=BF16)
    mask[0] = torch.finfo(BF16).min
    assert kassay.check(masked, (x, mask), masked(x, mask)).conventions == ["round-once"]
    assert kassay.check(masked, (x, mask), masked(x, mask * 2)).findings[0].test == "nonfinite"


def test_codes_that_are_packed_or_looked_up():
    def packed(x, scaled=lambda x, top: x / (top / 7)):
        codes = (scaled(x.float(), x.float().abs().amax(-1, keepdim=True)).round() + 8).to(torch.uint8)
        return codes[:, ::2] & 15 | codes[:, 1::2] << 4, torch.bucketize(
            x.float() / 3, torch.tensor([-0.25, 0.5])
        )

    x = normal(64, 256)
    codes, levels = packed(x, lambda x, top: x * (7 / top))
    kassay.assert_correct(packed, (x,), (codes, levels))
    for wrong in ((codes >> 4 | codes << 4, levels), (codes, levels.clamp(max=1))):
        assert kassay.check(packed, (x,), wrong).status == "fail"


def test_argmax_gives_the_first_of_equal_inputs():
    x = torch.tensor([[1.0, 3, 3, 2]] * 4)
    kassay.assert_correct(lambda x: x.argmax(1), (x,), torch.full([4], 1))
    assert kassay.check(lambda x: x.argmax(1), (x,), torch.full([4], 2)).status == "fail"


def test_a_comparison_inside_the_interval_goes_either_way():
    x = torch.tensor([0.3, 0.6, 0.9, 0.0] * 8)
    for at_the_edge in (True, False):
        assert kassay.check(lambda x: x / 3 > 0.2, (x,), torch.tensor([False, at_the_edge, True, False] * 8))
    assert (
        kassay.check(lambda x: x / 3 > 0.2, (x,), torch.tensor([True, True, True, False] * 8)).status
        == "fail"
    )


def test_a_failure_behind_an_uncertain_item_is_inconclusive():
    def normalised(x):
        return x / x.norm().item()

    x = normal(16, 64, dtype=torch.float32)
    assert kassay.check(normalised, (x,), normalised(x))
    verdict = kassay.check(normalised, (x,), x * 0.1)
    assert verdict.status == "inconclusive" and "x.norm().item()" in verdict.reason

    def by_the_largest(x):
        return x / x.abs().max().item()

    assert kassay.check(by_the_largest, (x,), x * 0.1).status == "fail"


def test_nan_infinities_and_overflow():
    x = torch.tensor([[1, 2, 3, 4], [math.nan, 1, 2, 3], [-math.inf, 0, 1, 2], [300, 300, 1, 1]]).half()
    for function in (
        lambda x: x.softmax(-1),
        lambda x: x * x,
        lambda x: x @ x.new_ones(4, 4),
        lambda x: x.sum(-1),
    ):
        y = function(x)
        assert kassay.check(function, (x,), y).conventions == ["round-once"]
        assert (
            kassay.check(function, (x,), y.nan_to_num(0, math.inf, -math.inf)).findings[0].test == "nonfinite"
        )
    assert kassay.check(lambda x: x * x, (x,), (x * x).clamp(max=65504)).status == "fail"
    # The square overflows where the reference rounds it, and a kernel may skip that.
    for y in (x * x / 512, (x.float() ** 2 / 512).half()):
        kassay.assert_correct(lambda x: x * x / 512, (x,), y)


def test_empty_tensors():
    x, w = normal(0, 8), normal(8)
    kassay.assert_correct(rmsnorm, (x, w), rmsnorm(x, w))
    kassay.assert_correct(lambda x: x.T @ x + x.sum(0), (x,), torch.zeros(8, 8, dtype=BF16))
    assert kassay.check(lambda x: x.T @ x, (x,), torch.ones(8, 8, dtype=BF16)).status == "fail"


def test_what_cannot_be_told_from_zero_is_no_pass():
    def cancelled(x):
        return F.layer_norm(x, [64]).sum(-1)

    x = normal(16, 64, dtype=torch.float32)
    assert not kassay.check(lambda x: cancelled(x) + 1e-9, (x,), torch.zeros(16))


def test_a_module_with_its_gradients():
    block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)).to(BF16)

    def gradients(module, x, upstream):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(module(x), [x, *module.parameters()], upstream)

    x, upstream = normal(32, 64), normal(32, 64)
    accurate = [each.to(BF16) for each in gradients(block.double(), x.double(), upstream.double())]
    kassay.assert_correct(gradients, (block.to(BF16), x, upstream), accurate)
    accurate[3] = accurate[3] * 1.02
    assert {
        finding.tensor for finding in kassay.check(gradients, (block, x, upstream), accurate).findings
    } == {"output3"}


def test_reference_gives_the_legal_range():
    x, w = normal(16, 256), normal(256)
    (expected,) = kassay.reference(rmsnorm, (x, w)).values()
    assert torch.equal(expected.value, expected.exact.to(BF16)) and expected.owned.all()
    assert torch.allclose(expected.exact, kernel(x, w).double(), 1e-5)
    for y in (rmsnorm(x, w), kernel(x, w).to(BF16)):
        assert ((expected.lo <= y) & (y <= expected.hi)).all()
    assert ((expected.hi - expected.lo) <= expected.exact.abs() / 50).all()
