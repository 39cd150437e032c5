"""kassay.verify on right and wrong NumPy kernels."""

import json
import pickle
import sys
import unittest

import numpy as np
import pytest
from numpy_kernels import CASE, aliases, raises, silu, verify

import kassay


def test_a_right_kernel_passes_its_suite(tmp_path):
    report = verify(silu, "silu", may_alias=True, graph=True)
    assert report.ok and [case.id for case in report.passed] == kassay.cases("silu")
    report.save(tmp_path / "report.json")
    report.save(tmp_path / "report.html")
    report.save(tmp_path / "report.xml")
    assert "<testsuite" in (tmp_path / "report.xml").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["passed"] == len(report.cases)
    assert "<html" in (tmp_path / "report.html").read_text()


def overwrites(x):
    y = silu(x)
    x[...] = y
    return y


def caches(x, cache={}):
    return cache.setdefault((x.ctypes.data, x.shape), silu(x))


def overruns(x, y):
    y[...] = silu(x)
    np.lib.stride_tricks.as_strided(y, (y.size + 1,), (y.itemsize,))[-1] = 0


def leaves_a_row(x, y):
    y[1:] = silu(x[1:])


def varies(x, calls=[]):
    calls.append(None)
    return np.nextafter(silu(x), np.float32(np.inf)) if len(calls) % 2 else silu(x)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (overwrites, "overwrote its input"),
        (aliases, "returned the memory of its input x"),
        (caches, "y["),
        (overruns, "past the end of y"),
        (leaves_a_row, "writ"),
        (raises, "return x.no_such_method()"),
        (varies, "y["),
        (lambda x: None, "neither returns y"),
        (lambda x: silu(x).astype(np.float64), "as float64 [3, 40], not float32"),
        (lambda x: silu(x).T, "[40, 3]"),
        (lambda x: sys.exit(0), "SystemExit"),
    ],
)
def test_a_shortcut_fails(kernel, reason):
    report = verify(kernel)
    assert not report and reason in report.failed[0].reason
    with pytest.raises(AssertionError, match="rerun: kassay.verify"):
        report.assert_ok()


def test_declarations_make_them_legal():
    assert verify(aliases, inplace={"y": "x"})
    assert verify(varies, deterministic=False)


def test_a_kernel_gets_the_strides_of_its_case():
    def ignores_strides(x):
        return silu(np.lib.stride_tricks.as_strided(x, x.shape, (x.shape[1] * x.itemsize, x.itemsize)))

    assert verify(ignores_strides)
    assert not verify(ignores_strides, "silu/f32/m=3,n=40,pad=8/normal")


def test_a_declined_run_is_not_a_pass():
    def declines(x):
        raise kassay.Unsupported("not today")

    report = verify(declines)
    assert not report.ok and "not today" in report.skipped[0].reason
    with pytest.raises(unittest.SkipTest):
        report.assert_ok()


def test_drawn_cases_and_stand_ins_run_beside_the_suite():
    def picky(x):
        if x.shape[1] % 8:
            raise kassay.Unsupported("ragged")
        return silu(x)

    report = verify(picky, "silu", suite="smoke", explore=0.2)
    tags = {tag for case in report.data["cases"] for tag in case["tags"]}
    assert report.ok and report.data["seed"] != 0 and {"drawn", "stand-in"} <= tags


def test_a_kernel_may_declare_that_it_takes_inner_strides():
    case = "silu/f32/m=3,n=8,inner_stride=2/normal"
    assert verify(silu, case).skipped and verify(silu, case, inner_strides=True).ok


def test_max_skipped_stops_a_kernel_that_declines_the_hard_cases():
    def picky(x):
        if x.shape[1] % 8:
            raise kassay.Unsupported("ragged")
        return silu(x)

    ragged = "silu/f32/m=3,n=41/normal"
    assert verify(picky, [CASE, ragged]) and verify(picky, [CASE, ragged], max_skipped=1)
    for cases in ([CASE, ragged], ragged):
        with pytest.raises(AssertionError, match="than max_skipped allows"):
            verify(picky, cases, max_skipped=0).assert_ok()


def test_a_lost_device_stops_the_run_and_leaves_a_report(monkeypatch, tmp_path):
    def fault(*_):
        raise RuntimeError("an illegal memory access")

    def kernel(x):
        if len(x) == 2:
            monkeypatch.setattr("kassay._devices.Host.synchronize", fault)
        return silu(x)

    cases = [f"silu/f32/m={m},n=8/normal" for m in (1, 2, 3)]
    with pytest.raises(kassay.DeviceLost, match="illegal memory access") as raised:
        verify(kernel, cases)
    lost = pickle.loads(pickle.dumps(raised.value))
    assert lost.case == cases[1] and not lost.report.complete
    lost.report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert [case["status"] for case in saved["cases"]] == ["pass", "fail"]


def test_a_null_in_a_message_does_not_cut_off_the_traceback():
    def kernel(x):
        raise ValueError("bad\0byte")

    assert "in kernel" in verify(kernel).failed[0].reason


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"suit": "smoke"}, "did you mean 'suite'"),
        ({"esp": 1}, "did you mean 'eps'"),
        ({"eps": np.ones(8)}, "eps is a tensor of shape"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(kassay.InputError, match=message):
        verify(lambda x: x, "rmsnorm", **keywords)


def test_ctrl_c_ends_the_run():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verify(interrupted, "silu")
