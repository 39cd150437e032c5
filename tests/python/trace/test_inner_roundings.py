"""Ops that round inside open those roundings to a kernel, and no more. The CPU's ops are made to round as CUDA's do."""

import kassay
import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.filterwarnings("ignore:.*Warning only once for all operators")
HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture
def replace():
    torch.manual_seed(0)
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield lambda name, kernel: library.impl(name, kernel, "CPU")


def by_doubling(join, x):
    for level in range((x.shape[-1] - 1).bit_length()):
        gap = 1 << level
        x = torch.cat([x[..., :gap], join(x[..., gap:], x[..., :-gap])], -1)
    return x


def in_turn(join, x):
    results = [x[..., 0]]
    for column in x.unbind(-1)[1:]:
        results.append(join(results[-1], column))
    return torch.stack(results, -1)


def one_by_one(start, dim, index, source, alpha=1):
    total = start.clone()
    for place, term in zip(index.tolist(), source.unbind(dim)):
        total.select(dim, place).add_(term)
    return total


def slightly_large(exact, dtype):
    """By 0.5% in bf16."""
    return (exact * (1 + 0.64 * torch.finfo(dtype).eps)).to(dtype)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("name", "join"), [("cumsum", torch.add), ("cumprod", torch.mul)])
def test_a_scan_may_round_in_any_order_but_only_once_for_each_step(replace, name, join, dtype):
    def reference(x):
        return getattr(x, name)(-1)

    replace(name, lambda x, dim, dtype=None: by_doubling(join, x.movedim(dim, -1)).movedim(-1, dim))
    x = (torch.rand(16, 128) + 0.5).to(dtype)
    for right in (reference(x), in_turn(join, x)):
        assert kassay.check(reference, (x,), right).conventions == ["round-once+inner-roundings"]
    assert kassay.check(reference, (x,), slightly_large(reference(x.double()), dtype)).status == "fail"


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_scatter_rounds_once_for_each_term_of_a_place(replace, dtype):
    def reference(start, index, source):
        return start.index_add(0, index, source)

    replace("index_add", one_by_one)
    start, source = (100 * torch.randn(9, 256)).to(dtype), torch.randn(128, 256).to(dtype)
    inputs = start, torch.randint(8, [128]), source
    backwards = reference(start, inputs[1].flip(0), source.flip(0))
    assert kassay.check(reference, inputs, backwards).conventions == ["round-once+inner-roundings"]
    backwards[8] = slightly_large(start[8].double(), dtype)
    assert kassay.check(reference, inputs, backwards).status == "fail"


@pytest.mark.parametrize("side", [8, 20])
def test_a_group_norm_that_rounds_its_statistics_hides_no_wrong_scale(replace, monkeypatch, side):
    def group_norm(x, weight, bias, batch, channels, plane, groups, eps):
        rows = x.float().reshape(batch, groups, -1)
        variance, mean = torch.var_mean(rows, 2, correction=0)
        mean, rstd = mean.to(x.dtype), (variance + eps).rsqrt().to(x.dtype)
        return ((rows - mean[..., None]) * rstd[..., None]).to(x.dtype).view(x.shape), mean, rstd

    replace("native_group_norm", group_norm)
    # A large tensor gets only a short search.
    monkeypatch.setattr("kassay._trace.descent._MOST_TRIALS", 20)
    norm = torch.nn.GroupNorm(8, 32).bfloat16().requires_grad_(False)
    x = torch.rand(4, 32, side, side).bfloat16()
    assert kassay.check(norm, (x,), norm(x)).convention.endswith("+inner-roundings")
    assert kassay.check(norm, (x,), slightly_large(F.group_norm(x.double(), 8), x.dtype)).status == "fail"
