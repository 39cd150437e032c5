"""The ops as users write them in PyTorch. Each takes the inputs of a benchmark case, and computes in `wide`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Outputs = dict[str, Tensor]
Formula = Callable[..., Outputs]

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
}


def unary(function: Callable[[Tensor], Tensor], wide: torch.dtype, x: Tensor, **_: Any) -> Outputs:
    return {"y": function(x.to(wide)).to(x.dtype)}


def gated(function: Callable[[Tensor], Tensor], wide: torch.dtype, x: Tensor, **_: Any) -> Outputs:
    gate, up = x.to(wide).chunk(2, dim=-1)
    return {"y": (function(gate) * up).to(x.dtype)}


def scaled_gated(
    wide: torch.dtype, x: Tensor, scale: Tensor, qmax: float, codes: torch.dtype, **_: Any
) -> Outputs:
    gate, up = x.to(wide).chunk(2, dim=-1)
    return {"y": (F.silu(gate) * up / scale).clamp(-qmax, qmax).to(codes)}


def norm(
    wide: torch.dtype,
    x: Tensor,
    weight: Tensor,
    eps: float,
    codes: torch.dtype,
    residual: Tensor | None = None,
    xscale: Tensor | None = None,
    head_dim: int | None = None,
    qmax: float | None = None,
    **_: Any,
) -> Outputs:
    v = x.to(wide) if residual is None else x.to(wide) + residual.to(wide)
    outputs = {} if residual is None else {"residual_out": v.to(x.dtype)}
    if head_dim is None:
        y = F.rms_norm(v, v.shape[-1:], weight.to(wide), eps)
    else:
        y = F.rms_norm(v.unflatten(-1, (-1, head_dim)), (head_dim,), None, eps).flatten(-2) * weight.to(wide)
    if qmax is None:
        return outputs | {"y": y.to(x.dtype)}
    z = y if xscale is None else y * xscale
    scale = z.abs().amax(dim=-1, keepdim=True) / qmax
    q = (z / scale).round() if codes == torch.int8 else z / scale
    return outputs | {"q": q.to(codes), "yscale": scale[:, 0].float()}


def dequantised(wide: torch.dtype, codes: Tensor, scales: Tensor | None) -> Tensor:
    """Of whole blocks."""
    if scales is None:
        return codes.to(wide)
    blocks = codes.to(wide).unflatten(1, (scales.shape[1], -1)).unflatten(0, (len(scales), -1))
    return (blocks * scales[:, None, :, None]).view(codes.shape)


def gemm(
    wide: torch.dtype,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    **_: Any,
) -> Outputs:
    return {"y": F.linear(dequantised(wide, a, a_scale), dequantised(wide, b, b_scale)).bfloat16()}


def all_reduce(wide: torch.dtype, x: Tensor, **_: Any) -> Outputs:
    return {"y": x.to(wide).sum(dim=0).to(x.dtype).expand_as(x)}


def mla_decode(
    wide: torch.dtype,
    q: Tensor,
    kv: Tensor,
    kv_page_indices: Tensor,
    softmax_scale: float,
    v_dim: int,
    **_: Any,
) -> Outputs:
    """One query token for each sequence, and all of one length in whole pages."""
    keys = kv[kv_page_indices.long()].view(len(q), -1, kv.shape[-1]).to(wide)
    scores = q.to(wide) @ keys.mT * softmax_scale
    return {
        "out": (scores.softmax(dim=-1) @ keys[..., :v_dim]).to(q.dtype),
        "lse": scores.logsumexp(dim=-1).float(),
    }


def pass_states(added: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    """From [batch, chunks, H, N, P] and [batch, chunks, H], the states before each chunk and after the last."""
    state, entries = torch.zeros_like(added[:, 0]), []
    for chunk in range(added.shape[1]):
        entries.append(state)
        state = decay[:, chunk, :, None, None].exp() * state + added[:, chunk]
    return torch.stack(entries, dim=1), state


def state_passing(
    wide: torch.dtype, chunk_states: Tensor, decay: Tensor, last_token_ids: Tensor, **_: Any
) -> Outputs:
    by_sequence = (len(last_token_ids), -1)
    entries, final = pass_states(
        chunk_states.to(wide).unflatten(0, by_sequence), decay[..., -1].to(wide).unflatten(0, by_sequence)
    )
    return {"entry_states": entries.flatten(0, 1).bfloat16(), "final_state": final.bfloat16()}


def scan(
    wide: torch.dtype,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    dt_bias: Tensor,
    z: Tensor,
    **_: Any,
) -> Outputs:
    """One sequence in chunks of 64 tokens, which is several times faster than the recurrence."""

    def chunked(t: Tensor) -> Tensor:
        return t.to(wide).unflatten(0, (-1, 64)).transpose(1, 2)

    def by_head(t: Tensor) -> Tensor:
        return t.repeat_interleave(x.shape[1] // t.shape[1], dim=1)

    xs, b, c, d = chunked(x), chunked(B), chunked(C), chunked(F.softplus(dt.to(wide) + dt_bias))
    a = (d * A[:, None]).cumsum(dim=-1)
    added = by_head(b).mT @ (xs * ((a[..., -1:] - a).exp() * d)[..., None])
    entries, final = pass_states(added[None], a[None, ..., -1])
    mixing = by_head(c @ b.mT) * (a[..., None] - a[..., None, :]).clamp(max=0).exp().tril() * d[..., None, :]
    y = mixing @ xs + by_head(c) @ entries[0] * a.exp()[..., None] + D[:, None, None] * xs
    return {
        "y": (y.transpose(1, 2).flatten(0, 1) * F.silu(z.to(wide))).to(x.dtype),
        "final_state": final.to(x.dtype),
    }


def formula_for(op: str) -> Formula | None:
    if op in FUNCTIONS:
        return partial(unary, FUNCTIONS[op])
    if op.removesuffix("_and_mul") in FUNCTIONS:
        return partial(gated, FUNCTIONS[op.removesuffix("_and_mul")])
    if re.fullmatch("(add_|head_)?rmsnorm(_dynamicquant|_smoothquant)?", op):
        return norm
    others: dict[str, Formula] = {
        "scaled_silu_and_mul": scaled_gated,
        "all_reduce": all_reduce,
        "gemm": gemm,
        "gemm_scaled": gemm,
        "mla_decode": mla_decode,
        "ssm_state_passing": state_passing,
        "ssm_scan": scan,
    }
    return others.get(op)


def codes_of(case_id: str) -> torch.dtype:
    return torch.int8 if "-i8/" in case_id else torch.float8_e4m3fn
