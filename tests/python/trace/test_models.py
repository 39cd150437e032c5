import copy
import json
import re
import xml.etree.ElementTree as ET

import kassay
import pytest
import torch
import torch.nn.functional as F
from tiny_model import VOCABULARY, Cache, Decoder, Mlp, Norm
from torch import nn

IDS = torch.randint(VOCABULARY, (2, 48), generator=torch.Generator().manual_seed(0))


def wrong(report):
    return [case.id for case in report.failed]


def case(report, name):
    return next(each for each in report.cases if each.id == name)


def test_a_model_passes_against_itself_and_is_left_as_it_was():
    model = Decoder()
    report = kassay.check_model(model, model, IDS, cache=Cache())
    assert report.ok and not report.skipped, str(report)
    names = [name or "(root)" for name, each in model.named_modules() if name != "layers"]
    assert [each.id for each in report.cases] == names
    assert not any("_compiled_call_impl" in vars(each) for each in model.modules())


@pytest.mark.parametrize("reference_type", [torch.bfloat16, torch.float32], ids=str)
def test_fused_attention_passes_in_prefill_and_from_a_cache(reference_type):
    reference, candidate, cache = Decoder(dtype=reference_type), Decoder(fused=True), Cache()
    for ids in (IDS[:, :40], IDS[:, 40:]):
        report = kassay.check_model(reference, candidate, ids, cache=cache)
        assert report.ok and not report.skipped, str(report)
    assert cache.length() == 48 and reference.embed.weight.dtype == reference_type
    assert case(report, "layers.1.attention").data["absent"] == ["output.1"]


def forget_residual(layer):
    layer.forward = lambda x, **rest: layer.mlp(
        layer.mlp_norm(x + layer.attention(x=layer.norm(x), **rest)[0])
    )


def forget_mask(layer):
    forward = layer.forward
    layer.forward = lambda x, mask, **rest: forward(x, mask=None, **rest)


def forget_cache(attention):
    forward = attention.forward
    attention.forward = lambda x, positions, mask, cache: forward(x, positions, mask, copy.deepcopy(cache))


FAULTS = {
    "eps": ("layers.0.norm", lambda norm: setattr(norm, "eps", 1e-6)),
    "rope": ("layers.1.attention", lambda attention: setattr(attention, "shift", 1)),
    "scale": ("layers.2.attention", lambda attention: setattr(attention, "scale", attention.scale * 1.02)),
    "weight": ("layers.1.mlp.up", lambda up: up.weight.data[7].neg_()),
    "in place": ("layers.1.mlp.act", lambda act: setattr(act, "forward", lambda x: x.copy_(F.gelu(x)))),
    "residual": ("layers.1", forget_residual),
    "hook": ("head", lambda head: head.register_forward_hook(lambda _, __, y: y * 1.01)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_module_with_the_fault_is_blamed(fault, monkeypatch):
    if fault != "eps":
        monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])
    name, plant = FAULTS[fault]
    candidate = Decoder(fused=True)
    plant(candidate.get_submodule(name))
    report = kassay.check_model(Decoder(), candidate, IDS, cache=Cache())
    assert wrong(report) == [name] and not report.skipped and not report.ok, str(report)
    if fault == "eps":
        assert "eps = 1e-06" in report.failed[0].diagnosis


def test_a_dropped_mask_is_the_fault_of_whoever_drops_it():
    candidate = Decoder()
    forget_mask(candidate.layers[1])
    assert wrong(kassay.check_model(Decoder(), candidate, IDS)) == ["layers.1"]


@pytest.mark.parametrize("past", [0, 8])
def test_a_cache_that_is_not_written_is_wrong(past):
    candidate, cache = Decoder(), Cache()
    if past:
        with torch.no_grad():
            candidate(IDS[:, :past], cache)
    forget_cache(candidate.layers[2].attention)
    report = kassay.check_model(Decoder(), candidate, IDS, cache=cache)
    assert wrong(report) == ["layers.2.attention"] and "cache.layers.2.0" in report.failed[0].reason


