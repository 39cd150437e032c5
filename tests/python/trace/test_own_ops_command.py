"""`verify --ops`, with a C plugin and with Python kernels."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
OPS = """
import os
import kassay
import torch

print("loading")
torch.randn(512, 512).softmax(-1)  # A process that has done this cannot fork a worker.

@kassay.op(x="T[m,n]", weight="T[n]", dtypes="f32")
def rmsnorm(x, weight, eps=1e-5, weight_offset=0.0):
    return {"y": x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * (weight + weight_offset)}

@kassay.op(x="T[m,n]", dtypes="f16")
def my_square(x, gain=3.0):
    return (x * x) * gain

def crashes_on_one_row(x, gain):
    if len(x) == 1:
        os.abort()
    return my_square(x, gain)

def wrong_when_odd(x, gain):
    return my_square(x, gain + x.shape[1] % 2)
"""


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_ops.py").write_text(OPS)

    def run(line, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "kassay", *shlex.split(line)], capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status != 2 else done.stderr

    return run


def test_a_c_plugin_with_shards_a_baseline_and_a_bench(verify):
    Path("kassay/device").mkdir(parents=True)
    shutil.copy(ROOT / "device/plugin.h", "kassay/device")
    source = ROOT / "examples/plugin/rmsnorm.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-I.", source, "-lm", "-o", "libmine.so"], check=True)
    shutil.rmtree("kassay")
    line = "--ops my_ops.py --op rmsnorm --plugin libmine.so"
    for part in (1, 2):
        verify(f"{line} --shard {part}/2 --json {part}.json")
    verify("merge 1.json 2.json --json all.json")
    report = json.loads(verify(f"{line} --baseline all.json --bitwise --json - --html page.html"))
    assert report["summary"]["passed"] > 50 and report["gate"]["compared"] > 50
    assert any(case["id"].endswith("/small") for case in report["cases"])
    assert json.loads(verify(f"bench {line} --json -"))["cases"][0]["timing"]


def test_a_crash_costs_one_case_and_a_failure_is_shrunk(verify):
    line = "--ops my_ops.py --op my_square --device cpu --json - --kernel my_ops.py:"
    cases = json.loads(verify(line + "crashes_on_one_row --shrink 0", 1))["cases"]
    assert [case["id"] for case in cases if case["status"] == "fail"] == ["my_square/f16/m=1,n=72/normal"]
    assert cases[-1]["status"] == "pass"
    cases = json.loads(verify(line + "wrong_when_odd --save-failures wrong.h5", 1))["cases"]
    smallest = next(case["smallest"] for case in cases if case.get("smallest"))
    assert "m=1,n=1/" in smallest["id"]
    assert "FAIL" in verify(smallest["repro"].removeprefix("verify "), 1)
    assert "Matches gain = 4" in verify("check --ops my_ops.py wrong.h5", 1)


def test_golden_data_from_one_function(verify):
    ids = verify("list cases --ops my_ops.py").split()
    assert {id.split("/")[0] for id in ids} == {"rmsnorm", "my_square"}
    verify("golden --ops my_ops.py --out golden.h5")
    with h5py.File("golden.h5") as file:
        case = file[next(id for id in ids if id.startswith("my_square"))]
        x, expected = case["inputs/x"][()], case["expected/output"]
        assert np.array_equal(expected["exact"][()], x.astype(float) ** 2 * 3)
        for y in (x * x * np.float16(3), expected["value"][()]):
            assert ((expected["lo"][()] <= y) & (y <= expected["hi"][()])).all()
        assert (x * x * np.float16(3.02) > expected["hi"][()]).mean() > 0.9
    verify("check --ops my_ops.py golden.h5 --audit --op my_square")
    verify("--ops my_ops.py --golden golden.h5 --op my_square --device cpu --kernel my_ops.py:my_square")
    assert "give --ops" in verify("check golden.h5 --audit --op rmsnorm", 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1", "nothing declared with @kassay.op"),
        ("1 / 0", "ZeroDivisionError"),
        ("import os; os.abort()", "ended with status"),
        ("import kassay\n@kassay.op(x='T[n]')\ndef f(x): return x.lgamma()", "aten.lgamma has no error rule"),
        ("import kassay\n@kassay.op(x='T[n]')\ndef norm(x): return x + 1", "stands for several ops"),
    ],
)
def test_a_bad_file_exits_2(verify, text, words):
    Path("bad.py").write_text(text)
    assert words in verify("list --ops bad.py", 2)


def test_bad_usage(verify):
    assert "give --kernel or --plugin" in verify("--ops my_ops.py", 2)
    assert "needs --ops" in verify(f"--kernel {shlex.quote(str(ROOT / 'examples/python/own_ops.py'))}", 2)
    assert "there is no file" in verify("list --ops absent.py", 2)
    assert "would overwrite" in verify("list --ops my_ops.py --json my_ops.py", 2)
    Path("slow.py").write_text("import time; time.sleep(60)")
    assert "--timeout" in verify("--ops slow.py --kernel slow.py --timeout 1", 2)
