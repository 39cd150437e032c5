"""What the tests of files share."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np

NORM = ("--op", "rmsnorm")


def verify(*arguments, **options):
    command = [sys.executable, "-m", "kassay", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def verdicts(*arguments, **options):
    result = verify(*arguments, "--json", "-", **options)
    assert result.returncode < 2, result.stderr
    cases = json.loads(result.stdout)["cases"]
    return {
        case["id"]: (case["status"], case["reason"], case["diagnosis"], case["outputs"]) for case in cases
    }


def refusal(*arguments):
    result = verify(*arguments)
    assert result.returncode == 2, result.stdout + result.stderr
    (line,) = result.stderr.splitlines()
    return line


def layers(dtype=ml_dtypes.bfloat16):
    """An RMSNorm that is right in layer 0, and wrong in one element of layer 1."""
    random = np.random.default_rng(0)
    tensors = {"eps": np.array(1e-5)}
    for number in (0, 1):
        x, weight = random.normal(size=(2, 3, 40)).astype(dtype), random.normal(size=40).astype(dtype)
        wide = x.astype("f8")
        y = wide / np.sqrt(np.mean(wide**2, -1, keepdims=True) + 1e-5) * weight.astype("f8")
        y[1, 1, 7] *= 1 + number / 10
        tensors |= {
            f"layers.{number}.{name}": v for name, v in dict(x=x, weight=weight, y=y.astype(dtype)).items()
        }
    return tensors
