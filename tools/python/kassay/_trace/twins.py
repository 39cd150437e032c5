"""Copies of a reference's arguments over the same memory, so that it can change nothing of the caller's."""

from __future__ import annotations

import copy
import functools
import types
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# Objects further in than this are shared with the caller.
DEEPEST = 4
# If a module has this, a call runs it in place of the hooks and forward.
CALL = "_compiled_call_impl"
# A function from torch.compile has its source here.
UNCOMPILED = "_torchdynamo_orig_callable"


def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return [name for name, x in members if isinstance(x, types.MemberDescriptorType)]


def is_plain(x: Any) -> bool:
    """All of its state is in its attributes, as with a cache of keys and values."""
    kind: Any = type(x)
    if kind.__new__ not in (object.__new__, types.SimpleNamespace.__new__) or callable(x):
        return False
    return hasattr(x, "__dict__") or bool(_slots(kind))


def attributes_of(x: Any) -> dict[str, Any]:
    return getattr(x, "__dict__", {}) | {
        name: getattr(x, name) for name in _slots(type(x)) if hasattr(x, name)
    }


def set_attributes(x: Any, attributes: Mapping[str, Any]) -> None:
    slots = _slots(type(x))
    for name, value in attributes.items():
        if name in slots:
            object.__setattr__(x, name, value)
        else:
            vars(x)[name] = value


def like_tuple(model: Any, items: list[Any]) -> Any:
    return getattr(model, "_make", type(model))(items)


def uncompiled(module: nn.Module) -> nn.Module:
    return module._orig_mod if "_orig_mod" in module._modules else module


def _holds_module(cell: types.CellType) -> bool:
    try:
        held = getattr(cell.cell_contents, "func", cell.cell_contents)
    except ValueError:  # It is empty.
        return False
    return isinstance(getattr(held, "__self__", held), nn.Module)


class Twins:
    def __init__(self, replaced: Mapping[int, Tensor]) -> None:
        """`replaced` has tensors that stand in for those of these ids."""
        self.replaced = replaced
        self._made: dict[int, Any] = {}
        self._seen: list[Any] = []  # so that no id is used again

    def alias(self, x: Any, twin: Any) -> None:
        self._made[id(x)] = twin

    def of_tensor(self, x: Tensor) -> Tensor:
        data = self.replaced.get(id(x), x).data
        if isinstance(x, nn.Parameter):
            return nn.Parameter(data, x.requires_grad)
        return data.requires_grad_(x.requires_grad)

    def of(self, x: Any, depth: int = 0) -> Any:
        twin: Any
        if x is None or type(x) in (bool, int, float, str):
            return x
        if id(x) in self._made:
            return self._made[id(x)]
        self._seen.append(x)
        if isinstance(x, Tensor):
            twin = self.of_tensor(x)
        elif isinstance(x, dict):
            self._made[id(x)] = twin = type(x)() if type(x) in (dict, OrderedDict) else copy.copy(x)
            for key, item in x.items():
                twin[key] = self.of(item, depth)
        elif isinstance(x, nn.Module) and uncompiled(x) is not x:
            twin = self.of(uncompiled(x), depth)
        elif isinstance(x, nn.Module) or (depth < DEEPEST and is_plain(x)):
            new: Any = object.__new__ if isinstance(x, nn.Module) else type(x).__new__
            self._made[id(x)] = twin = new(type(x))
            inner = depth + (not isinstance(x, nn.Module))
            set_attributes(
                twin, {name: self.of(item, inner) for name, item in attributes_of(x).items() if name != CALL}
            )
        elif type(x) in (list, deque):
            self._made[id(x)] = twin = copy.copy(x)
            for i, item in enumerate(x):
                twin[i] = self.of(item, depth)
        elif isinstance(x, tuple) and (type(x) is tuple or hasattr(x, "_make") or hasattr(x, "n_fields")):
            items = [self.of(item, depth) for item in x]
            twin = x if all(a is b for a, b in zip(items, x)) else like_tuple(x, items)
        elif isinstance(x, torch.Generator):
            twin = x.clone_state()
        else:
            twin = self._of_function(x, depth)
        self._made[id(x)] = twin
        return twin

    def _of_function(self, x: Any, depth: int) -> Any:
        """A patched forward would else work on the caller's module."""
        twin: Any
        if isinstance(x, types.MethodType):
            is_copied = id(x.__self__) in self._made or isinstance(x.__self__, nn.Module)
            return types.MethodType(x.__func__, self.of(x.__self__, depth)) if is_copied else x
        if isinstance(x, types.FunctionType) and isinstance(vars(x).get(UNCOMPILED), types.MethodType):
            return self.of(vars(x)[UNCOMPILED], depth)
        if type(x) is functools.partial:
            twin = functools.partial(*self.of((x.func, *x.args), depth), **self.of(x.keywords, depth))
        elif isinstance(x, types.FunctionType) and any(map(_holds_module, x.__closure__ or ())):
            cells = tuple(
                types.CellType(self.of(cell.cell_contents, depth)) if _holds_module(cell) else cell
                for cell in x.__closure__ or ()
            )
            twin = types.FunctionType(x.__code__, x.__globals__, x.__name__, x.__defaults__, cells)
            twin.__kwdefaults__ = x.__kwdefaults__
        else:
            return x
        vars(twin).update(vars(x))
        return twin
