"""What a failure says fits its caller, and pytest ends with one summary."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kassay

BF16 = ml_dtypes.bfloat16
X = np.random.default_rng(0).normal(size=(16, 512)).astype(BF16)
SILU = X.astype("f4") / (1 + np.exp(-X.astype("f4")))
TRUNCATED = (SILU.view("u4") >> 16).astype("u2").view(BF16)

SUITE = """
import numpy as np, pytest, kassay

def silu(x):
    wide = x.astype("f8")
    with np.errstate(all="ignore"):
        y = (wide / (1 + np.exp(-wide))).astype("f4").astype(x.dtype)
    y[:, x.shape[1] // 8 * 8 :] = 7
    return y

@pytest.mark.parametrize("case", kassay.cases("silu", skip="range,specials"))
def test_silu(case):
    kassay.verify(case, silu, device="cpu", tensors="numpy").assert_ok()

def test_a_failure_that_is_expected():
    assert not kassay.check("gelu", {"x": np.ones((2, 8), "f4")}, {"y": np.ones((2, 8), "f4")})

def test_something_else():
    assert 1 + 1 == 3, "arithmetic"
"""


def test_an_allowance_is_offered_as_a_keyword(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    verdict = kassay.check("silu", {"x": X}, {"y": TRUNCATED})
    assert verdict.diagnosis == 'Matches if the store truncates: allow="truncate".'
    with pytest.raises(kassay.InputError, match='use allow="truncate"'):
        kassay.check("silu", {"x": X}, {"y": TRUNCATED}, convention="truncate")


@pytest.mark.parametrize("setting", ["0", "1"])
def test_tritons_interpreter_is_named_if_it_is_on_and_bf16_looks_truncated(monkeypatch, setting):
    monkeypatch.setenv("TRITON_INTERPRET", setting)
    assert ("interpreter" in kassay.check("silu", {"x": X}, {"y": TRUNCATED}).diagnosis) == (setting == "1")
    assert "interpreter" not in str(kassay.check("silu", {"x": X}, {"y": (2 * SILU).astype(BF16)}))


def test_a_convention_comes_with_its_meaning_in_the_real_dtype():
    def kernel(x):
        gate, up = np.split(x.astype("f4"), 2, -1)
        return (gate / (1 + np.exp(-gate))).astype(x.dtype) * up.astype(x.dtype)

    meaning = "the activation is rounded to bf16 before the product"
    tensors = ("silu_and_mul", {"x": X}, {"y": kernel(X)})
    assert f"round-then-gate: {meaning}" in str(kassay.check(*tensors))
    assert meaning in kassay.check(*tensors, convention="round-once").diagnosis
    assert meaning in str(kassay.verify("silu_and_mul/bf16/m=4,n=512", kernel, tensors="numpy"))


def test_widened_tensors_get_no_advice_about_files():
    verdict = kassay.check("silu", {"x": X.astype("f4")}, {"y": SILU.astype(BF16).astype("f4")})
    assert verdict.diagnosis.endswith("pass them as bf16.")


def test_the_package_brings_the_plugin_header():
    assert "kassay_get_plugin" in Path(kassay.get_include(), "kassay/device/plugin.h").read_text()


def test_pytest_ends_with_one_summary(tmp_path):
    (tmp_path / "test_kernel.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--junitxml", "all.xml"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"CI": "true"}, capture_output=True, text=True
    )
    before, summary = re.split("=+ kassay =+", result.stdout)
    failed = len(re.findall("^FAILED .*test_silu", before, re.MULTILINE))
    assert result.returncode == 1 and failed > 2 and len(before.splitlines()) < failed + 30
    assert "AssertionError: arithmetic" in before and "gelu" not in summary
    assert summary.count("FAIL ") == 1
    assert f"{failed} cases of silu fail like this: it fails whenever n % 8 != 0" in summary
    assert "smallest: kassay.verify('silu/bf16/m=1,n=1/normal', silu," in summary
    assert (tmp_path / "all.xml").read_text().count("<failure") == failed + 1


SUBTESTS = """
import numpy as np, kassay

def test_widths(subtests):
    for n in (8, 16, 24):
        with subtests.test(n=n):
            kassay.assert_correct("silu", {"x": np.ones((2, n), "f4")}, {"y": np.zeros((2, n), "f4")})
"""


def test_every_subtest_is_in_the_summary(tmp_path):
    (tmp_path / "test_widths.py").write_text(SUBTESTS)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    before, summary = re.split("=+ kassay =+", result.stdout)
    assert "3 cases of silu fail like this" in summary and "AssertionError" not in before
