"""Plugins that go wrong, and the C and C++ examples as projects outside the tree."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["KASSAY_BUILD_DIR"])
ROOT = Path(__file__).parents[2]
PLUGIN = BUILD / "tests/plugin/libmisbehaving_plugin.so"
CASES = [f"--case=silu/f32/m=2,n={n}/normal" for n in (2, 3, 4)]


def verify(plugin, misbehaviour="", flags=CASES):
    command = [os.environ["KASSAY_VERIFY"], "--plugin", plugin, "--timeout=2", "--json=-", *flags]
    return subprocess.run(
        command, env=os.environ | {"MISBEHAVIOUR": misbehaviour}, capture_output=True, text=True
    )


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("misbehaviour", "status", "reason"),
    [
        ("crash", "fail", "signal 11"),
        ("orphan", "fail", "signal 11"),
        ("print", "pass", ""),
        ("exit", "fail", "exited with status 0"),
        ("hang", "fail", "had not finished"),
        ("overrun", "fail", "past the end of y"),
        ("fail", "fail", "no luck"),
        ("decline", "skip", "three is odd"),
        ("one", "fail", "a decline must say why"),
        ("minus one", "fail", "gave no reason (status -1)"),
        ("workspace", "fail", "asks for -1 bytes of workspace"),
    ],
)
def test_a_mishap_costs_one_case(misbehaviour, status, reason):
    result = verify(PLUGIN, misbehaviour)
    cases = json.loads(result.stdout)["cases"]
    assert [case["status"] for case in cases] == ["pass", status, "pass"]
    assert reason in cases[1].get("reason", "")
    assert result.returncode == (status == "fail")


@pytest.mark.parametrize(
    ("plugin", "misbehaviour", "message"),
    [
        (BUILD / "missing.so", "", "no such file"),
        ("", "", "--plugin is empty"),
        (__file__, "", "does not load"),
        (PLUGIN, "slow load", "while loading the kernels, it had not finished after 2 s"),
        (PLUGIN, "abi", "ABI version 2"),
        (PLUGIN, "op", "did you mean 'silu'"),
    ],
)
def test_a_bad_plugin_exits_2_and_says_why(plugin, misbehaviour, message):
    result = verify(plugin, misbehaviour)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize("more", [(), ("--in-process",)])
def test_no_child_of_a_kernel_outlives_the_run(more):
    result = verify(PLUGIN, "daemon", [*CASES, *more])
    daemons = re.findall(r"daemon (\d+)", result.stdout + result.stderr)
    assert result.returncode == 0 and daemons
    assert not [pid for pid in daemons if Path("/proc", pid).exists()]


@pytest.mark.parametrize(
    ("flags", "misbehaviour", "status"),
    [
        (["--op=silu"], "", 0),
        (["--op=activation"], "", 0),
        (["--op=silu,gelu"], "", 3),
        (["--op=silu,norm"], "", 3),
        (["--op=silu,gelu*"], "", 3),
        (["--op=silu"], "decline all", 3),
        ([CASES[0], "--case=gelu/f32"], "", 3),
    ],
)
def test_whatever_is_named_must_verify_something(flags, misbehaviour, status):
    result = verify(PLUGIN, misbehaviour, [*flags, "--dtype=f32", "--skip=strided,range,specials"])
    assert result.returncode == status
    assert ("No case of" in result.stderr) == (status == 3)


def test_a_library_that_is_no_plugin_exits_2(tmp_path):
    run("cc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "empty.so")
    result = verify(tmp_path / "empty.so")
    assert result.returncode == 2
    assert "not a kassay plugin" in result.stderr


@pytest.mark.parametrize(
    ("thrown", "reason"), [("3", "no std::exception"), ("std::bad_alloc()", "bad_alloc")]
)
def test_an_exception_is_the_kernels_failure(tmp_path, thrown, reason):
    (tmp_path / "throws.cpp").write_text(
        f"""#include <kassay/device/plugin.h>
        #include <new>
        const kassay_plugin* kassay_get_plugin() {{
          static kassay_kernel kernel{{"silu", [](const kassay_call*) -> kassay_status {{ throw {thrown}; }}}};
          static kassay_plugin plugin{{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "throws", &kernel, 1}};
          return &plugin;
        }}"""
    )
    run(
        "c++",
        "-shared",
        "-fPIC",
        f"-I{BUILD}/include/device",
        tmp_path / "throws.cpp",
        "-o",
        tmp_path / "throws.so",
    )
    cases = json.loads(verify(tmp_path / "throws.so").stdout)["cases"]
    assert all(case["status"] == "fail" and reason in case["reason"] for case in cases)


def build_and_test(example, folder, setting):
    run("cmake", "-S", ROOT / "examples" / example, "-B", folder, "-G", "Ninja", *setting)
    run("cmake", "--build", folder)
    assert "100% tests passed" in run(
        "ctest", "--no-tests=error", "--output-on-failure", "--test-dir", folder
    )


def test_the_examples_pass_against_an_installed_tree(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    for example in ("plugin", "oracle_test"):
        build_and_test(example, tmp_path / example, [f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"])


def test_a_checkout_serves_as_a_subdirectory(tmp_path):
    setting = [f"-DKASSAY_CHECKOUT={ROOT}", "-DKASSAY_CUDA=OFF", "-DKASSAY_HIP=OFF"]
    if os.environ.get("KASSAY_LONG_TESTS") == "1":
        build_and_test("oracle_test", tmp_path, setting)
    else:
        run("cmake", "-S", ROOT / "examples/oracle_test", "-B", tmp_path, "-G", "Ninja", *setting)
        assert "libkassay_compare.a" in run("ninja", "-C", tmp_path, "-t", "commands", "my_tests")
