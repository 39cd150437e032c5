"""Tests kernels against a golden file, with no kassay code.

verify golden --op rmsnorm,all_reduce --out golden.h5
python consumer.py golden.h5
"""

import sys
from collections.abc import Callable
from typing import Any

import h5py
import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

# The dtypes that a file stores as bits.
BITS = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3fn": ml_dtypes.float8_e4m3fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2": ml_dtypes.float8_e5m2,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}


def load(dataset: h5py.Dataset) -> Array:
    array: Array = dataset[()]
    if dataset.attrs["dtype"] == "e2m1":  # two to a byte, the even element low
        array = np.stack([array & 15, array >> 4], -1).reshape(*array.shape[:-1], -1)
    return array.view(BITS.get(dataset.attrs["dtype"], array.dtype))


def fault(expected: h5py.Group, output: Array) -> str:
    """What is wrong with an output; empty if nothing."""
    y, lo, hi = output.astype(np.float64), expected["lo"][()], expected["hi"][()]
    anything = (lo == -np.inf) & (hi == np.inf)
    legal = anything | ((lo <= y) & (y <= hi)) | (np.isnan(lo) & np.isnan(y))
    if not legal.all():
        at = tuple(np.argwhere(~legal)[0].tolist())
        return f"{list(at)} = {y[at]} is outside [{lo[at]}, {hi[at]}]"
    if "sigma" in expected:
        sigma, limit = expected["sigma"][()], expected["sigma"].attrs["rms_limit"]
        z = ((y - expected["exact"][()]) / sigma)[np.isfinite(sigma)]
        if z.size and (rms := np.sqrt(np.mean(z**2))) > limit:
            return f"the noise is {rms:.2f} sigma, and the limit is {limit:.2f}"
    return ""


# Put your kernels here. Each gets the inputs and the case's attributes.
def rmsnorm(inputs: dict[str, Array], attrs: h5py.AttributeManager) -> dict[str, Array]:
    x, weight = inputs["x"].astype(np.float32), inputs["weight"].astype(np.float32)
    scale = 1 / np.sqrt(np.mean(x * x, -1, keepdims=True) + float(attrs["eps"]))
    y = x * scale * (weight + float(attrs["weight_offset"]))
    return {"y": y.astype(inputs["x"].dtype)}


def all_reduce(inputs: dict[str, Array], _: h5py.AttributeManager) -> dict[str, Array]:
    x = inputs["x"]
    return {"y": np.broadcast_to(x.astype(np.float32).sum(0).astype(x.dtype), x.shape)}


KERNELS: dict[str, Callable[..., dict[str, Array]]] = {
    "rmsnorm": rmsnorm,
    "all_reduce": all_reduce,
}


def main(path: str) -> int:
    tested = failed = 0
    with h5py.File(path) as file, np.errstate(all="ignore"):
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            case = file[name]
            if kernel := KERNELS.get(case.attrs.get("op")):
                inputs = {key: load(data) for key, data in case["inputs"].items()}
                for key, output in kernel(inputs, case.attrs).items():
                    tested += 1
                    if why := fault(case["expected"][key], output):
                        failed += 1
                        print(f"FAIL {name}: {key}: {why}")
    print(f"{tested - failed} of {tested} outputs passed")
    return 0 if tested and not failed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