class FusedMlp(nn.Module):
    def __init__(self, mlp, activation):
        super().__init__()
        self.both, self.down, self.activation = nn.Linear(1, 1), mlp.down, activation
        self.both.weight = nn.Parameter(torch.cat([mlp.gate.weight, mlp.up.weight]))
        self.both.bias = nn.Parameter(torch.cat([mlp.gate.bias, mlp.up.bias]))

    def forward(self, x):
        gate, up = self.both(x).float().chunk(2, -1)
        return self.down((self.activation(gate) * up).to(x.dtype))


@pytest.mark.parametrize(("activation", "blamed"), [(F.silu, []), (F.gelu, ["layers.0.mlp"])])
def test_a_module_that_the_reference_lacks_counts_as_part_of_its_parent(activation, blamed):
    candidate = Decoder()
    candidate.layers[0].mlp = FusedMlp(candidate.layers[0].mlp, activation)
    report = kassay.check_model(Decoder(), candidate, IDS)
    assert wrong(report) == blamed and report.ok == (not blamed), str(report)
    assert [each.id for each in report.skipped] == ["layers.0.mlp.both"]
    assert "part of layers.0.mlp" in str(report)


def test_a_child_may_be_given_its_rows_in_another_order():
    torch.manual_seed(0)
    reference, x = Mlp().bfloat16(), torch.randn(16, 128).bfloat16()
    candidate = copy.deepcopy(reference)
    candidate.forward = lambda x: Mlp.forward(candidate, x.flip(0)).flip(0)
    assert kassay.check_model(reference, candidate, x).ok


def test_what_has_no_rule_is_listed_and_is_no_pass():
    class Arctangent(nn.Module):
        def forward(self, x):
            return x.atan()

    reference, x = nn.Sequential(Norm(), Arctangent(), Norm()), torch.randn(8, 128)
    candidate = copy.deepcopy(reference)
    candidate[1].forward = torch.tanh
    report = kassay.check_model(reference, candidate, x)
    assert [each.id for each in report.skipped] == ["1"] and "aten.atan" in report.skipped[0].reason
    assert not report.ok and not report.failed and len(report.passed) == 3


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 128))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.norm = Ring(), nn.BatchNorm1d(128)

    def forward(self, x, at):
        self.memory.rows[at] = x[0] * 0.3
        return self.norm(self.norm(x) + self.memory.rows.sum(0))


@pytest.mark.parametrize("is_itself", [True, False])
def test_state_is_the_candidates_and_the_reference_keeps_its_own(is_itself):
    candidate = Remembering()
    reference = candidate if is_itself else Remembering()
    for at in range(2):
        report = kassay.check_model(reference, candidate, torch.randn(8, 128), at=at)
        assert report.ok, str(report)
    assert reference.norm.num_batches_tracked == 4 * is_itself
    assert reference.memory.rows.any() == is_itself


def test_an_error_of_the_candidate_comes_through_and_other_arguments_are_refused():
    model = Decoder()
    with pytest.raises(IndexError):
        kassay.check_model(model, model, IDS + VOCABULARY)
    assert not any("_compiled_call_impl" in vars(each) for each in model.modules())
    with pytest.raises(TypeError, match="the candidate must be an nn.Module"):
        kassay.check_model(model, torch.relu, IDS)
    report = kassay.check_model(nn.Linear(3, 3), model, IDS)
    assert not report.ok and "does not take its inputs" in report.cases[0].reason


def test_the_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("kassay._trace.progress._QUIET_SECONDS", 0.0)
    reference, candidate = (nn.Sequential() for _ in range(2))
    for model in (reference, candidate):
        model.add_module("<b>", Decoder())
    candidate[0].layers[0].norm.eps = 1e-6
    report = kassay.check_model(reference, candidate, IDS)
    assert "<b>.embed, module 1 of" in capsys.readouterr().err
    for suffix in ("json", "xml", "html"):
        report.save(tmp_path / f"r.{suffix}")
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["failed"] == 1
    failed = [
        each.get("name")
        for each in ET.parse(tmp_path / "r.xml").iter("testcase")
        if each.find("failure") is not None
    ]
    assert failed == ["<b>.layers.0.norm"]
    page = (tmp_path / "r.html").read_text()
    assert re.findall("<details open><summary><b>(.*?)</b>", page) == ["(root)", "&lt;b&gt;", "layers", "0"]
