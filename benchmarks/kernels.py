"""The built-in kernels beside PyTorch, Liger, mamba_ssm and FlashMLA, on one GPU."""

import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ssm
import torch
from attention import attention_peers
from formulas import codes_of, formula_for
from gemm import gemm_peers
from mla import mla_peers

import kassay

import liger

Peers = dict[str, Callable[[], object]]


def row_wise_peers(case: kassay.Case, given: dict[str, Any]) -> Peers:
    formula = formula_for(case.op)
    if formula is None:
        return {}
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


FAMILY_PEERS = {"gemm": gemm_peers, "attention": attention_peers, "mla": mla_peers, "ssm": ssm.peers}


def seconds_each(calls: Sequence[Callable[[], object]]) -> float:
    """As `verify bench` does it: about 4 ms of calls wait behind a pause, so that launch time stays out."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    rounds, pause, samples = 1, 0.0, []
    for _ in range(3 + 15):
        torch.cuda._sleep(int((2e-3 + pause) * 2e9))  # In cycles.
        began = time.perf_counter()
        start.record()
        for call in [*calls] * rounds:
            call()
        end.record()
        round_on_host = (time.perf_counter() - began) / rounds
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1e3 / (rounds * len(calls)))
        rounds = math.ceil(min(4e-3 / samples[-1], 128) / len(calls))
        pause = min(1.5 * round_on_host * rounds, 0.1)
    return statistics.median(samples[3:])


def time_peers(case: kassay.Case, size: float) -> dict[str, float]:
    """Seconds, by peer. The inputs rotate through more memory than the caches hold."""
    torch.compiler.reset()
    peers_for = FAMILY_PEERS.get(case.op.split("_")[0], row_wise_peers)
    inputs = case.inputs(device="cuda")
    copies = [
        peers_for(case, {name: tensor.clone() for name, tensor in inputs.items()} | case.parameters)
        for _ in range(min(math.ceil(2**29 / size), 64))
    ]
    return {name: seconds_each([peers[name] for peers in copies]) for name in copies[0]}


def kernel_rows(verify: str, ops: str) -> Iterator[list[str]]:
    command = [verify, "bench", "--op", ops, "--json", "-"]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    yield [f"Case, on an {report['device']['model']}", "Time", "Of copy", "TFLOP/s", "Best peer", "Speed-up"]
    for result in report["cases"]:
        timing = result["timing"]
        ours = statistics.median(timing["seconds"])
        row = [
            f"`{result['id'].removesuffix('/normal')}`",
            f"{ours * 1e6:.1f} µs",
            f"{timing['share_of_copy']:.2f}",
        ]
        row.append(f"{timing['tflop_per_s']:.0f}" if timing["flops"] else "")
        if peers := time_peers(kassay.Case(result["id"]), timing["bytes"]):
            best = min(peers, key=lambda name: peers[name])
            yield [*row, f"{best}, {peers[best] * 1e6:.1f} µs", f"{peers[best] / ours:.2f}x"]
        else:
            yield [*row, "", ""]
