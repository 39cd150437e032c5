"""A cause that kassay.verify names has stood up to shapes beyond its list."""

import kassay
import numpy as np


def diagnosis_with(divisor):
    def kernel(x, weight, eps):
        squares = (x.astype("f8") ** 2).sum(1, keepdims=True)
        return (x / np.sqrt(squares / divisor(x.shape[1]) + eps) * weight).astype(x.dtype)

    (failure,) = kassay.verify("rmsnorm/f32/m=4,n=255/normal", kernel, tensors="numpy").failed
    return failure.data["diagnosis"]


def test_of_two_bugs_with_the_same_output_only_the_true_one_is_named():
    assert "whole 16-byte vectors" in diagnosis_with(lambda n: -(-n // 4) * 4)
    assert "Matches" not in diagnosis_with(lambda n: 1 << (n - 1).bit_length())


def test_truncation_is_no_cause_of_values_that_are_too_large_or_too_small_by_steps():
    case = kassay.Case("ssm_scan/bf16/len=100,heads=2,p=16/normal")
    inputs = case.inputs(tensors="numpy")
    expected = kassay.reference(case.op, inputs, **case.parameters)["y"]
    for factor, allow in ((1.005, ()), (1.008, "truncate")):
        outputs = {"y": (expected.exact * factor).astype(expected.value.dtype)}
        verdict = kassay.check(case.op, inputs, outputs, allow=allow, **case.parameters)
        assert verdict.status == "fail" and "truncate" not in verdict.diagnosis

    x, weight = (np.random.default_rng(0).normal(size=shape).astype("f2") for shape in ((64, 256), 256))
    y = x * (1 / np.sqrt((x * x).astype("f4").sum(1, keepdims=True) / 255 + 1e-5)).astype("f2") * weight
    verdict = kassay.check("rmsnorm", {"x": x, "weight": weight}, {"y": y}, eps=1e-5, allow="stepwise")
    assert verdict.status == "fail" and "truncate" not in verdict.diagnosis
