"""Time to a verdict on the CPU: kassay.assert_correct against an f64 PyTorch reference and assert_close.

As a program, it prints the seconds and the working memory of one verdict, and the peer's seconds, for the scaling rows.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from formulas import Outputs, codes_of, formula_for

import kassay

MLA = "mla_decode/bf16/heads=128,kv=8192x16/normal"
CASES = [
    "gelu/bf16/m=4096,n=8192/normal",
    "silu_and_mul/bf16/m=4096,n=8192/normal",
    "gelu/f32/m=4096,n=8192/normal",
    "silu_and_mul/f32/m=4096,n=8192/normal",
    "rmsnorm/bf16/m=4096,n=8192/normal",
    "add_rmsnorm_smoothquant/bf16-i8/m=4096,n=8192/normal",
    "gemm/bf16/m=512,n=2048,k=2048/normal",
    "all_reduce/bf16/ranks=8,m=512,n=8192/normal",
    "ssm_state_passing/bf16/len=4096x2,heads=128,n=128,p=64/normal",
    MLA,
    "ssm_scan/bf16/len=4096,heads=128,groups=8,n=128,p=64/normal",
]
BY_BLOCK = "a_block_k=128,b_block_n=128,b_block_k=128"
# With the convention to judge by, where the first that fits is not the dearest.
PRODUCTS = [
    (f"{op}/{shape}{rest}", convention)
    for shape in ("m=512,n=2048,k=2048", "m=1,n=4096,k=4096")
    for op, rest, convention in [
        ("gemm/bf16", "/normal", None),
        ("gemm/bf16", "/outliers", None),
        ("gemm_scaled/bf16-e4m3fn", ",b_block_n=1/normal", None),
        ("gemm_scaled/bf16-e4m3fn", f",{BY_BLOCK}/normal", "promoted"),
        ("gemm_scaled/bf16-e4m3fn", ",b_block_n=1/normal", "fast-accumulation"),
    ]
]


def seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    once()  # Tables, threads and buffers are made at the first call.
    return statistics.median(once() for _ in range(5))


def milliseconds(taken: float) -> str:
    return f"{taken * 1e3:.0f} ms"


class Work:
    """A case with right outputs, and the two ways to find that out."""

    def __init__(self, case_id: str) -> None:
        self.case = kassay.Case(case_id)
        self.inputs, self.parameters = self.case.inputs(), self.case.parameters
        self.outputs = {name: tensor.contiguous() for name, tensor in self.reference().items()}

    def reference(self) -> Outputs:
        formula = formula_for(self.case.op)
        assert formula is not None
        return formula(torch.float64, codes=codes_of(self.case), **self.inputs, **self.parameters)

    def with_pytorch(self) -> None:
        torch.testing.assert_close(self.outputs, self.reference())

    def with_kassay(self, convention: str | None = None) -> None:
        kassay.assert_correct(
            self.case.op, self.inputs, self.outputs, convention=convention, **self.parameters
        )


def verdict_rows() -> Iterator[list[str]]:
    yield ["Case", "kassay", "PyTorch", "Speed-up"]
    for case_id in CASES:
        work = Work(case_id)
        ours, theirs = seconds(work.with_kassay), seconds(work.with_pytorch)
        yield [f"`{case_id}`", milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}x"]


def product_rows() -> Iterator[list[str]]:
    """Against the bare product, of factors that are f64 already."""
    yield ["Case", "Convention", "kassay", "f64 product", "Ratio"]
    for case_id, convention in PRODUCTS:
        work = Work(case_id)
        ours = seconds(partial(work.with_kassay, convention))
        theirs = seconds(partial(torch.mm, work.inputs["a"].double(), work.inputs["b"].double().T))
        yield [
            f"`{case_id}`",
            convention or "",
            milliseconds(ours),
            milliseconds(theirs),
            f"{ours / theirs:.1f}",
        ]


def scaling_rows() -> Iterator[list[str]]:
    """The peer's times show what the machine's cores give, which may share units or memory."""
    yield ["Case", "Threads", "kassay", "Working memory", "PyTorch"]
    cores = len(os.sched_getaffinity(0))
    rows = [(f"rmsnorm/bf16/m={m},n=8192/normal", cores) for m in (2048, 20480)]
    for case_id, threads in [(MLA, 1), (MLA, cores), *rows]:
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        ours, extra, theirs = subprocess.check_output(
            [sys.executable, __file__, case_id], env=environment
        ).split()
        yield [
            f"`{case_id}`",
            str(threads),
            milliseconds(float(ours)),
            f"{int(extra) / 1024:.0f} MiB",
            milliseconds(float(theirs)),
        ]


def peak_kib() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    alone = Work(sys.argv[1])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
    before = peak_kib()
    print(seconds(alone.with_kassay), peak_kib() - before, seconds(alone.with_pytorch))
