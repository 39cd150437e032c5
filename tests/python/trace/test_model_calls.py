"""check_model on the ways in which modules take, give and keep things."""

import contextvars
import copy
import dataclasses
import functools
import types

import kassay
import pytest
import torch
import torch.nn.functional as F
from kassay._model import snapshots
from tiny_model import Cache, Decoder
from torch import nn

X = torch.randn(4, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
IDS = torch.arange(4)[None]


@pytest.fixture(autouse=True)
def no_search_for_causes(monkeypatch):
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])


def module(forward, **attributes):
    made = type("Made", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def linear():
    torch.manual_seed(1)
    return nn.Linear(16, 16).bfloat16()


def changed(reference, name, forward):
    candidate = copy.deepcopy(reference)
    part = candidate.get_submodule(name)
    part.forward = types.MethodType(forward, part)
    return candidate


def flagged(reference, candidate, *arguments, **keywords):
    """What keeps the report from being ok."""
    report = kassay.check_model(reference, candidate, *(arguments or [X.clone()]), **keywords)
    found = {x.id: x.status for x in report.cases if x.status == "fail" or x.data["inconclusive"]}
    assert report.ok == (not found), str(report)
    return found


@pytest.mark.parametrize(
    ("forward", "found"),
    [
        (lambda self, x: self.a(x), {"(root)": "fail"}),
        (lambda self, x: self.a(x, None), {"(root)": "fail"}),
        (lambda self, x: self.a(x, shift=3, verbose=False), {}),
    ],
)
def test_a_setting_that_a_child_is_not_given(forward, found):
    child = module(lambda self, x, shift=None, **_: x + (shift or 0))
    reference = module(lambda self, x: self.a(x, 3), a=child)
    assert flagged(reference, changed(reference, "", forward)) == found


def test_a_step_in_place_between_two_children_is_judged():
    def forward(self, x, factor=1.5):
        x = x * 3
        return self.a(x) + self.b(x.mul_(factor))

    reference = module(forward, a=linear(), b=linear())
    assert flagged(reference, changed(reference, "", lambda self, x: forward(self, x, 1))) == {
        "(root)": "fail"
    }


@pytest.mark.parametrize(
    ("parent", "found"),
    [
        (lambda self, x: self.a(x)[0], {}),
        (lambda self, x: self.a(x), {"a": "skip"}),
        (lambda self, x: sum(y for y in self.a(x) if y is not None), {"a": "fail"}),
    ],
    ids=["unused", "returned", "used"],
)
def test_a_dropped_output(parent, found):
    reference = module(parent, a=module(lambda self, x: (x * 2, x * 3)))
    assert flagged(reference, changed(reference, "a", lambda self, x: (x * 2, None))) == found


@dataclasses.dataclass(slots=True)
class Slotted:
    y: torch.Tensor


@pytest.mark.parametrize(
    ("wrap", "status"),
    [
        (Slotted, "fail"),
        (lambda y: types.SimpleNamespace(y=y), "fail"),
        (lambda y: y.max(0), "fail"),
        (lambda y: y.sum().item(), "skip"),
        (lambda y: y.float().numpy(), "skip"),
        (lambda y: (y * 0, y.tolist()), "skip"),
    ],
)
def test_results_of_any_kind_are_compared(wrap, status):
    reference = module(lambda self, x: wrap(x * 2))
    assert flagged(reference, reference) == {}
    assert flagged(reference, changed(reference, "", lambda self, x: wrap(x * 3))) == {"(root)": status}


@pytest.mark.parametrize("is_in_place", [True, False])
def test_either_side_may_work_in_place_if_nothing_else_reads_that(is_in_place):
    def model(in_place):
        return nn.Sequential(nn.Sequential(nn.ReLU(in_place), linear()), nn.ReLU(in_place))

    assert flagged(model(is_in_place), model(not is_in_place)) == {}


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_child_is_blamed_for_what_it_leaves_in_an_argument_that_is_read(is_in_place):
    def model(in_place):
        return module(lambda self, x: self.a(x) + x, a=nn.Sequential(nn.ReLU(in_place), linear()))

    assert flagged(model(is_in_place), model(not is_in_place)) == {"a.0": "fail"}


def store(self, x, rows, cache):
    rows[0] = x[0]
    cache.length += 1
    return x * 2


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, rows, cache: store(self, x, rows.clone(), cache),
        lambda self, x, rows, cache: store(self, x, rows, copy.copy(cache)),
        lambda self, x, rows, cache: store(self, x, rows, cache) + cache.old.zero_(),
    ],
    ids=["rows", "length", "old"],
)
def test_the_callers_cache_is_left_as_by_the_reference(forward):
    reference = module(lambda self, *given: self.a(*given), a=module(store))
    for candidate, found in ((reference, {}), (changed(reference, "a", forward), {"a": "fail"})):
        cache = types.SimpleNamespace(length=0, old=X.clone())
        assert flagged(reference, candidate, X, torch.zeros_like(X), cache) == found
        assert cache.length <= 1


def test_state_of_any_kind_is_the_candidates_and_a_parent_may_read_it():
    def remember(self, x):
        self.steps += 1
        self.past.append(x * self.steps)
        return torch.cat(self.past)

    reference = module(lambda self, x: self.a(x) * self.a.steps, a=module(remember, steps=0, past=[]))
    candidate = copy.deepcopy(reference)
    assert [flagged(reference, candidate) for _ in range(3)] == [{}] * 3
    assert (reference.a.steps, reference.a.past, candidate.a.steps) == (0, [], 3)


