"""Complex tensors, as rotary embeddings use them. They are traced as pairs of real numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _parts(x: Any) -> tuple[Any, Any]:
    if isinstance(x, Tensor):
        return (x.real, x.imag) if x.is_complex() else (x, 0)
    return complex(x).real, complex(x).imag


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def in_real_numbers(op: Any, arguments: Sequence[Any]) -> Tensor | None:
    """The op's result by way of real ops; None if it is not one of the few that have such a form."""
    name, first = op.overloadpacket.__name__, arguments[0]
    if name == "polar":
        return _joined(first * arguments[1].cos(), first * arguments[1].sin())
    if name == "complex":
        return _joined(*arguments)
    if name == "_conj":
        return _joined(first.real, -first.imag)
    if name == "mul":
        (a, b), (c, d) = _parts(first), _parts(arguments[1])
        return _joined(a * c - b * d, a * d + b * c)
    if name in ("index", "clone") and not first.is_conj():
        return torch.view_as_complex(op(torch.view_as_real(first), *arguments[1:]).contiguous())
    return None
