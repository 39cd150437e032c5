"""Calls a Python kernel for the harness: its arguments by name, its returned tensors, its exceptions."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from kassay import _core
from kassay._arrays import (
    LONG_NAMES,
    NUMPY_NAMES,
    TORCH_NAMES,
    Array,
    address_of,
    choose_library,
    from_numpy,
    in_bytes,
    in_pairs,
    is_torch,
    spelling,
    to_numpy,
)
from kassay._core import InputError
from kassay._devices import Device, Placed, view_of
from kassay._errors import headline_of
from kassay._kernel import Kernel, Unsupported
from kassay._own.registry import unstored_dtypes

# kassay_status
OK, DECLINED, FAILED = range(3)
# A kernel gets these only if it names them.
CONTEXT = ("op", "rank", "world", "stream")
MOST_MESSAGE_BYTES = 8000
# For torch.ops, custom ops and decorators that hide the signature.
OPAQUE_HINT = (
    "\nIts signature is (*args, **kwargs), so it got every input, output and parameter by name. "
    "To choose among them, wrap it in a function that names them."
)


class BadResult(Exception):
    """The kernel returned something that cannot be its outputs."""


def _explain(error: BaseException) -> str:
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    headline = headline_of(error)
    # The end of a traceback says the most.
    tail = text.encode(errors="backslashreplace")[-(MOST_MESSAGE_BYTES - 1500) :]
    message = f"{headline.encode(errors='backslashreplace').decode()}\n{tail.decode(errors='ignore')}"
    return message.replace("\0", " ")  # It travels as a C string.


def _innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """What names the arguments: a module's forward, under torch.compile or not."""
    inner = function.function if isinstance(function, Kernel) else getattr(function, "_orig_mod", None)
    return getattr(function, "forward", function) if inner is None else _innermost(inner)