def test_a_child_may_return_a_wider_type_or_a_view():
    def forward(self, x):
        x = x * 3
        self.flat(x).relu_()
        return self.b((self.a(x) + x).to(x.dtype)) + self.a(x).bfloat16()

    reference = module(forward, a=nn.SiLU(), b=linear(), flat=nn.Flatten(0))
    assert flagged(reference, changed(reference, "a", lambda self, x: F.silu(x.float()))) == {}


@pytest.mark.parametrize("bind", [lambda f: lambda x: f(x), functools.partial], ids=["closure", "partial"])
def test_a_patched_reference_is_not_changed(bind):
    reference, candidate = (nn.Sequential(nn.BatchNorm1d(16), linear()).bfloat16() for _ in range(2))
    reference.forward = bind(reference.forward)
    candidate[1].weight.data[0].neg_()
    assert flagged(reference, candidate) == {"1": "fail"}
    assert reference[0].num_batches_tracked == 0


def test_the_callers_generator_is_drawn_from_once():
    model = module(lambda self, x, source: x + torch.rand(16, generator=source))
    used, plain = (torch.Generator().manual_seed(0) for _ in range(2))
    assert flagged(model, model, X, used) == {}
    model(X, plain)
    assert torch.equal(used.get_state(), plain.get_state())


def test_a_call_with_no_rows_hides_no_other():
    model = module(lambda self, x: torch.cat([self.a(x[:0]), self.a(x)]), a=linear())
    report = kassay.check_model(model, model, X)
    assert report.ok and not report.skipped


def test_fused_attention_that_is_not_causal_is_blamed_and_not_who_gives_it_no_mask():
    candidate = Decoder(fused=True)
    candidate.layers[0].attention.fused = False
    assert flagged(Decoder(), candidate, IDS) == {"layers.0.attention": "fail"}


def test_a_reference_that_needs_no_mask_stands_in_as_well():
    candidate = Decoder(dtype=torch.float32)
    candidate.layers[1].norm.eps = 1e-3
    assert flagged(Decoder(fused=True, dtype=torch.float32), candidate, IDS) == {"layers.1.norm": "fail"}


def test_copies_of_a_cache_do_not_grow_with_the_square_of_the_depth(monkeypatch):
    def step(self, x, cache):
        cache.update(self.index, x, x)
        return x

    def forward(self, x, cache):
        return [layer(x, cache) for layer in self.layers]

    counts, of_tensor = [], snapshots.Copies.of_tensor
    monkeypatch.setattr(
        snapshots.Copies, "of_tensor", lambda self, x: counts.append(len(self.origins)) or of_tensor(self, x)
    )
    model = module(forward, layers=nn.ModuleList(module(step, index=i) for i in range(24)))
    assert flagged(model, model, X, Cache()) == {}
    assert max(counts) < 5 * 24


def test_a_wrong_mask_of_another_form_is_the_fault_of_its_maker():
    attend = module(lambda self, x, mask: (x + mask).softmax(-1))
    seen = torch.ones(4, 16, dtype=torch.bool).tril(4)
    reference = module(lambda self, x: self.a(x, torch.where(seen, 0, -1e30).bfloat16()), a=attend)
    for mask, found in ((seen, {}), (seen.tril(3), {"(root)": "fail"})):
        fused = module(lambda self, x, mask: x.masked_fill(~mask, -torch.inf).softmax(-1))
        assert flagged(reference, module(lambda self, x, mask=mask: self.a(x, mask), a=fused)) == found


def test_a_layer_that_is_called_twice_is_the_fault_of_its_caller():
    scale = module(lambda self, x, mask=None: x if mask is None else x * mask)
    reference = module(lambda self, x: self.a(x, torch.arange(16) > 3), a=scale)
    candidate = changed(reference, "a", lambda self, x: x * (torch.arange(16) > 3))
    candidate.forward = lambda x: candidate.a(candidate.a(x) * 2)
    assert flagged(reference, candidate) == {"(root)": "fail"}


def test_a_parent_with_numbered_children_and_an_argument_called_output():
    reference = nn.Sequential(linear(), linear())
    assert flagged(reference, changed(reference, "", lambda self, x: self[1](self[0](x) * 2))) == {
        "(root)": "fail"
    }
    reference = module(lambda self, x, output: output.copy_(x).sum(0))
    candidate = changed(reference, "", lambda self, x, output: output.copy_(x).sum(0) * 2)
    assert flagged(reference, reference, X, output=X * 0) == {}
    assert flagged(reference, candidate, X, output=X * 0) == {"(root)": "fail"}


def test_hooks_gather_only_from_the_candidates_run():
    gathered, model = contextvars.ContextVar("gathered"), nn.Sequential(linear())
    model[0].register_forward_hook(lambda _, __, y: gathered.get().append(y))
    gathered.set([])
    assert flagged(model, model) == {} and len(gathered.get()) == 1


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_sparse_and_nested_tensors():
    model = module(lambda self, x, a: self.a(torch.nested.as_nested_tensor([a @ x])).unbind(), a=nn.ReLU())
    assert flagged(model, model, X.float(), torch.eye(4).to_sparse()) == {}


def test_compiled_code_is_judged_as_it_is():
    def backend(graph, _):
        return lambda *inputs: [y * factor for y in graph(*inputs)]

    reference = nn.Sequential(nn.Sequential(linear(), nn.LayerNorm(16).bfloat16()), linear())
    candidate = copy.deepcopy(reference)
    candidate[0] = torch.compile(candidate[0], backend=backend, fullgraph=True)
    for factor, eps, found in ((1, 1e-5, {}), (2, 1e-5, {"0": "fail"}), (1, 0.1, {"0.1": "fail"})):
        candidate.get_submodule("0._orig_mod.1").eps = eps
        assert flagged(reference, candidate) == found, factor
