"""The built-in kernels beside PyTorch eager, torch.compile, Liger and mamba_ssm, on one GPU."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from formulas import codes_of, formula_for
from triton.testing import do_bench

import kassay

sys.path.append(str(Path(__file__).parents[1] / "examples/third_party"))
import liger
import mamba

Peers = dict[str, Callable[[], object]]


def row_wise_peers(case: kassay.Case, given: dict[str, Any]) -> Peers:
    formula = formula_for(case.op)
    if formula is None:
        return {}
    torch.compiler.reset()
    compiled = torch.compile(formula, dynamic=False)
    peers: Peers = {
        "eager": partial(formula, torch.bfloat16, codes=codes_of(case), **given),
        "torch.compile": partial(compiled, torch.float32, codes=codes_of(case), **given),
    }
    if case.op in ("rmsnorm", "add_rmsnorm"):
        peers["Liger"] = partial(getattr(liger, case.op).function, **given)
    if case.op in ("silu_and_mul", "gelu_tanh_and_mul"):
        # Liger takes the halves as two dense tensors.
        halves = [half.contiguous() for half in given["x"].chunk(2, dim=-1)]
        function = liger.LigerSiLUMulFunction if case.op == "silu_and_mul" else liger.LigerGELUMulFunction
        peers["Liger"] = partial(function.apply, *halves)
    return peers


def mamba_peer(op: str, given: dict[str, Any]) -> Callable[[], object]:
    """The whole batch in one call, in mamba_ssm's own layout."""
    if op == "ssm_state_passing":
        batch = (len(given["last_token_ids"]), -1)
        states = given["chunk_states"].flatten(-2).unflatten(0, batch)
        decay = given["decay"][..., -1].unflatten(0, batch).mT.contiguous()
        return partial(mamba.ssd_state_passing._state_passing_fwd, states, decay, out_dtype=torch.bfloat16)
    batch = (len(given["cu_seqlens"]) - 1, -1)
    x, dt, b, c, z = (given[name].unflatten(0, batch) for name in ("x", "dt", "B", "C", "z"))
    return partial(
        mamba.mamba_chunk_scan_combined,
        x,
        dt,
        given["A"],
        b,
        c,
        given["chunk"],
        given["D"],
        z,
        given["dt_bias"],
        dt_softplus=True,
        return_final_states=True,
    )


def time_peers(case: kassay.Case) -> dict[str, float]:
    """Seconds, by peer. No package on PyPI has a paged MLA kernel that runs without a build of its own."""
    by_mamba = case.op in ("ssm_state_passing", "ssm_scan")
    if not by_mamba and case.op.startswith(("mla", "ssm")):
        return {}
    given = case.inputs(device="cuda") | case.parameters
    peers = {"mamba_ssm": mamba_peer(case.op, given)} if by_mamba else row_wise_peers(case, given)
    return {name: do_bench(peer, return_mode="median") / 1e3 for name, peer in peers.items()}


def kernel_rows(verify: str) -> Iterator[list[str]]:
    command = [verify, "bench", "--op", "activation,norm,mla,ssm", "--json", "-"]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    yield [f"Case, on an {report['device']['model']}", "Time", "Of copy", "TFLOP/s", "Best peer", "Speed-up"]
    for result in report["cases"]:
        timing = result["timing"]
        ours = statistics.median(timing["seconds"])
        row = [
            f"`{result['id'].removesuffix('/normal')}`",
            f"{ours * 1e6:.0f} µs",
            f"{timing['share_of_copy']:.2f}",
        ]
        row.append(f"{timing['tflop_per_s']:.0f}" if timing["flops"] else "")
        if peers := time_peers(kassay.Case(result["id"])):
            best = min(peers, key=lambda name: peers[name])
            yield [*row, f"{best}, {peers[best] * 1e6:.0f} µs", f"{peers[best] / ours:.2f}x"]
        else:
            yield [*row, "", ""]
