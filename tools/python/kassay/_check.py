"""Judges tensors that the caller already has."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kassay import _core
from kassay._arrays import Array, address_of, bits_of, from_dense, from_numpy, is_torch, spelling
from kassay._core import InputError
from kassay._options import Names, make_judging, texts_of
from kassay._results import Verdict


def _reject_overwritten(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
    written = {address_of(array): name for name, array in outputs.items()}
    for name, array in inputs.items():
        address = address_of(array)
        if address is not None and address in written:
            raise InputError(
                f"the output {written[address]} is the memory of the input {name}, whose values are therefore "
                f"gone: pass a copy of {name} from before the kernel ran"
            )


def check(
    op: str,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    *,
    convention: str | None = None,
    allow: Names = (),
    statistics: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    ulp: float | None = None,
    all_conventions: bool = True,
    **parameters: object,
) -> Verdict:
    """Judges `outputs` against the op's oracle on `inputs`. Other keywords are the op's parameters.

    `all_conventions=False` stops at the first convention that explains the outputs, and lists no later one.
    Raises InputError, a ValueError, if a name, dtype, shape or parameter does not fit the op.
    """
    declaration = _core.find_op(op)
    given, produced = bits_of(inputs, "input"), bits_of(outputs, "output")
    _reject_overwritten(inputs, outputs)
    judging = make_judging(convention, allow, statistics, (atol, rtol, ulp))
    judging.all_conventions = all_conventions
    result, details = _core.check(declaration, given, produced, texts_of(parameters), judging)
    return Verdict(json.loads(result), details, empty=all(bits.size == 0 for _, bits in produced.values()))


def assert_correct(
    op: str, inputs: Mapping[str, Array], outputs: Mapping[str, Array], **options: Any
) -> None:
    """Like `check`, but raises AssertionError with the whole verdict unless the outputs are right."""
    __tracebackhide__ = True
    verdict = check(op, inputs, outputs, **{"all_conventions": False, **options})
    if not verdict.ok:
        raise AssertionError(str(verdict))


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
    axis = 1 if op.collective and dims[0] == "W" else 0
    for tensor in op.inputs:
        extra = len(given.get(tensor.name, ())) - len(tensor.dims)
        if extra != 0 and given.get(tensor.name) and tensor.dims[: axis + 1] == dims[: axis + 1]:
            leading = given[tensor.name][axis : axis + extra + 1]
            if np.prod(leading) == shape[axis]:
                return [*shape[:axis], *leading, *shape[axis + 1 :]]
    return list(shape)


def reference(
    op: str,
    inputs: Mapping[str, Array],
    *,
    dtypes: Mapping[str, object] | None = None,
    convention: str | None = None,
    allow: Names = (),
    **parameters: object,
) -> dict[str, Expectation]:
    """The oracle's answer for each output. `dtypes` picks outputs' dtypes, as {"q": "e4m3fn"}.

    `lo` and `hi` span every accepted convention, so `check` is stricter than they are.
    """
    declaration = _core.find_op(op)
    given = bits_of(inputs, "input")
    wanted = {name: spelling(dtype) for name, dtype in (dtypes or {}).items()}
    expected = _core.reference(
        declaration, given, wanted, texts_of(parameters), make_judging(convention, allow)
    )
    shapes = {name: bits.shape for name, (_, bits) in given.items()}
    device = next((array.device for array in inputs.values() if is_torch(array)), None)

    def part_of(output: str, part: str) -> Array:
        host = from_dense(expected[output][part])
        host = host.reshape(_unfolded(declaration, output, host.shape, shapes))
        return host if device is None else from_numpy(host, "torch", device)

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
