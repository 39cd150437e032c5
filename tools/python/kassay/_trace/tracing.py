"""What the rule of an aten op is given, and the tables that hold those rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from kassay._trace.builder import Builder
from kassay._trace.program import Ref
from kassay._trace.storages import Storages, snapshot

Function = TypeVar("Function", bound=Callable[..., Any])


class Tracing(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.storages = Storages(self)
        self.open_recipes: list[Any] = []  # the ops whose recipes are running

    def read(self, argument: Any) -> Ref:
        """A tensor or a scalar."""
        is_tensor = isinstance(argument, Tensor)
        if isinstance(argument, complex):
            self.refuse("is given a complex number")
        return self.storages.read(argument) if is_tensor else self.number(argument)

    def argument(self, argument: Any) -> Ref:
        """The same for arithmetic, which may first convert it to the type that it works on."""
        is_converted = not isinstance(argument, Tensor) or (
            argument.dtype != self.call.narrow and not self.open_recipes
        )
        return self.inside_op(self.read(argument)) if is_converted else self.read(argument)

    def concrete(self, tensor: Tensor) -> Tensor:
        """Its values in the reference, for a use that no rule can follow."""
        own = snapshot(tensor)
        if self.storages.is_traced(tensor):
            self.decide(self.storages.read(tensor), own)
        return own


class Table(dict[str, Callable[..., Any]]):
    def add(self, *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, function))
            return function

        return register


# From a Tracing, the op, its results in the reference and its arguments: a Ref for each result. None leaves a
# result concrete, and NotImplemented declines these arguments.
RULES = Table()
# The same for ops that only move elements or convert them, whose results need no rounding of their own.
MOVES = Table()
# From an op's arguments, widened to fp32: its results, by way of other ops. None leaves a result undefined.
RECIPES = Table()
# Stands in for a rule or a recipe where the reference's op is seen to round between steps that those lack.
STEPWISE_RECIPES = Table()


def dims_of(dims: Any, rank: int) -> list[int]:
    """No dims stand for all."""
    listed = [dims] if isinstance(dims, int) else list(dims or range(rank))
    return sorted({dim % rank for dim in listed}) if rank else []


def is_integer(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and dtype != torch.bool
