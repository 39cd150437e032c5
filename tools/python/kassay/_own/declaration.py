"""@kassay.op, and the text in which it takes a tensor."""

from __future__ import annotations

import functools
import inspect
import math
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kassay import _core
from kassay._arrays import spelling
from kassay._core import InputError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_TENSOR = re.compile(r"\s*(\w+)\s*\[([^\]]*)\]\s*(?:in\s+(\S+?)\s*\.\.\s*([^\s,]+)(,?\s+distinct)?)?\s*")
_EXTENT = re.compile(rf"([1-9][0-9]*)|(?:([1-9][0-9]*)\*?)?({_NAME})(?:\+([0-9]+))?")
_FLOATS = ("bf16", "f16", "f32")
# What files and plugins hold in place of the types that they lack.
STORED_AS = {"int64": "i32", "bool": "i8", "uint8": "i8"}
_WHOLE_RANGES = {"bool": ("0", "2"), "i8": ("-127", "128"), "uint8": ("-128", "128")}  # as they are stored

# By name, those that the decorator has made and nobody has used yet.
waiting: dict[str, Op] = {}


@dataclass(frozen=True)
class Extent:
    """factor · dim + addend"""

    factor: int
    dim: str
    addend: int

    def at(self, sizes: Mapping[str, int]) -> int:
        return self.factor * sizes.get(self.dim, 0) + self.addend

    def __str__(self) -> str:
        if not self.dim:
            return str(self.addend)
        return f"{self.factor if self.factor > 1 else ''}{self.dim}{f'+{self.addend}' if self.addend else ''}"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str  # "T", a short name, or a key of STORED_AS
    extents: tuple[Extent, ...]
    range: tuple[str, str] | None
    distinct: bool

    def shape(self, sizes: Mapping[str, int]) -> list[int]:
        return [extent.at(sizes) for extent in self.extents]


def _extent(text: str, owner: str) -> Extent:
    match = _EXTENT.fullmatch(text.replace(" ", ""))
    if match is None:
        raise InputError(
            f"{owner}: {text.strip()!r} is no extent. Write 64, n, 2n or n+1; "
            'for n/128, write x="T[m,128g]" and scale="f32[m,g]"'
        )
    number, factor, dim, addend = match.groups()
    return Extent(int(factor or 1), dim or "", int(number or addend or 0))


def _input(name: str, text: object) -> Input:
    match = _TENSOR.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise InputError(f'{name} must be declared like "T[m,n]" or "i32[m] in 0..n", not {text!r}')
    dtype, extents, lo, hi, distinct = match.groups()
    dtype = {"i64": "int64", "u8": "uint8"}.get(dtype, dtype)
    dtype = dtype if dtype == "T" or dtype in STORED_AS else _core.dtype_name(dtype)
    if dtype in ("e2m1", "e8m0"):
        raise InputError(f"{name} cannot be {dtype}, which only built-in ops have: declare its bytes as u8")
    if dtype == "uint8" and lo and not (hi.isdigit() and int(hi) <= 128):
        raise InputError(f"the range of {name} must end by 128; with none it takes every byte")
    ends = (lo, hi) if lo else _WHOLE_RANGES.get(dtype)
    if ends is None and dtype in ("i32", "int64"):
        raise InputError(f'{name} holds integers, so give their range, as in "{match[0].strip()} in 0..n"')
    return Input(
        name,
        dtype,
        tuple(_extent(x, name) for x in extents.split(",") if extents.strip()),
        ends,
        bool(distinct),
    )


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


