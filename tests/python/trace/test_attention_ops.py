"""Attention as PyTorch users write it passes, and its usual mistakes fail."""

import kassay
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def projected(tokens, heads, dtype):
    """As a model has it: a transposed view."""
    return torch.randn(2, tokens, heads, 64).to(dtype).transpose(1, 2)


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_sdpa_passes(backend, dtype):
    inputs = {"q": projected(40, 6, dtype), "k": projected(40, 2, dtype), "v": projected(40, 2, dtype)}
    for causal in (False, True):
        with sdpa_kernel(backend):
            out = scaled_dot_product_attention(*inputs.values(), is_causal=causal, enable_gqa=True)
        verdict = kassay.check("attention", inputs, {"out": out}, **({"causal": True} if causal else {}))
        assert verdict.status == "pass", str(verdict)
        assert ("16 bits" in str(verdict)) == (dtype != torch.float32)


def test_a_small_bias_is_not_blamed_on_the_softmax_scale():
    q, k, v = (torch.randn(1, 4, length, 64).bfloat16() for length in (16, 512, 512))
    out = (scaled_dot_product_attention(q.float(), k.float(), v.float()) * 0.997).bfloat16()
    verdict = kassay.check("attention", {"q": q, "k": k, "v": v}, {"out": out})
    assert verdict.status == "fail" and "Matches with" not in str(verdict), str(verdict)


@pytest.mark.parametrize(("keyword", "advice"), [("scale", "mean 'softmax_scale'"), ("sinks", "is an input")])
def test_keywords_of_other_libraries(keyword, advice):
    q = torch.ones(1, 1, 2, 8)
    with pytest.raises(kassay.InputError, match=advice):
        kassay.check("attention", {"q": q, "k": q, "v": q}, {"out": q.clone()}, **{keyword: 0.5})


def test_a_mask_at_the_wrong_corner_is_named():
    inputs = {name: projected(4 if name == "q" else 20, 2, torch.bfloat16) for name in "qkv"}
    out = scaled_dot_product_attention(*inputs.values(), is_causal=True)
    verdict = kassay.check("attention", inputs, {"out": out}, causal=True)
    assert verdict.status == "fail" and "top left" in str(verdict)


@pytest.mark.parametrize("dequantised", [torch.float32, torch.bfloat16])
def test_a_paged_fp8_cache(dequantised):
    q = torch.randn(2, 4, 64).bfloat16()
    k_cache, v_cache = (torch.randn(2, 8, 16, 2, 64) * 50).to(torch.float8_e4m3fn)
    table, lengths = torch.tensor([[5, 0, 2], [7, -1, -1]]), torch.tensor([41, 9])
    inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "block_table": table, "kv_lens": lengths}
    inputs |= {"qo_indptr": torch.arange(3), "k_scale": torch.tensor(0.021), "v_scale": torch.tensor(0.013)}

    def attend(b, v_scale):
        k, v = (
            (cache.float()[table[b]].flatten(0, 1)[: lengths[b]] * scale)
            .to(dequantised)
            .float()
            .transpose(0, 1)
            for cache, scale in ((k_cache, inputs["k_scale"]), (v_cache, v_scale))
        )
        return scaled_dot_product_attention(q[b, :, None].float(), k, v, enable_gqa=True)[:, 0].bfloat16()

    for v_scale, status in ((inputs["v_scale"], "pass"), (inputs["k_scale"], "fail")):
        out = torch.stack([attend(b, v_scale) for b in range(2)])
        assert kassay.check("attention_paged", inputs, {"out": out}).status == status


def test_sparse_latent_attention():
    q, kv = torch.randn(2, 4, 576).bfloat16(), torch.randn(50, 576).bfloat16()
    indices = torch.tensor([[3, -1, 0, 49], [-1, -1, 7, 8]])
    keys = kv[indices].float()
    scores = q.float() @ keys.mT * 0.07
    masked = scores.masked_fill(indices[:, None] < 0, -torch.inf)
    for used, status in ((masked, "pass"), (scores, "fail")):
        outputs = {"out": (used.softmax(-1) @ keys[..., :512]).bfloat16(), "lse": used.logsumexp(-1)}
        inputs = {"q": q, "kv": kv, "indices": indices}
        assert kassay.check("mla_decode_sparse", inputs, outputs, softmax_scale=0.07).status == status


def test_a_merge_whose_lses_are_transposed():
    out_a, out_b = torch.randn(2, 5, 4, 64).bfloat16()
    lse_a, lse_b = (3 * torch.randn(2, 4, 5)).mT
    inputs = {"out_a": out_a, "lse_a": lse_a, "out_b": out_b, "lse_b": lse_b}
    lse = torch.logaddexp(lse_a, lse_b)
    out = (lse_a - lse).exp()[..., None] * out_a + (lse_b - lse).exp()[..., None] * out_b
    assert kassay.check("attention_merge", inputs, {"out": out.bfloat16(), "lse": lse}).status == "pass"
    assert kassay.check("attention_merge", inputs, {"out": (out_a + out_b) / 2}).status == "fail"
