"""The tensors inside arguments, results and caches: their names, and copies that later writes cannot reach."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kassay._trace.twins import DEEPEST, Twins, attributes_of, is_plain


def parts_of(x: Any) -> Mapping[Any, Any] | None:
    if isinstance(x, (list, tuple, deque)):
        return dict(enumerate(x))
    return x if isinstance(x, dict) else attributes_of(x) if is_plain(x) else None


def _leaves(x: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Inside an object only tensors and numbers count."""
    parts = None if isinstance(x, Tensor) else parts_of(x)
    if parts is None:
        if isinstance(x, (Tensor, int, float)) or (depth == 0 and x is not None):
            yield name, x
    elif (inner := depth + is_plain(x)) <= DEEPEST:
        for key, part in parts.items():
            yield from _leaves(part, f"{name}.{key}".lstrip("."), inner)


def tensors_by_name(x: Any, name: str = "") -> dict[str, Tensor]:
    """As in "cache.layers.3.keys"."""
    return {name: leaf for name, leaf in _leaves(x, name, 0) if isinstance(leaf, Tensor)}


def others_by_name(x: Any) -> dict[str, Any]:
    return {name: leaf for name, leaf in _leaves(x, "", 0) if not isinstance(leaf, Tensor)}


def is_under(root: str, name: str) -> bool:
    return f"{name}.".startswith(f"{root}.")


def are_equal(a: Any, b: Any) -> bool:
    """For what is no tensor."""
    return a is b or bool(np.array_equal(a, b))


def changes(before: Any, after: Any) -> set[str]:
    """The names of what is new in the second of two snapshots."""
    tensors, others = tensors_by_name(before), others_by_name(before)
    new = {name for name, x in others_by_name(after).items() if not are_equal(x, others.get(name))}
    return new | {
        name
        for name, x in tensors_by_name(after).items()
        if name not in tensors or not are_same(x, tensors[name])
    }


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not (x.is_nested or x.is_meta or x.is_quantized)


def is_shared(x: Tensor) -> bool:
    """No copy is made of it."""
    return isinstance(x, nn.Parameter) or not is_dense(x)


def are_same(a: Tensor, b: Tensor) -> bool:
    """Bit for bit."""
    if (
        a is b
        or not (is_dense(a) and is_dense(b))
        or (a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device)
    ):
        return a is b
    if not a.is_floating_point():
        return torch.equal(a, b)
    integers = getattr(torch, f"int{8 * a.element_size()}")
    return torch.equal(a.view(integers), b.view(integers))


class Copies(Twins):
    """Twins with memory of their own. Parameters keep theirs."""

    def __init__(self, replaced: Mapping[int, Tensor] | None = None) -> None:
        super().__init__(replaced or {})
        # By the id of a copy: itself, and what it was made from.
        self.origins: dict[int, tuple[Tensor, Tensor]] = {}

    def of_tensor(self, x: Tensor) -> Tensor:
        if is_shared(x):
            return super().of_tensor(x) if is_dense(x) else x
        copy = self.replaced.get(id(x), x).detach().clone()
        self.origins[id(copy)] = copy, x
        return copy

    def origin_of(self, x: Tensor) -> Tensor | None:
        """None unless it is a copy that has not changed."""
        copy, origin = self.origins.get(id(x), (None, None))
        return origin if copy is not None and origin is not None and are_same(copy, origin) else None


class Snapshot(Twins):
    """A tensor that has not changed gets the same copy as in the last snapshot, if someone still holds that."""

    def __init__(self, latest: MutableMapping[int, Tensor]) -> None:
        """`latest` has weak references to copies, by the ids of their tensors."""
        super().__init__({})
        self._latest = latest

    def of_tensor(self, x: Tensor) -> Tensor:
        copy = x if is_shared(x) else self._latest.get(id(x))
        if copy is None or not are_same(copy, x):
            self._latest[id(x)] = copy = x.detach().clone()
        return copy
