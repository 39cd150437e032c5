"""From what a Python kernel returns to the harness's output tensors."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from kassay import _core
from kassay._arrays import (
    LONG_NAMES,
    NUMPY_NAMES,
    TORCH_NAMES,
    Array,
    address_of,
    converted,
    from_numpy,
    in_bytes,
    in_pairs,
    is_torch,
    spelling,
    to_numpy,
)
from kassay._devices import Placed, view_of
from kassay._kernel import Kernel, Unsupported
from kassay._own.registry import unstored_dtypes


class BadResult(Exception):
    """The kernel returned something that cannot be its outputs."""


def _is_tensor(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def _holds(placed: Placed, address: int | None) -> bool:
    start = address_of(placed.block)
    return address is not None and start is not None and start <= address < start + len(placed.block)


def _as_declared(value: Array, dtype: str, allowed: Sequence[str]) -> Array:
    """Libraries return e2m1 and scales as bytes, and indices in a width of their own."""
    given = spelling(value.dtype)
    if given == "float4_e2m1fn" and dtype == "e2m1":
        return in_pairs(to_numpy(value))
    if given == "int32" and dtype == "e8m0":
        return in_bytes(np.atleast_1d(to_numpy(value))).view(NUMPY_NAMES[dtype])
    is_bytes = given == "uint8" and (dtype in ("e2m1", "e8m0") or list(allowed) == ["e4m3fn"])
    if is_bytes or (given in ("int32", "int64") and {"i32", "i64"} <= set(allowed)):
        if not is_torch(value):
            return converted(to_numpy(value), NUMPY_NAMES[dtype])
        return converted(value, TORCH_NAMES[dtype])
    return value


def _spellings(dtype: str) -> set[str]:
    """What `_as_declared` takes for it."""
    others = {"e2m1": {"float4_e2m1fn", "uint8"}, "e8m0": {"uint8", "int32"}}
    return {TORCH_NAMES[dtype], *others.get(dtype, ())}


def _store(value: Array, placed: Placed) -> None:
    if math.prod(placed.shape) == 0:
        return
    if isinstance(placed.block, np.ndarray):
        np.copyto(view_of(placed, "numpy"), to_numpy(value).reshape(placed.shape))
        return
    output = view_of(placed, "torch")
    value = value.detach() if is_torch(value) else from_numpy(to_numpy(value).copy(), "torch")
    if value.data_ptr() != output.data_ptr() or value.stride() != output.stride():
        if placed.dtype == "e2m1":  # PyTorch cannot copy it.
            output, value = converted(output, "uint8"), converted(value, "uint8")
        output.copy_(value.reshape(placed.shape))


class Receiver:
    """For one kernel as one op. `takes` are the kernel's arguments."""

    def __init__(
        self, kernel: Kernel, op: _core.Op, takes: Collection[str], selection: _core.Selection
    ) -> None:
        self._op = op
        self._inplace = kernel.inplace
        self._takes = takes
        self._asked_dtypes = set(selection.asked_dtypes(op))
        self._outputs = {tensor.name: tensor for tensor in op.outputs}
        self._unstored = unstored_dtypes(op.name)

    def deliver(self, returned: object, tensors: Mapping[str, Placed]) -> set[str]:
        """Stores what the kernel returned. Gives the optional outputs that it omits."""
        given = {name: value for name, value in self._by_output(returned).items() if name in tensors}
        results = {name: self._checked(name, value, tensors) for name, value in given.items()}
        for name, value in results.items():
            # A result in another output's memory must get out of the way before that output is stored.
            if any(_holds(tensors[other], address_of(value)) for other in results if other != name):
                results[name] = value.clone() if is_torch(value) else value.copy()
        for name, value in results.items():
            # Whoever calls a kernel that works in place reads the input's memory, not what it returns.
            if name not in self._inplace:
                _store(value, tensors[name])
        absent = [name for name in self._outputs if name in tensors and name not in results]
        omitted = [name for name in absent if not self._can_write(name)]
        for name in omitted:
            if not self._outputs[name].optional:
                raise BadResult(
                    f"it neither returns {name}, nor takes it as an argument, nor declares it with inplace="
                )
        return set(omitted)

    def _can_write(self, output: str) -> bool:
        return output in self._takes or output in self._inplace

    def _by_output(self, returned: object) -> dict[str, Array]:
        if not _is_tensor(returned) and not isinstance(returned, (Mapping, tuple, list)):
            if all(tensor.optional or self._can_write(tensor.name) for tensor in self._op.outputs):
                return {}  # A launch gives back a status or a handle, which a lambda passes on.
        if isinstance(returned, Mapping):
            named = dict(returned)
        else:
            values = returned if isinstance(returned, (tuple, list)) else [returned]
            if len(values) > len(self._outputs):
                raise BadResult(
                    f"it returned {len(values)} values for the outputs {', '.join(self._outputs)}"
                )
            named = dict(zip(self._outputs, values))
        for name in named:
            if name not in self._outputs:
                raise BadResult(f"it returned {name!r}, but the outputs are {', '.join(self._outputs)}")
        return {name: value for name, value in named.items() if value is not None}

    def _checked(self, name: str, value: Array, tensors: Mapping[str, Placed]) -> Array:
        """The value in the dtype of its output."""
        if not _is_tensor(value):
            raise BadResult(f"it returned a {type(value).__name__} for {name}, not a tensor")
        placed = tensors[name]
        if spelling(value.dtype) == self._unstored.get(name):
            value = converted(value, LONG_NAMES[placed.dtype])
        value = _as_declared(value, placed.dtype, self._op.dtypes_of(name))

        dtype, shape = spelling(value.dtype), list(value.shape)
        wanted = (TORCH_NAMES if is_torch(value) else NUMPY_NAMES)[placed.dtype]
        if dtype != wanted and any(dtype in _spellings(own) for own in self._own_choices(name, tensors)):
            raise Unsupported(f"it returns {name} as {dtype}, and this case has {wanted}")
        if dtype != wanted or [n for n in shape if n != 1] != [n for n in placed.shape if n != 1]:
            raise BadResult(f"it returned {name} as {dtype} {shape}, not {wanted} {list(placed.shape)}")
        for source, held in self._inputs_of(tensors).items():
            if held.block is not placed.block and _holds(held, address_of(value)):
                raise BadResult(
                    f"it returned the memory of its input {source} as {name}, without being declared in "
                    f"place: inplace={{{name!r}: {source!r}}}"
                )
        return value

    def _inputs_of(self, tensors: Mapping[str, Placed]) -> dict[str, Placed]:
        return {tensor.name: tensors[tensor.name] for tensor in self._op.inputs if tensor.name in tensors}

    def _own_choices(self, output: str, tensors: Mapping[str, Placed]) -> list[str]:
        """The dtypes that a kernel may return in place of the case's, since nothing tells it of that one."""
        declared, allowed = self._outputs[output].dtypes, self._op.dtypes_of(output)
        wanted = tensors[output].dtype
        if output in self._takes:
            return []
        if len(declared) > 1:
            listed = [dtype for dtype in declared if dtype in allowed]
            return listed if wanted in listed else []
        required = [tensor for tensor in self._op.inputs if not tensor.optional]
        follows_an_input = any(declared[0] in tensor.dtypes for tensor in required) or (
            wanted in ("bf16", "f16")
            and any(held.dtype == wanted for held in self._inputs_of(tensors).values())
        )
        # Asking for f32 may be about the input.
        is_asked = wanted in self._asked_dtypes and wanted != "f32"
        return [] if follows_an_input or is_asked else allowed
