"""What a Python kernel declares about itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kassay._core import InputError
from kassay._options import Ops
from kassay._own.declaration import Op


class Unsupported(Exception):
    """A kernel raises this to decline a case. The message is the reason for the skip; with none, it fails.

    kassay raises it for a PyTorch reference that uses an op with no error rule.
    """


@dataclass(frozen=True, eq=False)
class Kernel:
    """A callable with its declarations. It can still be called as before."""

    function: Callable[..., Any]
    op: Ops = ()  # names, families or globs; none: whichever it is verified as
    convention: str = ""  # It is held to this convention or preset; empty: to any that is accepted.
    inplace: Mapping[str, str] = field(default_factory=dict)  # outputs that always are these inputs
    may_alias: bool = False  # It is also right when an output is its input, and gets the inplace=1 cases.
    deterministic: bool = True  # False: two runs may give different bits, and each is judged alone.
    graph: bool = False  # It can be captured and replayed, and gets the graph=1 cases.
    tensors: str | None = None  # "torch" or "numpy"; by default PyTorch's if it is installed
    inner_strides: bool = False  # It takes a stride on the last axis, and gets the inner_stride= cases.
    # Forms of the op's tensors. Each brings the cases of that form, where the op has it.
    f32_input: bool = False  # f32 in, and 16 bits out
    no_weight: bool = False  # a norm with no weight
    gate_and_up: bool = False  # gate and up in place of x; a function that names both declares it by that

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"the kernel must be callable, not {type(self.function).__name__}")
        if not isinstance(self.inplace, Mapping) or not all(
            isinstance(name, str) for pair in self.inplace.items() for name in pair
        ):
            raise InputError(f"inplace maps outputs to inputs by name, as {{'y': 'x'}}, not {self.inplace!r}")
        # As functools.wraps does, so that whatever wraps this in turn still finds the function's arguments.
        names = [name for name in functools.WRAPPER_ASSIGNMENTS if hasattr(self.function, name)]
        vars(self).update({name: getattr(self.function, name) for name in names}, __wrapped__=self.function)

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        """A decorated method is bound like any other."""
        bind = getattr(self.function, "__get__", None)
        return self if instance is None or bind is None else replace(self, function=bind(instance, owner))

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def kernel(
    op: Ops = (),
    *,
    convention: str | None = None,
    inplace: Mapping[str, str] | None = None,
    may_alias: bool = False,
    deterministic: bool = True,
    graph: bool = False,
    inner_strides: bool = False,
    f32_input: bool = False,
    no_weight: bool = False,
    gate_and_up: bool = False,
    tensors: str | None = None,
) -> Callable[[Callable[..., Any]], Kernel]:
    """A decorator that says which op a function computes, and how. See Kernel for the keywords."""
    if callable(op) and not isinstance(op, Op):
        raise TypeError('kassay.kernel takes the op first, as in @kassay.kernel("rmsnorm")')
    return lambda function: Kernel(
        function,
        op,
        convention or "",
        inplace or {},
        may_alias,
        deterministic,
        graph,
        tensors,
        inner_strides,
        f32_input,
        no_weight,
        gate_and_up,
    )
