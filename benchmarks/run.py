"""Prints the tables of docs/performance.md.

pip install . torch liger-kernel einops, and mamba-ssm for its Triton kernels, and FlashMLA if you have it; then
python benchmarks/run.py [verdicts] [products] [references] [scaling] [suite] [kernels]
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import references
import verdicts

Rows = Iterator[list[str]]


def suite_rows(verify: str) -> Rows:
    yield ["Command", "Result", "Time"]
    start = time.perf_counter()
    summary = subprocess.check_output([verify, "--op", "all"], text=True).splitlines()[-1]
    yield ["`verify --op all`", summary, f"{time.perf_counter() - start:.0f} s"]


def kernel_rows(verify: str, ops: str) -> Rows:
    sys.path.append(str(Path(__file__).parents[1] / "examples/third_party"))  # for its adapters
    import kernels  # The other tables need no GPU packages.

    return kernels.kernel_rows(verify, ops)


def print_table(rows: Rows) -> None:
    for number, row in enumerate(rows):
        print("| " + " | ".join(row) + " |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
    print()


def main() -> None:
    tables: dict[str, Callable[[str], Rows]] = {
        "verdicts": lambda _: verdicts.verdict_rows(),
        "products": lambda _: verdicts.product_rows(),
        "references": lambda _: references.reference_rows(),
        "scaling": lambda _: verdicts.scaling_rows(),
        "suite": suite_rows,
        "kernels": lambda verify: kernel_rows(verify, arguments.op),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"{', '.join(tables)}; all by default")
    parser.add_argument(
        "--verify", default="build/bin/verify", help="the program, built with the CUDA kernels"
    )
    parser.add_argument(
        "--op",
        default="activation,norm,quant,gemm,attention,mla,ssm,layer",
        help="the kernels to time, as verify takes them",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    for name in arguments.tables or tables:
        print_table(tables[name](arguments.verify))


if __name__ == "__main__":
    main()
