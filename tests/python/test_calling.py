"""How a kernel is declared, what it is given, and what it may return."""

import functools

import numpy as np
import pytest
from numpy_kernels import aliases, raises, silu, verify

import kassay


@pytest.mark.parametrize("inplace", [True, "y=x", {"y": 0}])
def test_a_malformed_inplace_shows_the_right_form(inplace):
    with pytest.raises(kassay.InputError, match="as {'y': 'x'}"):
        verify(aliases, inplace=inplace)
    with pytest.raises(kassay.InputError, match="as {'y': 'x'}"):
        kassay.kernel("silu", inplace=inplace)(aliases)


def test_a_declared_kernel_is_still_a_function():
    @kassay.kernel("silu", convention=None)
    def tiled(x, tile=1):
        """Mine."""
        return silu(x)

    class Layer:
        @kassay.kernel("silu", inplace={"y": "x"})
        def apply(self, x):
            return aliases(x)

    assert (tiled.__name__, tiled.__doc__) == ("tiled", "Mine.") and tiled in {tiled}
    assert verify(functools.partial(tiled, tile=2))
    assert verify(kassay.kernel("silu", graph=True)(tiled))
    assert verify(Layer().apply) and Layer().apply(np.zeros(1)) == 0


def test_the_status_of_a_launch_is_not_taken_for_an_output():
    def launch(source, to):
        to[...] = silu(source)
        return 0

    assert verify(lambda x, y: launch(x, y))
    assert verify(lambda x: launch(x, x), inplace={"y": "x"})
    assert "never written" in verify(lambda x, y: 0).failed[0].reason
    assert "int for y, not a tensor" in verify(lambda x: 0).failed[0].reason


def test_a_kernel_in_place_is_judged_on_the_callers_memory():
    def works_on_a_dense_copy(x):
        return aliases(np.ascontiguousarray(x))

    assert verify(works_on_a_dense_copy, inplace={"y": "x"})
    assert verify(works_on_a_dense_copy, "silu/f32/m=3,n=40,pad=8/normal", inplace={"y": "x"}).failed
    assert verify(lambda x: aliases(x).copy(), inplace={"y": "x"})


def test_a_result_may_lie_in_the_memory_of_another_output():
    def crosswise(x, residual, weight, eps, y, residual_out):
        y[...] = x + residual
        residual_out[...] = y / np.sqrt(np.mean(y * y, axis=1, keepdims=True) + np.float32(eps)) * weight
        return residual_out, y

    assert verify(crosswise, "add_rmsnorm/f32/m=3,n=40/normal")


def test_a_compiled_module_gets_the_arguments_of_its_forward():
    class Module:
        forward = staticmethod(silu)

        def __call__(self, *args, **kwargs):
            return self.forward(*args, **kwargs)

    compiled = Module()
    compiled._orig_mod, compiled.forward = Module(), lambda *args, **kwargs: silu(*args, **kwargs)
    assert verify(Module()) and verify(compiled)


def test_a_case_that_changes_an_ignored_parameter_is_declined():
    case = "rmsnorm/f32/m=2,n=8,weight_offset=1/normal"
    assert "weight_offset" in verify(lambda x, **_: x * 2, case).skipped[0].reason
    assert verify(lambda x, **rest: x * 2, case).failed
    assert verify(lambda x, **_: x * 2, case, weight_offset=1).failed


def test_an_optional_output_is_judged_only_if_the_kernel_gives_it():
    def merged(split_out, split_lse):
        inputs = {"split_out": split_out, "split_lse": split_lse}
        return kassay.reference("mla_merge", inputs, dtypes={"out": "bf16"})["out"].value

    case = "mla_merge/bf16/tokens=2,heads=2,splits=3/normal"
    assert [output["name"] for output in verify(merged, case).passed[0].data["outputs"]] == ["out"]
    assert verify(
        lambda split_out, split_lse: (merged(split_out, split_lse), split_lse[:, 0] + 0), case
    ).failed


def test_an_unknown_argument_is_refused_before_any_case():
    with pytest.raises(kassay.InputError, match="did you mean 'weight'"):
        verify(lambda x, weights: x, "rmsnorm")
    with pytest.raises(
        kassay.InputError, match=r"'input'\. Arguments are passed by name \(inputs x; outputs y\)"
    ):
        verify(lambda input: input)


def test_a_hidden_signature_is_named_as_the_cause():
    assert "wrap it in a function" in verify(lambda *args, **kwargs: silu(*args, **kwargs)).failed[0].reason
    assert "wrap it in a function" not in verify(raises).failed[0].reason


def test_none_is_no_reason_to_decline():
    def declines(x):
        raise kassay.Unsupported(None)

    assert kassay.verify("silu/f32/m=1,n=8", declines, tensors="numpy").failed
