"""Turns a golden case into files for $readmemh, with one element's bits on each line.

verify golden --case silu/bf16/m=16,n=4096/every --out golden.npz
python hex_vectors.py golden.npz silu/bf16/m=16,n=4096/every vectors/

Each input gives NAME.hex. Each output gives NAME.value.hex, the correctly rounded result, and NAME.lo.hex and
NAME.hi.hex in the same format. A test bench checks lo <= output <= hi as numbers wherever NAME.care.hex is 1;
where lo is a NaN, the output must be one too. Attention, scans and ring sums also need consumer.py's noise test.
"""

import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

LONG_NAMES = {"bf16": "bfloat16", "e2m1": "float4_e2m1fn", "e8m0": "float8_e8m0fnu"}


def load(golden: Any, key: str) -> Array:
    """The types that NumPy lacks are stored as bits, with their name beside them."""
    bits: Array = golden[key]
    stated = str(golden.get(f"{key}/dtype", ""))
    if stated == "e2m1":  # two to a byte, the even element low
        bits = np.stack([bits & 15, bits >> 4], -1).reshape(*bits.shape[:-1], -1)
    return bits.view(getattr(ml_dtypes, LONG_NAMES.get(stated, f"float8_{stated}"))) if stated else bits


def write_hex(path: Path, array: Array) -> None:
    np.savetxt(path, array.reshape(-1).view(f"u{array.itemsize}"), f"%0{2 * array.itemsize}x")


def main(path: str, case: str, folder: Path) -> None:
    golden = np.load(path)
    keys = [key.split("/")[case.count("/") + 1 :] for key in golden if key.startswith(case + "/")]
    if not keys:
        sys.exit(f"{path} has no case {case}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (key[1] for key in keys if key[0] == "inputs" and len(key) == 2):
        write_hex(folder / f"{name}.hex", load(golden, f"{case}/inputs/{name}"))
    for name in {key[1] for key in keys if key[0] == "expected"}:
        value, lo, hi = (load(golden, f"{case}/expected/{name}/{part}") for part in ("value", "lo", "hi"))
        if value.dtype == ml_dtypes.float8_e8m0fnu:  # It has no zero and no sign.
            lo = np.where(np.isinf(lo), lo, np.maximum(lo, 2.0**-127))
        care = (lo != -np.inf) | (hi != np.inf)
        write_hex(folder / f"{name}.value.hex", value)
        write_hex(folder / f"{name}.care.hex", care.astype(np.uint8))
        for part, bound in (("lo", lo), ("hi", hi)):
            write_hex(folder / f"{name}.{part}.hex", np.where(care, bound, 0).astype(value.dtype))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
