"""The reference with its inputs: how it is called, and left as it was."""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path

from kassay._core import InputError
from kassay._trace.escapes import Escapes
from kassay._trace.memory import MemoryLimit
from kassay._trace.program import Program
from kassay._trace.recorder import Audit, Recorder
from kassay._trace.twins import Twins


def leaves_by_name(tree: Any, root: str) -> list[tuple[str, Any]]:
    """The leaves that are not None, as "output", "output0" or a dict's keys."""
    named = []
    for path, leaf in tree_flatten_with_path(tree)[0]:
        parts = [str(key).strip("[].'") for key in path]
        name = ".".join(parts)
        if leaf is not None:
            named.append((root + name if not name or name[0].isdigit() else name, leaf))
    return named


def _outputs_of(returned: Any) -> list[tuple[str, Tensor]]:
    outputs = leaves_by_name(returned, "output")
    if not outputs:
        raise InputError(
            "the reference returns no tensor: if it works in place, let it return those that it writes"
        )
    for name, leaf in outputs:
        if not isinstance(leaf, Tensor):
            raise InputError(f"the reference must return tensors, but its {name} is {type(leaf).__name__}")
    return outputs


def _module_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    plain = [
        (f"{prefix}.{name}".lstrip("."), x)
        for prefix, part in module.named_modules()
        for name, x in vars(part).items()
    ]
    return [
        *module.named_parameters(),
        *module.named_buffers(),
        *((name, x) for name, x in plain if isinstance(x, Tensor)),
    ]


class Subject:
    def __init__(self, function: Any, inputs: Any, keywords: Mapping[str, Any], limit: MemoryLimit) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"the op must be a name, a function or an nn.Module, not {function!r}")
        if isinstance(inputs, Tensor):
            inputs = (inputs,)
        if not isinstance(inputs, (tuple, list, Mapping)):
            raise TypeError(f"inputs must be a tuple, or a dict of keywords, not {type(inputs).__name__}")
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.limit = limit
        self.habit: set[Any] = set()  # the sites of the roundings that a like kernel was last seen to take
        self._function = function
        self._positional = () if isinstance(inputs, Mapping) else tuple(inputs)
        self._keywords = {**(inputs if isinstance(inputs, Mapping) else {}), **keywords}
        self._owner = function if isinstance(function, nn.Module) else getattr(function, "__self__", None)
        self.arguments = self._bind()

    def _bind(self) -> list[tuple[str, Any]]:
        """The leaves of the arguments, defaults included, by name."""
        function = self._function.forward if isinstance(self._function, nn.Module) else self._function
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            return leaves_by_name(self._positional, "input") + leaves_by_name(self._keywords, "input")
        try:
            bound = signature.bind(*self._positional, **self._keywords)
        except TypeError as error:
            raise InputError(f"the inputs do not fit {self.name}{signature}: {error}") from None
        bound.apply_defaults()
        return leaves_by_name(dict(bound.arguments), "input")

    def tensors(self) -> list[tuple[str, Tensor]]:
        given = [(name, x) for name, x in self.arguments if isinstance(x, Tensor)]
        return given + (_module_tensors(self._owner) if isinstance(self._owner, nn.Module) else [])

    def numbers(self) -> list[tuple[str, float]]:
        parts = self._owner.named_modules() if isinstance(self._owner, nn.Module) else []
        own = [
            (f"{prefix}.{name}".lstrip("."), x)
            for prefix, part in parts
            for name, x in vars(part).items()
            if name[0] != "_"
        ]
        return [(name, x) for name, x in self.arguments + own if type(x) in (int, float)]

    def _isolated(self, replaced: Mapping[int, Tensor]) -> Callable[[], Any]:
        """A call on other objects, over the same memory. The recorder restores that."""
        twins, function = Twins(replaced), self._function
        if self._owner is function:
            function = twins.of(function)
        elif inspect.ismethod(function):
            function = types.MethodType(function.__func__, twins.of(self._owner))
        positional, keywords = twins.of((self._positional, self._keywords))
        return lambda: function(*positional, **keywords)

    def record(self, audit: Audit | None = None, replaced: Mapping[int, Tensor] | None = None) -> Program:
        """`replaced` has tensors that stand in for those of these ids."""
        call, recorder = self._isolated(replaced or {}), Recorder(self.limit, audit)
        escapes = Escapes(recorder)

        def watched() -> Any:
            with escapes:
                return call()

        uncompiled = (
            torch.compiler.set_stance("force_eager")
            if "torch._dynamo" in sys.modules
            else contextlib.nullcontext()
        )
        # On one thread, the ops of a backward pass have the line that began it.
        with uncompiled, torch.autograd.set_multithreading_enabled(False), torch.random.fork_rng(devices=[]):
            try:
                return recorder.run(watched, _outputs_of)
            finally:
                escapes.restore_gradients()