class Op:
    """A reference with its declarations. It can still be called as before."""

    def __init__(
        self,
        function: Callable[..., Any],
        tensors: Mapping[str, object],
        name: str | None,
        dtypes: Iterable[object] | str | None,
        sizes: Mapping[str, int | Iterable[int]],
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"kassay.op takes a function or an nn.Module, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = name or str(getattr(function, "__name__", type(function).__name__))
        if not re.fullmatch(_NAME, self.name):
            raise InputError(f"{self.name!r} cannot name an op: give name=, with letters, digits and _")
        self._forward = getattr(function, "forward", function)
        self._arguments = inspect.signature(self._forward).parameters
        for tensor in tensors.keys() - self._arguments.keys():
            _core.reject_unknown(f"argument of {self.name}", tensor, list(self._arguments))
        self.inputs = [_input(each, tensors[each]) for each in self._arguments if each in tensors]
        self.dims = list(dict.fromkeys(e.dim for x in self.inputs for e in x.extents if e.dim))
        self.parameters = dict(self._parameters(tensors))
        self.dtypes = self._dtypes(dtypes)
        self.sizes = {dim: self._sizes(dim, given) for dim, given in sizes.items()}
        self._check_names()

    def _parameters(self, tensors: Mapping[str, object]) -> Iterable[tuple[str, Any]]:
        for name, argument in self._arguments.items():
            if name in tensors or argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                continue
            if argument.default is argument.empty:
                raise InputError(f'{self.name}: declare {name}, as in {name}="T[m,n]", or give it a default')
            if type(argument.default) is int and argument.annotation in (float, "float"):
                yield name, float(argument.default)
            elif type(argument.default) in (bool, int, float, str):
                yield name, argument.default

    def choices_of(self, parameter: str) -> list[Any]:
        """Its default, and the other words of its Literal."""
        default, hint = self.parameters[parameter], self._arguments[parameter].annotation
        if not isinstance(default, str):
            return [default]
        if isinstance(hint, str) and "Literal[" in hint:
            hint = eval(hint, getattr(self._forward, "__globals__", {}))  # as typing.get_type_hints does
        return list(dict.fromkeys([default, *(x for x in typing.get_args(hint) if isinstance(x, str))]))

    def _dtypes(self, given: Iterable[object] | str | None) -> list[str]:
        if not self.inputs:
            raise InputError(f'{self.name}: declare its tensors, as in @kassay.op(x="T[m,n]")')
        if all(x.dtype != "T" for x in self.inputs):
            return [STORED_AS.get(self.inputs[0].dtype, self.inputs[0].dtype)]
        if given is None:
            weight = next(iter(getattr(self.function, "parameters", list)()), None)
            given = _FLOATS if weight is None else [weight.dtype]
        listed = (
            given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
        )
        dtypes = list(dict.fromkeys(_core.dtype_name(spelling(dtype).strip()) for dtype in listed))
        if not dtypes or not set(dtypes) <= set(_FLOATS):
            raise InputError(f"{self.name}: dtypes says what T may be, of {', '.join(_FLOATS)}")
        return dtypes

    def _sizes(self, dim: str, given: int | Iterable[int]) -> list[int]:
        if dim not in self.dims:
            _core.reject_unknown(f"dimension of {self.name}", dim, self.dims)
        listed = list(given) if isinstance(given, Iterable) else [given]
        if not listed or not all(isinstance(size, int) and size > 0 for size in listed):
            raise InputError(f"{self.name}: the sizes of {dim} must be positive integers, not {given!r}")
        return sorted(set(listed))

    def _check_names(self) -> None:
        for dim in self.dims:
            if dim in self.parameters:
                raise InputError(f"{self.name}: {dim} is both a dimension and a parameter; rename one")
        for x in self.inputs:
            for end in x.range or ():
                if end not in self.dims and not _is_number(end):
                    raise InputError(
                        f"{self.name}: the range of {x.name} ends at {end}, no number or dimension"
                    )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def op(
    *,
    name: str | None = None,
    dtypes: Iterable[object] | str | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    **tensors: str,
) -> Callable[[Callable[..., Any]], Op]:
    """A decorator that makes a PyTorch reference an op, with a suite of cases.

    Each keyword declares a tensor argument, as x="T[m,n]" or ids="i64[m] in 0..n". The arguments whose default is
    a number, a flag or a word are the op's parameters. `dtypes` says what T may be, and `sizes` lists the only
    sizes that a dimension takes in the suite.
    """

    def declare(function: Callable[..., Any]) -> Op:
        declared = Op(function, tensors, name, dtypes, sizes or {})
        waiting[declared.name] = declared
        return declared

    return declare
