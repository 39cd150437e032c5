"""Routing and i64 indices in golden files, captures and replays."""

import json
import os
import subprocess

import h5py
import ml_dtypes  # noqa: F401 (lets safetensors read bf16)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROUTE = "moe_route/f32/tokens=9,experts=12,k=3,renormalise=1,dtype.ids=i64/ties"
IDS = (
    ROUTE,
    "moe_route/bf16/tokens=8,experts=16,k=3,scoring=sigmoid,groups=4,top_groups=2,with=bias/specials",
    "rope/f16/tokens=3,heads=2,d=8,r=4,dtype.positions=i64/normal",
    "causal_conv1d/bf16/len=2+0+5,channels=5,activation=silu,dtype.cu_seqlens=i64/normal",
)


def verify(*arguments):
    command = [os.environ["KASSAY_VERIFY"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def statuses(*arguments):
    result = verify(*arguments, "--json", "-")
    assert result.stdout, result.stderr
    return [case["status"] for case in json.loads(result.stdout)["cases"]]


def golden(path):
    result = verify("golden", *(f"--case={case}" for case in IDS), "--out", path)
    assert result.returncode == 0, result.stderr
    return path


def read(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
    return load_file(path) if path.suffix == ".safetensors" else dict(np.load(path))


def routed(logits):
    """The worst of the three first, and of equals the last: unlike the golden file's `value` in both."""
    ids = np.argsort(logits, -1, kind="stable")[:, -3:]
    weights = np.exp(np.take_along_axis(logits, ids, -1))
    return np.ascontiguousarray(ids), weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("suffix", ["h5", "safetensors", "npz"])
def test_golden_bounds_hold_another_choice_in_another_order(tmp_path, suffix):
    tensors = read(golden(tmp_path / f"golden.{suffix}"))
    assert tensors[f"{ROUTE}/expected/ids/value"].dtype == np.int64
    assert tensors[f"{IDS[2]}/inputs/positions"].dtype == np.int64
    for name, output in zip(("ids", "weights"), routed(tensors[f"{ROUTE}/inputs/logits"])):
        lo, hi = (tensors[f"{ROUTE}/expected/{name}/{part}"] for part in ("lo", "hi"))
        assert np.isfinite(hi - lo).all() and ((lo <= output) & (output <= hi)).all()
        assert (output != tensors[f"{ROUTE}/expected/{name}/value"]).any()


@pytest.mark.parametrize("suffix", ["h5", "safetensors"])
def test_a_golden_file_is_audited_and_replayed(tmp_path, suffix):
    path = golden(tmp_path / f"golden.{suffix}")
    assert statuses("check", path, "--audit") == ["pass"] * len(IDS)
    assert statuses("--golden", path, "--device", "emu:gfx942") == ["pass"] * len(IDS)


def test_golden_values_are_right_and_an_audit_sees_another_id(tmp_path):
    path = golden(tmp_path / "golden.h5")
    with h5py.File(path, "r+") as file:
        for case in IDS:
            for name in file[case]["expected"]:
                file[case].copy(f"expected/{name}/value", f"outputs/{name}")
    assert statuses("check", path) == ["pass"] * len(IDS)
    with h5py.File(path, "r+") as file:
        file[f"{ROUTE}/expected/ids/value"][0, 0] += 1
    assert statuses("check", path, "--audit").count("fail") == 1


@pytest.mark.parametrize("dtype", ["i8", "i4", "u4"])
def test_a_capture_takes_k_from_its_ids(tmp_path, dtype):
    logits = np.random.default_rng(0).normal(size=(5, 12)).astype("f4")
    ids, weights = routed(logits)
    path, flags = tmp_path / "capture.safetensors", ("--op", "moe_route", "--set", "renormalise=1")
    save_file({"logits": logits, "ids": ids.astype(dtype), "weights": weights}, path)
    assert statuses("check", path, *flags) == ["pass"]
    ids[3, 1] = ids[3, 0]
    save_file({"logits": logits, "ids": ids.astype(dtype), "weights": weights}, path)
    assert "Token 3 has a duplicate" in verify("check", path, *flags).stdout


def test_the_high_half_of_an_i64_counts(tmp_path):
    x = np.ones((1, 1, 2), "f4")
    tensors = {"x": x, "cos_sin": np.array([[1, 0]], "f4"), "positions": np.array([2**32]), "y": x}
    save_file(tensors, path := tmp_path / "capture.safetensors")
    result = verify("check", path, "--op", "rope")
    assert result.returncode == 2 and "positions[0] = 4294967296 is out of range" in result.stderr


def test_a_longer_transposed_state_and_padding_are_judged_and_replayed(tmp_path):
    random = np.random.default_rng(0)
    x, weight, state = (random.normal(size=shape).astype("f4") for shape in ((4, 6), (6, 3), (1, 5, 6)))
    line = np.concatenate([state[0], x[:3]])
    y = np.full_like(x, np.nan)
    y[:3] = sum(weight[:, j] * line[3 + j : 6 + j] for j in range(3))
    inputs = {"x": x, "weight": weight, "cu_seqlens": np.array([0, 3]), "initial_state": state}
    path = tmp_path / "capture.safetensors"
    save_file(inputs | {"y": y, "final_state": line[None, -5:]}, path, {"op": "causal_conv1d"})
    assert statuses("check", path) == ["pass"]
    assert statuses("--golden", path, "--device", "emu:gfx942") == ["pass"]
