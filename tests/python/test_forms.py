"""f32 in with 16 bits out, a norm with no weight, and gate and up as two tensors."""

import numpy as np
import pytest

import kassay

RANDOM = np.random.default_rng(0)
X, UP = RANDOM.standard_normal((2, 3, 5, 40), np.float32)


def normalised(v, eps=1e-5):
    v = v.astype(np.float64)
    return v / np.sqrt((v * v).mean(-1, keepdims=True) + eps)


def gated(gate, up):
    gate = gate.astype(np.float64)
    return gate / (1 + np.exp(-gate)) * up


def verify(op, kernel, **options):
    with np.errstate(all="ignore"):
        return kassay.verify(op, kernel, device="cpu", tensors="numpy", dtype="f16", **options)


def ids(report):
    return [case["id"] for case in report.data["cases"]]


def test_check_and_reference_take_every_form():
    y = normalised(X).astype(np.float16)
    assert kassay.check("rmsnorm", {"x": X}, {"y": y}, eps=1e-5).ok
    assert not kassay.check("rmsnorm", {"x": X.astype(np.float16)}, {"y": y}, eps=1e-5).ok
    assert np.array_equal(kassay.reference("rmsnorm", {"x": X}, dtypes={"y": "f16"}, eps=1e-5)["y"].value, y)
    assert kassay.check("silu_and_mul", {"gate": X, "up": UP}, {"y": gated(X, UP).astype(np.float16)}).ok
    assert "swapped" in str(
        kassay.check("silu_and_mul", {"gate": UP, "up": X}, {"y": gated(X, UP).astype("f2")})
    )


def test_a_residual_may_stay_in_f32():
    inputs = {"x": X.astype(np.float16), "residual": UP}
    total = inputs["x"] + UP
    assert kassay.check(
        "add_rmsnorm", inputs, {"y": normalised(total).astype("f2"), "residual_out": total}, eps=1e-5
    ).ok
    assert np.array_equal(kassay.reference("add_rmsnorm", inputs, eps=1e-5)["residual_out"].value, total)

    inputs["residual"] = UP.astype(np.float16)
    total = inputs["x"] + inputs["residual"]
    outputs = {"y": normalised(total).astype("f2"), "residual_out": total.astype("f4")}
    with pytest.raises(kassay.InputError, match="residual_out is f16, widened"):
        kassay.check("add_rmsnorm", inputs, outputs, eps=1e-5)


def test_a_kernel_that_declares_nothing_gets_the_listed_cases_and_arguments():
    def kernel(**arguments):
        assert arguments.keys() == {"x", "y"}
        return gated(*np.split(arguments["x"], 2, axis=-1)).astype(np.float16)

    report = verify("silu_and_mul", kernel)
    assert report.ok and ids(report) == kassay.cases("silu_and_mul", dtype="f16")


def test_declared_forms_bring_their_cases():
    def norm(x, weight, eps, weight_offset, y):
        y[...] = normalised(x, eps) * (1 if weight is None else weight.astype("f8") + weight_offset)

    def narrows_first(x, weight, eps, weight_offset, y):
        norm(x.astype(y.dtype), weight, eps, weight_offset, y)

    report = verify("rmsnorm", norm, f32_input=True, no_weight=True)
    assert report.ok and all(
        any(word in id for id in ids(report)) for word in ("dtype.x=f32", "without=weight")
    )
    assert verify("rmsnorm", narrows_first).ok and not verify("rmsnorm", narrows_first, f32_input=True).ok
    assert verify("rmsnorm/f16/without=weight", norm).ok


def test_naming_gate_and_up_declares_them():
    def either(x, gate, up):
        return gated(*((gate, up) if x is None else np.split(x, 2, axis=-1))).astype(np.float16)

    def shares_strides(gate, up):
        return gated(
            gate, np.lib.stride_tricks.as_strided(up, strides=np.minimum(gate.strides, up.strides))
        ).astype("f2")

    report = verify("silu_and_mul", either)
    assert report.ok and 0 < sum("with=gate+up" in id for id in ids(report)) < len(ids(report)) / 2
    # With no x, the whole suite comes in that form.
    report = verify("silu_and_mul", lambda gate, up: either(None, gate, up))
    assert report.ok and all("with=gate+up" in id for id in ids(report))
    assert len(ids(report)) == len(kassay.cases("silu_and_mul", dtype="f16"))
    assert not verify("silu_and_mul", shares_strides, suite="standard", skip="typical").ok


def test_a_failure_hints_at_a_forgotten_weight():
    y = normalised(X) * UP[0]
    assert "The inputs have no weight" in str(
        kassay.check("rmsnorm", {"x": X}, {"y": y.astype("f4")}, eps=1e-5)
    )
    halves = {"gate": X, "up": UP}
    assert "The inputs have no" not in str(kassay.check("silu_and_mul", halves, {"y": y.astype("f4")}))
