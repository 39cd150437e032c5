"""Every op of a SmolLM2 decoder layer in bf16, captured on a real prompt and judged.

pip install transformers
python examples/python/smollm2_layer.py 0 15 29    # the layers to judge
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import kassay

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why does a matrix product in bf16 give other bits on another GPU?"

Calls = dict[nn.Module, tuple[Tensor, Any]]  # each module's first argument, and its result


def capture(model: Any, tokens: Tensor) -> Calls:
    calls: Calls = {}

    def record(module: nn.Module, args: tuple[Tensor, ...], result: Any) -> None:
        if args:
            calls[module] = args[0], result

    for module in model.modules():
        module.register_forward_hook(record)
    model(tokens)
    return calls


def judge(layer: Any, calls: Calls, cos: Tensor, sin: Tensor) -> Iterator[tuple[str, kassay.Verdict]]:
    attention, mlp = layer.self_attn, layer.mlp
    for name, module in layer.named_modules():
        if isinstance(module, nn.Linear):
            a, y = calls[module]
            yield name, kassay.check("gemm", {"a": a, "b": module.weight}, {"y": y})
        elif name.endswith("layernorm"):
            x, y = calls[module]
            eps = module.variance_epsilon
            yield name, kassay.check("rmsnorm", {"x": x, "weight": module.weight}, {"y": y}, eps=eps)

    def heads(packed: Tensor) -> Tensor:
        return packed.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)

    # RoPE is no module, so the model's own function is called again.
    q, k, v = (heads(calls[each][1]) for each in (attention.q_proj, attention.k_proj, attention.v_proj))
    q_rotated, k_rotated = apply_rotary_pos_emb(q, k, cos, sin)
    half = attention.head_dim // 2
    table = {
        "cos_sin": torch.cat([cos[0, :, :half], sin[0, :, :half]], -1),
        "positions": torch.arange(q.size(2)),
    }
    for name, x, y in (("rope of q", q, q_rotated), ("rope of k", k, k_rotated)):
        yield name, kassay.check("rope", {"x": x.transpose(1, 2), **table}, {"y": y.transpose(1, 2)})

    inputs, out = {"q": q_rotated, "k": k_rotated, "v": v}, heads(calls[attention.o_proj][0])
    yield "attention", kassay.check("attention", inputs, {"out": out}, causal=True)

    inputs = {"gate": calls[mlp.gate_proj][1], "up": calls[mlp.up_proj][1]}
    yield "silu_and_mul", kassay.check("silu_and_mul", inputs, {"y": calls[mlp.down_proj][0]})

    first, last = calls[layer]
    middle = calls[layer.post_attention_layernorm][0]
    yield "first residual", kassay.check(torch.add, (first, calls[attention.o_proj][1]), middle)
    yield "second residual", kassay.check(torch.add, (middle, calls[mlp][1]), last)


@torch.no_grad()
def main(layers: list[int]) -> bool:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, attn_implementation="sdpa")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], tokenize=False)
    calls = capture(model, tokenizer(chat, return_tensors="pt").input_ids)
    cos, sin = calls[model.model.rotary_emb][1]
    all_pass = True
    for index in layers:
        for name, verdict in judge(model.model.layers[index], calls, cos, sin):
            all_pass &= verdict.ok
            if verdict.ok:
                print(f"{index:2} {name:25} {max(verdict.resolution.values()):.1e}  {verdict.convention}")
            else:
                print(f"{index:2} {name}: {verdict}")
    return all_pass


if __name__ == "__main__":
    sys.exit(0 if main([int(word) for word in sys.argv[1:]] or [0, 15, 29]) else 1)
