"""The program on cards that are not here: a mock runtime, or the emulator with one part replaced."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

VERIFY = Path(os.environ["KASSAY_VERIFY"])
HERE = Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/cards"


def built(name):
    path = HERE / f"lib{name}.so"
    if not path.exists():
        pytest.skip(f"{name} is not built")
    return path


def on_mock_card(tree, card, *arguments, **variables):
    platform = "cuda" if card.startswith("sm_") else "hip"
    (tree / "bin").mkdir()
    (tree / "lib/kassay").mkdir(parents=True)
    (tree / f"lib/kassay/libkassay_backend_{platform}.so").symlink_to(built(f"mock_backend_{platform}"))
    program = shutil.copy(VERIFY, tree / "bin")
    environment = os.environ | {"KASSAY_MOCK_CARD": card} | variables
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("card", "device", "advice"),
    [
        ("sm_89", "auto", "-DCMAKE_CUDA_ARCHITECTURES=89 "),
        ("sm_90", "sm_90", "-DCMAKE_CUDA_ARCHITECTURES=90a "),
        ("sm_75", "cuda:0", "needs sm_80 or later"),
        ("gfx950", "gfx950", "-DCMAKE_HIP_ARCHITECTURES=gfx950 "),
        ("gfx1100", "auto", "needs gfx90a, gfx942 or gfx950"),
    ],
)
def test_a_card_with_no_code_fails_no_case_and_says_what_to_do(tmp_path, card, device, advice):
    result = on_mock_card(tmp_path, card, "--op", "silu", "--device", device)
    if card == "gfx950" and "were not built" in result.stderr:
        pytest.skip("this build has code for gfx950")
    assert (result.returncode, result.stdout) == (3, "")
    assert f"is {card}" in result.stderr and advice in result.stderr


@pytest.mark.parametrize("card", ["sm_90", "gfx942"])
def test_a_card_with_code_opens(tmp_path, card):
    result = on_mock_card(tmp_path, card, "--op", "silu", KASSAY_MOCK_HAS_CODE="1")
    assert re.search("the built-in kernels for (cuda|hip):0 were not built", result.stderr)


def emulate(part, *arguments):
    result = subprocess.run(
        [VERIFY, *arguments, "--json", "-"],
        env=os.environ | {"LD_PRELOAD": str(built(part))},
        capture_output=True,
        text=True,
    )
    return result.returncode, json.loads(result.stdout)["cases"]


def test_every_kernel_fits_in_the_smallest_shared_memory():
    """emu:gfx942 has the smallest of AMD's cards already."""
    status, cases = emulate("small_shared_memory", "--device", "emu:sm_90", "--op", "all", "--dtype", "bf16")
    assert [(case["id"], case["reason"]) for case in cases if case["status"] != "pass"] == []
    assert status == 0


def test_a_unit_that_flushes_subnormals_needs_its_allowance_and_no_more():
    ops = "mla,ssm,gemm,gemm_grouped,attention,attention_paged"
    selection = ["--device", "emu:gfx942", "--op", ops, "--dtype", "f16"]
    status, cases = emulate("flushing_unit", *selection, "--allow", "flush-subnormals")
    assert status == 0, [(case["id"], case["reason"]) for case in cases if case["status"] == "fail"]
    # Where whole rows are subnormal, too little is left to judge.
    assert all(case["id"].endswith("/magnitudes") for case in cases if case["status"] != "pass")
    flushing = [case["id"] for case in cases if any("flush" in name for name in case["conventions"])]
    assert {re.split("[_/]", name)[0] for name in flushing} == {"mla", "ssm", "gemm", "attention"}
    status, _ = emulate("flushing_unit", *selection[:2], "--case", flushing[0])
    assert status == 1
