"""The verify command that the wheel brings."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy_kernels import CASE

VERIFY = Path(sys.executable).parent / "verify"


def command(folder, *arguments):
    return subprocess.run([VERIFY, *arguments], cwd=folder, capture_output=True, text=True)


def test_in_the_command_a_crash_or_a_hang_costs_one_case(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import ctypes, time, kassay, numpy\n"
        "@kassay.kernel(tensors='numpy')\n"
        "def kernel(x):\n"
        "    print('chatter')\n"
        "    if len(x) == 1: ctypes.string_at(0)\n"
        "    if len(x) == 2: time.sleep(60)\n"
        "    return x / (1 + numpy.exp(-x))\n"
    )
    cases = [f"--case=silu/f32/m={m},n=8/normal" for m in (1, 2, 3)]
    result = command(tmp_path, "--kernel=mine:kernel", "--timeout=2", "--json=-", *cases)
    crash, hang, right = json.loads(result.stdout)["cases"]
    assert result.returncode == 1
    assert "signal 11" in crash["reason"] and "not finished" in hang["reason"] and right["status"] == "pass"
    assert command(tmp_path, "bench", "--kernel=mine.py:kernel", cases[2]).stdout.count("of copy") == 1


def test_the_command_has_baselines_shards_and_junit(tmp_path):
    source = "import kassay, numpy\nsilu = kassay.kernel('silu', tensors='numpy')(lambda x: {})\n"
    (tmp_path / "right.py").write_text(source.format("x / (1 + numpy.exp(-x))"))
    (tmp_path / "wrong.py").write_text(source.format("x / 2"))
    selection = ["--dtype=f32", "--skip=range,specials", "--shard=1/4"]
    assert command(tmp_path, "--kernel=right", *selection, "--json=base.json").returncode == 0
    result = command(tmp_path, "--kernel=wrong", *selection, "--baseline=base.json", "--junit=new.xml")
    assert result.returncode == 1 and "regressed" in result.stdout
    assert "<failure" in (tmp_path / "new.xml").read_text()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("absent:f", "there is no module absent"),
        ("json:lods", "did you mean 'loads'"),
        ("json:loads", "which op is loads"),
        ("broken:f", "ZeroDivisionError"),
        ("broken.py:f", "ZeroDivisionError"),
        ("absent.py:f", "there is no file absent.py"),
        ("json.loads", "takes MODULE:FUNCTION"),
        ("json:", "takes MODULE:FUNCTION"),
        ("sys:warnoptions", "is empty"),
    ],
)
def test_a_bad_kernel_exits_2(tmp_path, kernel, message):
    (tmp_path / "broken.py").write_text("1 / 0")
    result = command(tmp_path, "--kernel", kernel)
    assert result.returncode == 2 and message in result.stderr
    assert "importlib" not in result.stderr


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("my dir/my kernel-1.2.py", "from shared import silu"),
        ("run 12:30/mine.py", "from shared import silu"),
        ("mine.py", "import argparse\nargparse.ArgumentParser().parse_args()\nfrom shared import silu"),
        ("src/package/mine.py", "from shared import silu"),
        ("src/package/mine.py", "from .shared import silu"),
        ("src/package/mine.py", "from package.shared import silu"),
    ],
)
def test_a_kernel_file_loads_wherever_it_lies(tmp_path, file, source):
    folder = (tmp_path / file).parent
    folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(source)
    (folder / "shared.py").write_text(
        "import kassay, numpy\nsilu = kassay.kernel('silu', tensors='numpy')(lambda x: x / (1 + numpy.exp(-x)))"
    )
    if folder.name == "package":
        (folder / "__init__.py").touch()
    for label in (file, f"{file}:silu"):
        result = command(tmp_path, "--kernel", label, "--case", CASE)
        assert result.returncode == 0, result.stderr


def test_the_command_brings_the_built_in_kernels(tmp_path):
    assert command(tmp_path, "--device=emu:gfx942", "--case", CASE).returncode == 0


def test_a_kernel_runs_one_case_of_a_capture(tmp_path):
    x = np.linspace(-3, 3, 16, dtype="<f4").tobytes()
    entry = {"dtype": "F32", "shape": [2, 8], "data_offsets": [0, len(x)]}
    header = json.dumps({"__metadata__": {"op": "silu"}, "x": entry}).encode()
    (tmp_path / "layer0.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + x)
    (tmp_path / "mine.py").write_text(
        "import kassay\nwrong = kassay.kernel(tensors='numpy')(lambda x: x / 2)"
    )
    result = command(tmp_path, "--kernel=mine.py:wrong", "--golden=layer0.safetensors", "--case=layer0")
    assert result.returncode == 1 and "FAIL layer0" in result.stdout


def test_failures_are_saved_although_the_kernel_changes_the_folder(tmp_path):
    source = (
        "import os, kassay\nos.chdir('..')\nsilu = kassay.kernel('silu', tensors='numpy')(lambda x: x / 2)"
    )
    (tmp_path / "mine.py").write_text(source)
    assert command(tmp_path, "--kernel=mine.py", "--case", CASE, "--save-failures=f.h5").returncode == 1
    assert "interval: y[" in command(tmp_path, "check", "f.h5").stdout


def test_the_timeout_covers_the_import(tmp_path):
    (tmp_path / "mine.py").write_text("import time\ntime.sleep(60)")
    result = command(tmp_path, "--kernel=mine.py", "--timeout=1")
    assert result.returncode == 2 and "while loading the kernels, it had not finished" in result.stderr


def test_ctrl_c_stops_a_kernel_in_process_before_its_next_call(tmp_path):
    (tmp_path / "k.py").write_text(
        "import os, signal\n"
        "def silu(x):\n"
        "    open('calls', 'a').write('.')\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
        "    return x + 1\n"
    )
    flags = ["--kernel", "k.py:silu", "--device", "cpu", "--in-process", "--json", "r.json"]
    assert subprocess.run([sys.executable, "-m", "kassay", *flags], cwd=tmp_path).returncode == 130
    assert (tmp_path / "calls").read_text() == "."
