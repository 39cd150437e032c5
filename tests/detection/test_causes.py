"""However the command comes by its cases, it names no cause that one of them contradicts."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

PLUGIN = ("--plugin", Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/detection/libpadded_norm.so")
CASES = [f"--case=rmsnorm/f32/m=4,n={n}/normal" for n in (255, 300)]
CAUSE = "Matches if the divisor is n rounded up to whole 16-byte vectors"


def failures(*arguments):
    result = subprocess.run([os.environ["KASSAY_VERIFY"], *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1, result.stderr
    return result.stdout


@pytest.mark.parametrize("arguments", [CASES, CASES[:1], [*CASES, "--in-process"]])
def test_a_run(arguments):
    text = failures(*PLUGIN, *arguments)
    assert "Matches" not in text and "rules it out" in text


def test_a_merge(tmp_path):
    paths = [tmp_path / f"{shard}.json" for shard in (1, 2)]
    # In one process no fresh shape is run, so the shard with n = 255 names the cause.
    texts = [failures(*PLUGIN, *CASES, "--in-process", f"--shard={p.stem}/2", "--json", p) for p in paths]
    assert CAUSE in "".join(texts)
    assert "Matches" not in failures("merge", *paths)


def test_a_check(tmp_path):
    def capture(name, divisors):
        with h5py.File(tmp_path / name, "w") as file:
            for n, divisor in divisors.items():
                x = np.random.default_rng(n).standard_normal((4, n)).astype("f4")
                y = x / np.sqrt((x.astype("f8") ** 2).sum(1, keepdims=True) / divisor + 1e-5)
                case = file.create_group(f"n{n}")
                case.attrs.update(op="rmsnorm", eps=1e-5)
                case["inputs/x"], case["inputs/weight"], case["outputs/y"] = x, np.ones(n, "f4"), y.astype("f4")
        return tmp_path / name

    vectors = capture("vectors.h5", {255: 256, 301: 304})
    assert CAUSE in failures("check", vectors)
    assert "Matches" not in failures("check", capture("powers.h5", {255: 256, 300: 512}))
    assert "Matches" not in failures("check", vectors, capture("other.h5", {300: 512}))
