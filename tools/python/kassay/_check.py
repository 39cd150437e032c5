"""Judges tensors that the caller already has."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kassay import _core
from kassay._arrays import Array, address_of, bits_of, from_dense, from_numpy, is_torch, spelling
from kassay._core import InputError
from kassay._devices import allowances_of_card
from kassay._options import Names, make_judging, names_of, texts_of
from kassay._own.declaration import Op
from kassay._own.registry import name_for
from kassay._results import Report, Verdict, failure, tell_pytest


def _tracer(op: object) -> Any:
    """Imports PyTorch, which only a reference of the user's own needs."""
    if not callable(op):
        raise TypeError(f"the op must be a name, a function or an nn.Module, not {type(op).__name__}")
    if importlib.util.find_spec("torch") is None:
        raise InputError("a function as the reference needs PyTorch, which is not installed")
    from kassay import _trace

    return _trace


def _function_of(op: Callable[..., Any]) -> Callable[..., Any]:
    return op.function if isinstance(op, Op) else op


def _reject_overwritten(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    written = {address_of(array): name for name, array in outputs.items()}
    for name, array in inputs.items():
        address = address_of(array)
        if address is not None and address in written:
            raise InputError(
                f"the output {written[address]} is the memory of the input {name}, whose values are therefore "
                f"gone: pass a copy of {name} from before the kernel ran"
            )


def _note_on_pairs(message: str, tensors: Mapping[str, tuple[str, Array]]) -> str:
    """Bytes are read as e2m1, which doubles an extent that the message quotes."""
    for name, (dtype, bits) in tensors.items():
        if dtype == "e2m1" and f"{name} {[*bits.shape[:-1], 2 * bits.shape[-1]]}" in message:
            return (
                f". {name} is read as e2m1, two to a byte with the even element low; "
                "fp8 codes need their own dtype, not uint8"
            )
    return ""


def check(
    op: str | Callable[..., Any],
    inputs: Any,
    outputs: Any,
    *,
    convention: str | None = None,
    allow: Names = (),
    statistics: bool = True,
    sample: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    ulp: float | None = None,
    all_conventions: bool = True,
    resolution: bool = True,
    memory_limit: float | None = None,
    **parameters: object,
) -> Verdict:
    """Judges `outputs` against the op's oracle on `inputs`. Other keywords are the op's parameters.

    `all_conventions=False` stops at the first convention that explains the outputs, and lists no later one.
    `resolution=False` saves the time of estimating it.
    Raises InputError, a ValueError, if a name, dtype, shape or parameter does not fit the op.

    For an op's name, `inputs` and `outputs` are dicts of tensors. `op` may also be a PyTorch function or an
    nn.Module. Then `inputs` is a tuple, or a dict of keywords, and `outputs` is shaped like what it returns.
    Such a reference raises Unsupported if it uses an op that has no error rule, and InputError if it needs
    more than `memory_limit` bytes, by default half of the machine's.
    """
    if isinstance(op, str) and isinstance(outputs, Mapping):
        allow = [*names_of(allow), *allowances_of_card(outputs.values())]
    judging = make_judging(convention, allow, statistics, (atol, rtol, ulp), sample)
    judging.all_conventions, judging.resolution = all_conventions, resolution
    if not isinstance(op, str):
        verdict: Verdict = _tracer(op).check(
            _function_of(op),
            inputs,
            outputs,
            parameters,
            judging,
            convention=convention,
            allow=names_of(allow),
            memory_limit=memory_limit,
        )
    else:
        declaration = _core.find_op(name_for(op))
        given = bits_of(inputs, "input", declaration, parameters)
        produced = bits_of(outputs, "output", declaration)
        _reject_overwritten(inputs, outputs)
        try:
            result, *texts = _core.check(declaration, given, produced, texts_of(parameters), judging)
        except InputError as error:
            raise InputError(f"{error}{_note_on_pairs(str(error), given | produced)}") from None
        verdict = Verdict(json.loads(result), *texts)
    if verdict.status != "inconclusive":
        tell_pytest(verdict.op, True, [dict(verdict.data)])
    return verdict


def assert_correct(op: str | Callable[..., Any], inputs: Any, outputs: Any, **options: Any) -> None:
    """Like `check`, but raises AssertionError with the whole verdict unless the outputs are right."""
    __tracebackhide__ = True
    verdict = check(op, inputs, outputs, **{"all_conventions": False, "resolution": False, **options})
    if not verdict.ok:
        raise failure(verdict)


def check_model(
    reference: Any,
    candidate: Any,
    /,
    *args: Any,
    allow: Names = (),
    memory_limit: float | None = None,
    **kwargs: Any,
) -> Report:
    """Runs `candidate(*args, **kwargs)` once, and judges each of its modules against the one of the same name in
    `reference`, on the candidate's own inputs. A case's id is its module's name.

    A parent is judged only for its own arithmetic. `allow` and `memory_limit` are as for `check`.
    """
    if importlib.util.find_spec("torch") is None:
        raise InputError("check_model needs PyTorch, which is not installed")
    from kassay import _model

    return _model.check_model(reference, candidate, args, kwargs, names_of(allow), memory_limit)


@dataclass(frozen=True)
class Expectation:
    """What one output must be. The fields are PyTorch tensors if the inputs were, else NumPy arrays."""

    value: Array  # correctly rounded, in the output's dtype
    exact: Array  # f64, before the last rounding
    lo: Array  # f32; an element outside [lo, hi] is wrong
    hi: Array
    owned: Array  # false where the kernel must not write; the other fields are 0 there


def _unfolded(
    op: _core.Op, output: str, shape: Sequence[int], given: Mapping[str, Sequence[int]]
) -> list[int]:
    """The output's shape, with the leading dimensions that the caller's inputs have."""
    dims = next(tensor.dims for tensor in op.outputs if tensor.name == output)
    dims = [dim.removeprefix(f"{output}_") for dim in dims]  # scale_m is m, unless a layout changes it
    axis = 1 if op.collective and dims[0] == "W" else 0
    for tensor in op.inputs:
        extra = len(given.get(tensor.name, ())) - len(tensor.dims)
        if extra != 0 and given.get(tensor.name) and tensor.dims[: axis + 1] == dims[: axis + 1]:
            leading = given[tensor.name][axis : axis + extra + 1]
            if np.prod(leading) == shape[axis]:
                return [*shape[:axis], *leading, *shape[axis + 1 :]]
    return list(shape)


def reference(
    op: str | Callable[..., Any],
    inputs: Any,
    *,
    dtypes: Mapping[str, object] | None = None,
    convention: str | None = None,
    allow: Names = (),
    memory_limit: float | None = None,
    **parameters: object,
) -> dict[str, Expectation]:
    """The oracle's answer for each output. `dtypes` picks outputs' dtypes, as {"q": "e4m3fn"}.

    `lo` and `hi` span every accepted convention, so `check` is stricter than they are.
    """
    if not isinstance(op, str):
        if dtypes or convention or allow:
            raise InputError(
                "dtypes, convention and allow are for an op's name: a function says all that itself"
            )
        fields = _tracer(op).reference(_function_of(op), inputs, parameters, memory_limit)
        return {name: Expectation(**parts) for name, parts in fields.items()}
    declaration = _core.find_op(name_for(op))
    given = bits_of(inputs, "input", declaration, parameters)
    wanted = {name: spelling(dtype) for name, dtype in (dtypes or {}).items()}
    expected = _core.reference(
        declaration, given, wanted, texts_of(parameters), make_judging(convention, allow)
    )
    shapes = {name: bits.shape for name, (_, bits) in given.items()}
    device = next((array.device for array in inputs.values() if is_torch(array)), None)

    def part_of(output: str, part: str) -> Array:
        host = from_dense(expected[output][part])
        host = host.reshape(_unfolded(declaration, output, host.shape, shapes))
        return host if device is None else from_numpy(host, "torch", device, expected[output][part][0])

    return {
        name: Expectation(
            value=part_of(name, "value"),
            exact=part_of(name, "exact"),
            lo=part_of(name, "lo"),
            hi=part_of(name, "hi"),
            owned=part_of(name, "owned") != 0,
        )
        for name in expected
    }
