"""What was not judged is no pass, and is named: from Python."""

import inspect
import os
import signal
import threading
import time

import ml_dtypes
import numpy as np
import pytest
from numpy_kernels import CASE, silu, verify

import kassay
from kassay import _core

BF16 = ml_dtypes.bfloat16


def norm_tensors(rows=16):
    random = np.random.default_rng(2)
    inputs = {
        "x": random.normal(size=(rows, 576)).astype(BF16),
        "weight": random.normal(size=576).astype(BF16),
    }
    return inputs, kassay.reference("rmsnorm", inputs, eps=1e-5)["y"]


def test_a_verdict_has_one_of_three_statuses():
    inputs, y = norm_tensors()
    assert kassay.check("rmsnorm", inputs, {"y": y.value}, eps=1e-5).status == "pass"
    assert kassay.check("rmsnorm", inputs, {"y": -y.value}, eps=1e-5).status == "fail"
    inputs["x"][1:] *= BF16(1e25)  # The squares overflow in f32.
    verdict = kassay.check("rmsnorm", inputs, {"y": y.value}, eps=1e-5)
    assert verdict.status == "inconclusive" and not verdict.ok and not verdict.findings
    assert verdict.reason and verdict.reason in str(verdict)
    with pytest.raises(AssertionError, match="inconclusive"):
        kassay.assert_correct("rmsnorm", inputs, {"y": y.value}, eps=1e-5)


def test_the_resolution_is_what_would_be_caught():
    inputs, y = norm_tensors()
    resolution = kassay.check("rmsnorm", inputs, {"y": y.value}, eps=1e-5).resolution["y"]
    for share, status in ((0.5, "pass"), (2, "fail")):
        scaled = (y.exact * (1 + share * resolution)).astype(np.float32).astype(BF16)
        assert kassay.check("rmsnorm", inputs, {"y": scaled}, eps=1e-5).status == status


def test_a_pass_names_the_output_that_it_did_not_see():
    case = kassay.Case("mla_merge/bf16/tokens=2,heads=2,splits=3/normal")
    inputs = case.inputs(tensors="numpy")
    out = kassay.reference(case.op, inputs, dtypes=case.dtypes)["out"].value
    verdict = kassay.check(case.op, inputs, {"out": out})
    assert verdict.ok and list(verdict.resolution) == ["out"]
    assert "out: 100% judged" in str(verdict) and "lse: not judged" in str(verdict)
    report = verify(oracle_kernel(case, without="lse"), case)
    assert report.ok and "Not judged: lse of mla_merge, which was not given in 1 case" in str(report)
    assert "Not judged" not in str(verify(oracle_kernel(case), case.replace("=3/", "=3,without=lse/")))


def test_an_inconclusive_case_is_no_skipped_test(tmp_path):
    case = kassay.Case("mla_decode/bf16/heads=1,kv=64,softmax_scale=1e9/normal")
    report = verify(oracle_kernel(case), case)
    assert not report.ok and report.skipped[0].reason.startswith("inconclusive")
    with pytest.raises(AssertionError, match="Too little could be judged"):
        report.assert_ok()


def test_every_form_of_a_report_says_that_gaps_were_sampled(tmp_path):
    case = "silu/f32/m=2,n=8,stride.x=33554432/normal"
    assert "beside the rows" not in str(verify(silu, case))
    report = verify(silu, case, sample=True)
    assert report.ok and "beside the rows" in str(report) and report.cases[0].data["gaps_sampled"]
    for name in ("r.xml", "r.html", "r.md"):
        report.save(tmp_path / name)
        assert "beside the rows" in (tmp_path / name).read_text()


def test_a_kernel_that_tunes_itself_on_its_inputs_fails():
    def kernel(x, tuned=[]):
        for _ in range(1 if tuned else 3):
            x[...] = silu(x)
        tuned.append(True)

    assert "in the first call" in verify(kernel, inplace={"y": "x"}).failed[0].reason


