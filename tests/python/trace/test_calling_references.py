"""How a reference is called, that it is left unchanged, and what is refused."""

import copy
import os
import signal
import threading

import kassay
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(8, 32).bfloat16()


def test_nested_inputs_keywords_and_several_outputs(x):
    def function(pair, options, *, shift=0.0):
        return {"sum": pair[0] + pair[1] + shift, "rest": [None, pair[0] * options["gain"]]}

    inputs = {"pair": [x, x.flip(0)], "options": {"gain": x[0]}}
    outputs = function(**inputs, shift=0.5)
    verdict = kassay.check(function, inputs, dict(reversed(outputs.items())), shift=0.5)
    assert verdict.ok and list(verdict.resolution) == ["sum", "rest.1"]
    assert [finding.tensor for finding in kassay.check(function, inputs, outputs).findings] == ["sum"]


def test_ragged_batches_with_item_and_tolist(x):
    def pooled(x, lengths):
        out, first = x.new_zeros(len(lengths), 32), 0
        for i, length in enumerate(lengths.tolist()):
            if lengths[i].item() > 0:
                out[i] = x[first : first + length].float().mean(0)
            first += length
        return out

    lengths = torch.tensor([3, 0, 5])
    kassay.assert_correct(pooled, (x, lengths), pooled(x.double(), lengths).bfloat16())
    with pytest.raises(AssertionError, match="pooled is wrong"):
        kassay.assert_correct(pooled, (x, lengths), pooled(x, lengths.flip(0)))


def test_tensors_that_the_reference_writes_are_left_unchanged(x):
    cache = torch.zeros(16, 32).bfloat16()

    def append(x, slots):
        x.mul_(3).sigmoid_()
        torch.add(x, 1, out=cache[8:])
        cache[slots] = x[:2]
        return cache

    slots, before = torch.tensor([1, 4]), x.clone()
    expected = append(x.clone(), slots).clone()
    cache.zero_()
    assert kassay.check(append, (x, slots), expected).convention == "as-written"
    assert torch.equal(x, before) and not cache.any() and x._version == 0


def test_a_module_is_left_unchanged(x):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls, self.lock = nn.BatchNorm1d(32), 0, threading.Lock()

        def forward(self, x):
            self.calls += 1
            y = self.norm(x)
            y.sum().backward()
            return y, self.norm.running_var

    module = Counting()
    before = copy.deepcopy(module.state_dict())
    twin = nn.BatchNorm1d(32)
    kassay.assert_correct(module, (x.float(),), (twin(x.float()), twin.running_var))
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    assert module.calls == 0 and module.norm.weight.grad is None


def test_a_cache_object_gradients_and_the_random_state_are_left_unchanged(x):
    class Cache:
        def __init__(self):
            self.keys = []

    layer = nn.Linear(32, 32).bfloat16()

    def step(x, cache):
        torch.manual_seed(5)
        cache.keys.append(x)
        layer(torch.cat(cache.keys)).sum().backward()
        return layer.weight.grad

    expected, layer.weight.grad, cache = step(x, Cache()), None, Cache()
    state = torch.manual_seed(1).get_state()
    assert kassay.check(step, (x, cache), expected * 2).status == "fail"
    assert kassay.check(step, (x, cache), expected).ok
    assert cache.keys == [] and layer.weight.grad is None and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_the_modes_of_pytorch(x, mode):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    with mode():
        y = layer(x.float()[None])
        assert kassay.check(layer, (x.float()[None],), y).ok
        assert not kassay.check(layer, (x.float()[None],), y * 1.05).ok


def test_numpy_outputs_and_a_plain_tolerance(x):
    y = np.exp(x.float().numpy())
    kassay.assert_correct(torch.exp, x.float(), y)
    assert not kassay.check(torch.exp, x.float(), y * 1.001)
    assert kassay.check(torch.exp, x.float(), y * 1.001, rtol=0.002)


