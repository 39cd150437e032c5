"""check, assert_correct and reference, with NumPy alone."""

import ml_dtypes
import numpy as np
import pytest

import kassay
from kassay._arrays import NUMPY_NAMES

BF16 = ml_dtypes.bfloat16


def rmsnorm(x, weight, eps):
    wide = x.astype(np.float64)
    return wide / np.sqrt((wide**2).mean(-1, keepdims=True) + eps) * weight.astype(np.float64)


@pytest.fixture
def inputs():
    random = np.random.default_rng(1)
    return {"x": random.normal(size=(2, 3, 64)).astype(BF16), "weight": random.normal(size=64).astype(BF16)}


def test_a_right_output_passes_and_names_its_convention(inputs):
    verdict = kassay.check("rmsnorm", inputs, {"y": rmsnorm(**inputs, eps=1e-5).astype(BF16)}, eps=1e-5)
    assert verdict and verdict.convention == "round-once"


def test_one_wrong_bit_fails_with_its_place(inputs):
    y = rmsnorm(**inputs, eps=1e-5).astype(BF16)
    y.view(np.uint16)[1, 0, 5] ^= 4
    assert not kassay.check("rmsnorm", inputs, {"y": y}, eps=1e-5)
    with pytest.raises(AssertionError, match=r"y\[3, 5\]"):
        kassay.assert_correct("rmsnorm", inputs=inputs, outputs={"y": y}, eps=1e-5)
    assert kassay.check("rmsnorm", inputs, {"y": y}, eps=1e-5, ulp=4)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a: a[::-1, ::-1],
        lambda a: a.T,
        lambda a: a[::2, 1::3],
        lambda a: np.broadcast_to(a[0], (4, 12)),
        lambda a: a.astype(">f4"),
        lambda a: a[0],
        lambda a: a[:0],
    ],
)
def test_any_strides_serve(arrange):
    x = np.linspace(-4, 4, 72, dtype=np.float32).reshape(6, 12)
    y = np.ascontiguousarray(arrange(x / (1 + np.exp(-x))), np.float32)
    kassay.assert_correct("silu", {"x": arrange(x)}, {"y": y})


def test_the_reference_has_the_callers_shape(inputs):
    y = kassay.reference("rmsnorm", inputs, eps=np.float32(0.25))["y"]
    np.testing.assert_allclose(y.exact, rmsnorm(**inputs, eps=0.25), rtol=1e-13)
    assert y.value.dtype == BF16 and y.owned.all()
    assert (y.lo <= y.value.astype(np.float32)).all() and (y.value.astype(np.float32) <= y.hi).all()


def test_fp8_and_a_plain_number_as_a_tensor(inputs):
    given = {"x": inputs["x"], "scale": 0.01}
    y = kassay.reference("scaled_silu_and_mul", given, dtypes={"y": ml_dtypes.float8_e4m3fnuz})["y"].value
    assert kassay.check("scaled_silu_and_mul", given, {"y": y})
    assert not kassay.check("scaled_silu_and_mul", given, {"y": y.view(ml_dtypes.float8_e4m3fn)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda call: call.pop("eps"), "needs the parameter eps"),
        (lambda call: call.update(esp=1), "did you mean 'eps'"),
        (lambda call: call.update(op="rms_norm"), "did you mean 'rmsnorm'"),
        (lambda call: call["inputs"].update(weight=np.ones(63, BF16)), "63"),
        (lambda call: call["inputs"].update(weight=np.ones(64, np.complex64)), "input weight"),
        (lambda call: call["outputs"].update(y=call["inputs"]["x"]), "pass a copy of x"),
    ],
)
def test_a_bad_call_names_its_cause(inputs, change, message):
    call = {"op": "rmsnorm", "inputs": inputs, "outputs": {"y": inputs["x"].copy()}, "eps": 1e-5}
    change(call)
    with pytest.raises(ValueError, match=message):
        kassay.check(**call)


def test_a_case_gives_its_inputs_and_parameters():
    case = kassay.cases("rmsnorm", dtype="f16")[0]
    inputs = case.inputs(tensors="numpy")
    y = kassay.reference(case.op, inputs, **case.parameters)["y"].value
    assert y.dtype == np.float16 and kassay.check(case.op, inputs, {"y": y}, **case.parameters)


@pytest.mark.parametrize("op", sorted({case.op for case in kassay.cases()}))
def test_the_reference_of_every_case_has_its_dtypes_and_passes(op):
    for case in kassay.cases(op):
        inputs = case.inputs(tensors="numpy")
        expected = kassay.reference(op, inputs, dtypes=case.dtypes, **case.parameters)
        outputs = {name: expected[name].value for name in case.dtypes}
        assert {name: NUMPY_NAMES[dtype] for name, dtype in case.dtypes.items()} == {
            name: value.dtype.name for name, value in outputs.items()
        }, case
        verdict = kassay.check(op, inputs, outputs, **case.parameters)
        assert verdict, f"{case}\n{verdict}"


def test_a_case_names_the_fp8_type_that_its_inputs_do_not():
    case = kassay.Case("rmsnorm_dynamicquant/bf16-e4m3fnuz/m=2,n=8/normal")
    assert case.dtypes == {"q": "e4m3fnuz", "yscale": "f32"}


def test_reference_refuses_the_dtype_of_an_unknown_output(inputs):
    with pytest.raises(kassay.InputError, match="unknown rmsnorm output 'z'"):
        kassay.reference("rmsnorm", inputs, dtypes={"z": "f32"}, eps=1e-5)


def test_the_search_for_conventions_can_stop_at_the_first():
    x = np.zeros((1, 8), BF16)
    given = "silu_and_mul", {"x": x}, {"y": x[:, :4].copy()}
    assert len(kassay.check(*given).conventions) > 1
    assert len(kassay.check(*given, all_conventions=False).conventions) == 1