def test_a_decline_needs_a_reason():
    def kernel(x):
        raise kassay.Unsupported

    assert "must say why" in verify(kernel).failed[0].reason


def test_each_op_that_is_named_must_verify_something(tmp_path):
    def kernel(x, op):
        if op != "silu":
            raise kassay.Unsupported("only silu")
        return silu(x)

    report = verify(kernel, [CASE, "gelu/f32"])
    assert report.passed and not report.ok and "No case of gelu was verified" in str(report)


def oracle_kernel(case, without=None):
    """Right for every case of this one's op and dtypes, if what it goes without is at its default."""
    op = _core.find_op(case.op)
    inputs, outputs = [t.name for t in op.inputs], [t.name for t in op.outputs if t.name != without]
    parameters = [p.name for p in op.parameters if p.name != without]

    def kernel(**given):
        wanted = {name: given[name].dtype for name in outputs if given[name] is not None}
        tensors = {name: given[name] for name in inputs}
        expected = kassay.reference(
            op.name, tensors, dtypes=wanted, **{name: given[name] for name in parameters}
        )
        for name in wanted:
            given[name][...] = expected[name].value

    kernel.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in inputs + outputs + parameters]
    )
    return kernel


@pytest.mark.parametrize("op", [op for op in _core.select_ops(["norm"]) if op.endswith("quant")])
def test_a_kernel_is_declined_where_a_parameter_that_it_lacks_matters(op):
    cases = [case for case in kassay.cases(op) if "typical" in case.tags or "qmax" in case]
    report = verify(oracle_kernel(cases[0], without="qmax"), cases)
    assert report.passed and not report.failed
    assert all("qmax=" in case.id and "takes no argument qmax" in case.reason for case in report.skipped)
    assert verify(oracle_kernel(cases[0], without="qmax"), f"{op}/bf16-e4m3fn/qmax=224").skipped
    assert verify(oracle_kernel(cases[0], without="qmax"), f"{op}/bf16-e4m3fn/qmax=448").passed


@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("widened", ["x weight y", "x y", "y"])
def test_tensors_that_were_widened_are_recognised(widened, dtype):
    inputs = {name: tensor.astype(np.float32).astype(dtype) for name, tensor in norm_tensors()[0].items()}
    tensors = inputs | {"y": kassay.reference("rmsnorm", inputs, eps=1e-5)["y"].value}
    tensors |= {name: tensors[name].astype(np.float32) for name in widened.split()}
    outputs = {"y": tensors.pop("y")}
    with pytest.raises((AssertionError, kassay.InputError), match=f" {'b' * (dtype is BF16)}f16, widened"):
        kassay.assert_correct("rmsnorm", tensors, outputs, eps=1e-5)


@pytest.mark.parametrize("name", ["float8_e4m3", "float8_e4m3b11fnuz", "float8_e3m4"])
def test_another_8_bit_type_is_not_taken_for_one_of_ours(name):
    inputs = {"x": np.ones((1, 2), BF16), "scale": 1.0}
    with pytest.raises(kassay.InputError, match=name):
        kassay.check("scaled_silu_and_mul", inputs, {"y": np.ones((1, 1), getattr(ml_dtypes, name))})
    with pytest.raises(kassay.InputError, match=name):
        kassay.reference("scaled_silu_and_mul", inputs, dtypes={"y": getattr(ml_dtypes, name)})


@pytest.mark.parametrize(
    "case",
    [
        "mla_decode/bf16/heads=128,q=4x8,kv=8192x8/normal",
        "ssm_scan/bf16/len=32768,heads=8/normal",
        "ssm_scan/bf16/len=64+32768,heads=4/normal",
    ],
)
def test_ctrl_c_ends_a_long_reference_at_once(case):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    case = kassay.Case(case)
    inputs = case.inputs(tensors="numpy")
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    started = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        try:
            kassay.reference(case.op, inputs, **case.parameters)
        finally:
            timer.cancel()
    assert time.process_time() - started < 1.5 * os.cpu_count()