@torch.library.custom_op("kassay_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def swallowing(x):
    try:
        return x.lgamma()
    except Exception:
        return x * 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.lgamma(), "aten.lgamma has no error rule"),
        (lambda x: torch.fft.rfft(x).real, "aten._fft_r2c"),
        (lambda x: x + torch.rand_like(x), "aten.rand_like draws random numbers"),
        (lambda x: F.dropout(x), "draws random numbers"),
        (lambda x: x.clone().normal_(), "draws random numbers"),
        (lambda x: doubled(x), "kassay_tests.doubled is a custom op"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "Tensor.numpy hands a tensor"),
        (swallowing, "aten.lgamma"),
    ],
)
def test_what_has_no_rule_is_refused_with_its_line(x, function, words):
    with pytest.raises(kassay.Unsupported, match=rf"{words}.* at test_calling_references.py:\d+ \(`"):
        kassay.check(function, (x.float(),), x.float())


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (lambda x: (x + 1, x + 1), "returns 1 tensor.*but 2 were given"),
        (lambda x: x.T + 1, r"shape \[32, 8\], but the reference's has \[8, 32\]"),
        (lambda x: x.float(), "dtype torch.float32, but the reference's has torch.bfloat16"),
        (lambda x: 3, "must be a tensor, not int"),
        (lambda x: x, "is the memory of the input x"),
    ],
)
def test_outputs_that_do_not_fit(x, outputs, words):
    with pytest.raises(kassay.InputError, match=words):
        kassay.check(lambda x: x + 1, (x,), outputs(x))


def test_other_bad_input(x):
    with pytest.raises(kassay.InputError, match="do not fit"):
        kassay.check(lambda x: x + 1, (x, x), x + 1)
    with pytest.raises(kassay.InputError, match="returns no tensor"):
        kassay.check(lambda x: None, (x,), x + 1)
    with pytest.raises(kassay.InputError, match="allowance"):
        kassay.check(lambda x: x + 1, (x,), x + 1, allow="stepwise")
    with pytest.raises(TypeError, match="a name, a function or an nn.Module"):
        kassay.check(nn.ReLU, (x,), x + 1)


def test_the_memory_limit(x):
    def spread(x):
        return (x[:, None].expand(8, 1024, 32) * 3).sum(1)

    kassay.assert_correct(spread, (x,), spread(x), memory_limit=1e8)
    with pytest.raises(
        kassay.InputError, match="needs .* GB of memory at test_calling_references.py.*memory_limit"
    ):
        kassay.check(spread, (x,), spread(x), memory_limit=1e7)
    q = torch.zeros(1, 1, 1 << 20, 8)
    for too_large in (
        lambda q: q @ q.mT,
        lambda q: q[0, 0, :, :1] * q[0, 0, :, 0],
        lambda q: q.repeat(1 << 20, 1, 1, 1),
    ):
        with pytest.raises(kassay.InputError, match="memory_limit"):
            kassay.check(too_large, (q,), q.clone())
    with pytest.raises(kassay.InputError, match="memory_limit"):
        kassay.check(F.scaled_dot_product_attention, (q, q, q), q.clone())


def test_memory_does_not_grow_with_the_length_of_the_reference(x):
    def chain(x):
        for _ in range(300):
            x = x * 1.25 / 1.25
        return x

    kassay.assert_correct(chain, (x.float(),), x.float(), memory_limit=10 * 48 * x.numel())


def test_a_long_check_shows_progress_and_can_be_interrupted(x, monkeypatch, capsys):
    monkeypatch.setattr("kassay._trace.progress._QUIET_SECONDS", 0.0)
    kassay.assert_correct(torch.sigmoid, (x,), x.sigmoid())
    assert "kassay: judging sigmoid: trial 1" in capsys.readouterr().err

    def interrupted(x):
        x.add_(1)
        os.kill(os.getpid(), signal.SIGINT)
        return x.exp()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    before = x.clone()
    with pytest.raises(KeyboardInterrupt):
        kassay.check(interrupted, (x,), x.exp())
    assert torch.equal(x, before)
