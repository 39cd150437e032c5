"""verify --device isa:gfx942 on faults, on damaged files and on the examples."""

import contextlib
import ctypes
import importlib
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from machine import BUILD, CLANG, Stopped, call, compile_text

IN_CI = os.environ.get("CI") == "true"
HERE = BUILD / "tests/isa"
EXAMPLES = Path(__file__).parents[2] / "examples/isa"
CODE_OBJECT = HERE / "example/rmsnorm.co"
PRODUCT = "ssm_chunk_bmm/f16/len=16,n=16,chunk=16/normal"
GATE = "scaled_silu_and_mul/f32-e4m3fn/m=1,n=256/normal"
SILU, NEXT = (f"silu/f32/m=1,n={n}/normal" for n in (64, 65))


def verify(plugin, *cases, device="isa:gfx942", **environment):
    command = [
        os.environ["KASSAY_VERIFY"],
        "--device",
        device,
        "--plugin",
        HERE / plugin,
        "--shrink=0",
        "--json=-",
    ]
    result = subprocess.run(
        command + [f"--case={case}" for case in cases],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    result.report = json.loads(result.stdout or "null")
    result.statuses = result.report and [case["status"] for case in result.report["cases"]]
    return result


def test_the_kernels_are_right_without_their_faults():
    result = verify("libchip_faults_hip.so", PRODUCT, GATE, SILU, FAULT="none")
    assert (result.returncode, result.statuses) == (0, ["pass"] * 3)
    assert result.report["device"]["name"] == "isa:gfx942"
    assert result.report["device"]["emulated"]


@pytest.mark.parametrize(
    ("fault", "case", "reason"),
    [
        ("layout", PRODUCT, "CB["),
        ("flavour", GATE, "y[0, "),
        ("wait", SILU, "a missing s_waitcnt vmcnt"),
        ("release", SILU, "a release with no wait"),
    ],
)
def test_it_catches_what_the_source_emulator_cannot(fault, case, reason):
    assert verify("libchip_faults_emu_gfx942.so", case, device="emu:gfx942", FAULT=fault).returncode == 0
    result = verify("libchip_faults_hip.so", case, FAULT=fault)
    assert result.returncode == 1
    assert reason in result.stdout


@pytest.mark.parametrize(
    ("fault", "status", "outcome", "reason"),
    [
        ("wild", 1, "fail", "a wild access"),
        ("loop", 1, "fail", "an endless loop"),
        ("spin", 1, "fail", "an endless loop"),
        ("unknown", 3, "skip", "lacks the instruction v_cubeid_f32"),
        ("print", 3, "skip", "printf"),
    ],
)
def test_trouble_costs_one_case_and_names_its_place(fault, status, outcome, reason):
    result = verify("libchip_faults_hip.so", SILU, NEXT, FAULT=fault)
    assert (result.returncode, result.statuses) == (status, [outcome, "pass"])
    assert "kernel silu_row at 0x" in result.report["cases"][0]["reason"]
    assert reason in result.report["cases"][0]["reason"]


def test_the_rest_of_hip():
    cases = [f"silu/f32/m=40,n=96{more}/normal" for more in ("", ",calls=3", ",calls=3,graph=1")]
    assert verify("libhip_features.so", *cases).statuses == ["pass"] * 3
    waiting = verify("libhip_features.so", *cases, WAIT="1")
    assert waiting.statuses == ["pass", "pass", "fail"]
    assert "hipErrorStreamCaptureUnsupported" in waiting.stdout


def run_example(plugin, **environment):
    result = verify(f"example/lib{plugin}.so", **environment)
    assert result.returncode == 0, result.stderr
    assert result.statuses.count("pass") >= 20


def test_the_hip_example():
    run_example("hip_rmsnorm")


def test_the_code_object_example():
    run_example("module_rmsnorm", CODE_OBJECT=CODE_OBJECT)


def test_the_triton_example(tmp_path):
    if not IN_CI:
        pytest.importorskip("triton")
    command = [sys.executable, EXAMPLES / "triton_rmsnorm.py", tmp_path / "triton.co"]
    subprocess.run(command, env=os.environ | {"TRITON_HOME": str(tmp_path)}, check=True)
    run_example("module_rmsnorm", CODE_OBJECT=tmp_path / "triton.co")


def test_the_stand_in_compiles_against_hip_7():
    """A user with ROCm builds it against newer headers than CI's toolchain has. Triton's wheel carries them."""
    triton = importlib.import_module("triton") if IN_CI else pytest.importorskip("triton")
    headers = Path(triton.__file__).parent / "backends/amd/include"
    sources = (EXAMPLES.parents[1] / "device/isa/runtime").glob("*.cpp")
    flags = ["-std=c++20", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-isystem", headers]
    subprocess.run([CLANG, *flags, "-I", BUILD / "include/device", *sources], check=True)


def test_aiters_plugin_needs_its_folder(tmp_path):
    result = verify("example/libaiter_assembly.so", AITER_CODE_OBJECTS=tmp_path)
    assert result.returncode == 2
    assert "hsa/gfx942" in result.stderr


def unbundled():
    bundle = CODE_OBJECT.read_bytes()
    return bundle[bundle.index(b"\x7fELF") :]


def load(tmp_path, image):
    (tmp_path / "mine.co").write_bytes(image)
    return verify(
        "example/libmodule_rmsnorm.so", "rmsnorm/f16/m=2,n=64/normal", CODE_OBJECT=tmp_path / "mine.co"
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda image: b"",
        lambda image: b"version https://git-lfs.github.com/spec/v1\n",
        lambda image: image[: len(image) // 2],
        lambda image: image.replace(b"amdhsa.kernels", b"\xc1" * 14),
        lambda image: image.replace(bytes.fromhex("000081bf"), b"\xff" * 4),  # s_endpgm
    ],
)
def test_a_damaged_code_object_exits_2(tmp_path, damage):
    result = load(tmp_path, damage(unbundled()))
    assert result.returncode == 2
    assert "the code object is damaged" in result.stderr


def test_code_for_another_chip_exits_3(tmp_path):
    result = load(tmp_path, compile_text("s_endpgm", ".s", "-mcpu=gfx90a"))
    assert result.returncode == 3
    assert "--offload-arch=gfx942" in result.stdout


def test_no_damage_crashes_the_loader(tmp_path):
    rng, whole, refused = random.Random(0), unbundled(), 0
    for _ in range(1500):
        image = bytearray(whole)
        for _ in range(rng.randrange(1, 9)):
            at = rng.choice((rng.randrange(600), -rng.randrange(1, 900), rng.randrange(len(image))))
            image[at] = rng.choice((0, 255, rng.randrange(256)))
        (tmp_path / "mine.co").write_bytes(image)
        refused += 1
        with contextlib.suppress(Stopped):
            call("hipModuleLoad", ctypes.byref(ctypes.c_void_p()), bytes(tmp_path / "mine.co"))
            refused -= 1
    assert 300 < refused < 1400
