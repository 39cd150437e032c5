"""Calls a Python kernel for the harness: its arguments by name, and its exceptions."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from kassay import _core
from kassay._arrays import Array, choose_library, converted
from kassay._core import InputError
from kassay._devices import Device, Placed, view_of
from kassay._errors import headline_of
from kassay._kernel import Kernel, Unsupported
from kassay._own.registry import unstored_dtypes
from kassay._returned import BadResult, Receiver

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


class Caller:
    """One kernel as one op. The core declines the cases that need more than it `takes`."""

    def __init__(self, kernel: Kernel, op: str, device: Device, selection: _core.Selection) -> None:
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
        self._receiver = Receiver(kernel, self._op, self.takes, selection)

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
        return converted(view, dtype) if dtype and (dtype != "int64" or name in self._inputs) else view

    def _arguments(self, tensors: Mapping[str, Placed], others: Mapping[str, object]) -> dict[str, object]:
        return {
            name: self._view(name, tensors[name]) if name in tensors else others.get(name)
            for name in self.takes
            if name in tensors or name in others or name not in self._defaults
        }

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
                return OK, "", self._receiver.deliver(returned, tensors)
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