def _is_tensor(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def _holds(placed: Placed, address: int | None) -> bool:
    start = address_of(placed.block)
    return address is not None and start is not None and start <= address < start + len(placed.block)


def _converted(array: Array, dtype: str) -> Array:
    """A view where the two types are as wide."""
    wanted = getattr(sys.modules["torch"], dtype) if is_torch(array) else np.dtype(dtype)
    if wanted.itemsize == array.dtype.itemsize:
        return array.view(wanted)
    return array.to(wanted) if is_torch(array) else array.astype(wanted)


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
            return _converted(to_numpy(value), NUMPY_NAMES[dtype])
        return _converted(value, TORCH_NAMES[dtype])
    return value


class Caller:
    """One kernel as one op. The core declines the cases that need more than it `takes`."""

    def __init__(self, kernel: Kernel, op: str, device: Device) -> None:
        self.kernel = kernel
        self.on_refusal: Callable[[str], None] = lambda reason: None
        self._op = _core.find_op(op)
        self._device = device
        self._library = choose_library(kernel.tensors)
        self._inputs = [tensor.name for tensor in self._op.inputs]
        self._outputs = [tensor.name for tensor in self._op.outputs]
        self._parameters = {parameter.name: parameter for parameter in self._op.parameters}
        self._unstored = unstored_dtypes(op)
        self._read_signature()

    def _read_signature(self) -> None:
        function = self.kernel.function
        try:
            signature = inspect.signature(_innermost(function))
        except (TypeError, ValueError):
            raise InputError(
                f"{function!r} does not name its arguments: wrap it in a function that does"
            ) from None
        offered = [*self._inputs, *self._outputs, *self._parameters]
        kinds = [argument.kind for argument in signature.parameters.values()]
        self._is_opaque = kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]
        self.takes: list[str] = []
        self._defaults: set[str] = set()
        for name, argument in signature.parameters.items():
            if argument.kind is argument.VAR_KEYWORD:
                # By Python's custom, **_ ignores what it gets.
                self.takes += [] if name.startswith("_") else offered
            elif argument.kind is argument.VAR_POSITIONAL:
                continue
            elif argument.kind is argument.POSITIONAL_ONLY:
                raise InputError(
                    f"the kernel's argument {name} is positional-only, and they are passed by name"
                )
            elif name in offered or name in CONTEXT:
                self.takes.append(name)
                self._defaults |= set() if argument.default is argument.empty else {name}
            elif argument.default is argument.empty:
                self._reject_argument(name, offered)
        # A kernel that does not name the tensors of another form gets them only in that form.
        unnamed = [name for name in self._inputs if name not in signature.parameters]
        self._defaults.update(filter(self._op.is_added_by_a_form, unnamed))
        if {"gate", "up"} <= signature.parameters.keys():
            self.kernel = dataclasses.replace(self.kernel, gate_and_up=True)

    def _reject_argument(self, name: str, offered: Sequence[str]) -> NoReturn:
        close = difflib.get_close_matches(name, offered, n=1)
        kinds = {"inputs": self._inputs, "outputs": self._outputs, "parameters": list(self._parameters)}
        listed = "; ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items() if names)
        raise InputError(
            f"{self._op.name} has nothing for the kernel's argument {name!r}"
            + (f"; did you mean {close[0]!r}?" if close else ".")
            + f" Arguments are passed by name ({listed}): rename it, or wrap the kernel in a function"
        )

    def _view(self, name: str, placed: Placed) -> Array:
        """An int64 output stays i32, since the kernel must write to that very memory."""
        view, dtype = view_of(placed, self._library), self._unstored.get(name)
        return _converted(view, dtype) if dtype and (dtype != "int64" or name in self._inputs) else view

    def _arguments(self, tensors: Mapping[str, Placed], others: Mapping[str, object]) -> dict[str, object]:
        return {
            name: self._view(name, tensors[name]) if name in tensors else others.get(name)
            for name in self.takes
            if name in tensors or name in others or name not in self._defaults
        }

    def _can_write(self, output: str) -> bool:
        return output in self.takes or output in self.kernel.inplace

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

    def _free_dtypes(self, output: str) -> list[str]:
        """Where no input settles an output's dtype, a kernel that returns it has chosen for itself."""
        declared, dtypes = self._op.outputs[self._outputs.index(output)].dtypes, self._op.dtypes_of(output)
        is_open_slot = len(declared) == 1 and all(declared[0] not in given.dtypes for given in self._op.inputs)
        return dtypes if is_open_slot else [dtype for dtype in declared if dtype in dtypes]

    def _check_result(self, name: str, value: Array, tensors: Mapping[str, Placed]) -> None:
        if not _is_tensor(value):
            raise BadResult(f"it returned a {type(value).__name__} for {name}, not a tensor")
        placed = tensors[name]
        dtype, shape = spelling(value.dtype), list(value.shape)
        fits = [n for n in shape if n != 1] == [n for n in placed.shape if n != 1]
        names = TORCH_NAMES if is_torch(value) else NUMPY_NAMES
        wanted = names[placed.dtype]
        free = self._free_dtypes(name)
        chosen = [names[choice] for choice in free]
        chosen += ["uint8", "float4_e2m1fn"] if {"e2m1", "e8m0"} & set(free) else []
        if dtype != wanted and dtype in chosen and placed.dtype in free and name not in self.takes:
            raise Unsupported(f"it returns {name} as {dtype}, and this case has {wanted}")
        if dtype != wanted or not fits:
            raise BadResult(f"it returned {name} as {dtype} {shape}, not {wanted} {list(placed.shape)}")
        for source in self._inputs:
            if source in tensors and tensors[source].block is not placed.block:
                if _holds(tensors[source], address_of(value)):
                    raise BadResult(
                        f"it returned the memory of its input {source} as {name}, without being declared in "
                        f"place: inplace={{{name!r}: {source!r}}}"
                    )

    def _store(self, value: Array, placed: Placed) -> None:
        if math.prod(placed.shape) == 0:
            return
        if isinstance(placed.block, np.ndarray):
            np.copyto(view_of(placed, "numpy"), to_numpy(value).reshape(placed.shape))
            return
        output = view_of(placed, "torch")
        value = value.detach() if is_torch(value) else from_numpy(to_numpy(value).copy(), "torch")
        if value.data_ptr() != output.data_ptr() or value.stride() != output.stride():
            if placed.dtype == "e2m1":  # PyTorch cannot copy it.
                output, value = _converted(output, "uint8"), _converted(value, "uint8")
            output.copy_(value.reshape(placed.shape))

    def _deliver(self, returned: object, tensors: Mapping[str, Placed]) -> set[str]:
        """Stores what the kernel returned. Gives the optional outputs that it omits."""
        results = {name: value for name, value in self._by_output(returned).items() if name in tensors}
        for name, value in results.items():
            if _is_tensor(value) and spelling(value.dtype) == self._unstored.get(name):
                value = results[name] = _converted(value, LONG_NAMES[tensors[name].dtype])
            if _is_tensor(value):
                value = results[name] = _as_declared(value, tensors[name].dtype, self._op.dtypes_of(name))
            self._check_result(name, value, tensors)
            # A result in another output's memory must get out of the way before that output is stored.
            others = [tensors[other] for other in results if other != name]
            if any(_holds(placed, address_of(value)) for placed in others):
                results[name] = value.clone() if is_torch(value) else value.copy()
        for name, value in results.items():
            # Whoever calls a kernel that works in place reads the input's memory, not what it returns.
            if name not in self.kernel.inplace:
                self._store(value, tensors[name])
        omitted = {name for name in self._outputs if name in tensors and name not in results}
        omitted = {name for name in omitted if not self._can_write(name)}
        for tensor in self._op.outputs:
            if tensor.name in omitted and not tensor.optional:
                raise BadResult(
                    f"it neither returns {tensor.name}, nor takes it as an argument, nor declares it with inplace="
                )
        return omitted

    def __call__(
        self,
        places: Mapping[str, Sequence[Any]],
        texts: Mapping[str, str],
        rank: int,
        world: int,
        stream: int,
    ) -> tuple[int, str, set[str]]:
        """The status, its reason, and the omitted outputs."""
        tensors = {name: Placed(*place).as_stored() for name, place in places.items()}
        others: dict[str, object] = {name: self._parameters[name].parse(text) for name, text in texts.items()}
        others |= {"op": self._op.name, "rank": rank, "world": world, "stream": stream}
        try:
            with self._device.running_on(stream):
                returned = self.kernel.function(**self._arguments(tensors, others))
                return OK, "", self._deliver(returned, tensors)
        except Unsupported as error:
            status, reason = (
                DECLINED,
                ("" if error.args == (None,) else str(error)).encode(errors="backslashreplace").decode(),
            )
        except BadResult as error:
            status, reason = FAILED, str(error)
        except (Exception, SystemExit) as error:
            status, reason = FAILED, _explain(error) + (OPAQUE_HINT if self._is_opaque else "")
        self.on_refusal(reason or "no reason")
        return status, reason, set()
