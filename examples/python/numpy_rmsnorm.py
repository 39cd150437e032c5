"""The shortest use, with no PyTorch.

python examples/python/numpy_rmsnorm.py
verify --kernel examples/python/numpy_rmsnorm.py:rmsnorm
"""

import numpy as np

import kassay


@kassay.kernel("rmsnorm", tensors="numpy")
def rmsnorm(x: np.ndarray, weight: np.ndarray, eps: float) -> np.ndarray:
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + np.float32(eps))
        return (wide * scale * weight.astype(np.float32)).astype(x.dtype)


if __name__ == "__main__":
    report = kassay.verify("rmsnorm", rmsnorm)
    print(report)
    raise SystemExit(not report.ok)
