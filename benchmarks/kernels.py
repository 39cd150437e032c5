"""The built-in kernels beside PyTorch eager, torch.compile, Liger and mamba_ssm, on one GPU."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ssm
import torch
from formulas import codes_of, formula_for
from triton.testing import do_bench

import kassay

sys.path.append(str(Path(__file__).parents[1] / "examples/third_party"))
import liger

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


def time_peers(case: kassay.Case) -> dict[str, float]:
    """Seconds, by peer. No package on PyPI has a paged MLA kernel that runs without a build of its own."""
    if case.op.startswith("mla"):
        return {}
    given = case.inputs(device="cuda") | case.parameters
    peers = ssm.peers(case, given) if case.op.startswith("ssm") else row_wise_peers(case, given)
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
