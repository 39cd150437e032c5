"""What the tests of this folder share."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np

VERIFY = os.environ["KASSAY_VERIFY"]
BUILD = Path(os.environ["KASSAY_BUILD_DIR"])
HERE = Path(__file__).parent
LONG = os.environ.get("KASSAY_LONG_TESTS") == "1"
BF16 = ml_dtypes.bfloat16
CONSUMER = HERE.parents[1] / "examples/golden/consumer.py"
values_of = runpy.run_path(str(CONSUMER))["load"]


def verify(*arguments, **options):
    command = [VERIFY, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, errors="replace", check=False, **options
    )


def report(*arguments):
    """The exit status and the cases by id."""
    result = verify(*arguments, "--json", "-")
    assert result.stdout, result.stderr
    return result.returncode, {c["id"]: c for c in json.loads(result.stdout)["cases"]}


def refusal(*arguments, **options):
    """The one line of a run that must exit 2."""
    result = verify(*arguments, **options)
    assert result.returncode == 2, result.stdout + result.stderr
    (line,) = result.stderr.splitlines()
    return line


def write_golden(path, *ids, flags=(), **options):
    words = [word for case in ids for word in ("--case", case)]
    result = verify("golden", *words, *flags, "--out", path, **options)
    assert result.returncode == 0, result.stderr
    return path


def objects_of(file):
    names = []
    file.visit(names.append)
    return {name: file[name] for name in names}


def cases_of(file):
    return {name: item for name, item in objects_of(file).items() if "op" in item.attrs}


def copy_values(golden, outputs):
    """Writes a file of outputs that holds the golden file's `value` datasets."""
    with h5py.File(golden) as source, h5py.File(outputs, "w") as target:
        for name, case in cases_of(source).items():
            for output, parts in case["expected"].items():
                dataset = target.create_dataset(
                    f"{name}/outputs/{output}", data=parts["value"][()]
                )
                dataset.attrs["dtype"] = parts["value"].attrs["dtype"]
    return outputs


def put(group, name, data, dtype=None, **options):
    group.pop(name, None)
    dataset = group.create_dataset(name, data=data, **options)
    if dtype is not None:
        dataset.attrs["dtype"] = dtype
    return dataset


def rmsnorm_tensors():
    """A right bf16 RMSNorm with eps = 1e-5, but for y[4, 7]."""
    random = np.random.default_rng(0)
    x, weight = (
        random.normal(size=(6, 40)).astype(BF16),
        random.normal(size=40).astype(BF16),
    )
    wide = x.astype(np.float64)
    y = (
        wide
        / np.sqrt(np.mean(wide**2, -1, keepdims=True) + 1e-5)
        * weight.astype(np.float64)
    )
    y[4, 7] *= 1.05
    return {"inputs/x": x, "inputs/weight": weight, "outputs/y": y.astype(BF16)}


def write_capture(path, change=None, name="layer3/norm"):
    """A clean capture of rmsnorm_tensors(), after change(case)."""
    with h5py.File(path, "w") as file:
        case = file.require_group(name)
        case.attrs.update(op="rmsnorm", eps=1e-5)
        for key, array in rmsnorm_tensors().items():
            put(case, key, array.view(np.uint16), "bf16")
        if change:
            change(case)
    return path
