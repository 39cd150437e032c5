"""Attention in PyTorch on the CPU: its own kernels, and sums in 16 bits."""

import importlib
from pathlib import Path

import pytest

import kassay

torch = pytest.importorskip("torch")


@pytest.fixture
def adapters(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/third_party")
    return importlib.import_module("pytorch_attention")


@pytest.mark.parametrize("backend", ["math", "flash"])
def test_sdpa_passes(adapters, backend):
    report = kassay.verify("attention", getattr(adapters, backend), device="cpu")
    report.assert_ok()
    assert len(report.passed) > 2 * len(report.skipped)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_passes_with_a_window_and_a_cap(adapters):
    case = "attention/bf16/batch=2,heads=4,kv_heads=2,q=9,kv=40,causal=1,window=7,softcap=2.5/normal"
    kassay.verify(case, adapters.flex, device="cpu").assert_ok()


def test_one_call_over_512_keys_tells_a_16_bit_accumulator_from_16_bit_splits():
    q, k, v = torch.randn(3, 1, 2, 512, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    q = q[:, :, :128]
    scores = q.float() @ k.float().mT / 8
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    tiles = [
        p.bfloat16().float() @ values.float() for p, values in zip(weights.split(32, -1), v.split(32, -2))
    ]

    def verdict(sums):
        out = (sums.float() / weights.sum(-1, keepdim=True)).bfloat16()
        return kassay.check("attention", {"q": q, "k": k, "v": v}, {"out": out}, resolution=False)

    def merged(parts):
        return sum(part.bfloat16().float() for part in parts)

    assert verdict(merged(tiles)).ok
    assert verdict(merged([merged(tiles[:8]), merged(tiles[8:])])).ok
    running = torch.zeros_like(q)
    for tile in tiles:
        running = (running + tile).bfloat16()
    assert "noise" in [finding.test for finding in verdict(running).findings]
