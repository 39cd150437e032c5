"""The kernel's outputs, matched with what the reference returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kassay._arrays import from_numpy, is_torch, to_numpy
from kassay._core import InputError
from kassay._trace.program import Program
from kassay._trace.subject import leaves_by_name
from kassay._trace.values import NAMES, as_bytes


def _as_tensor(name: str, array: Any) -> Tensor:
    if not hasattr(array, "shape"):
        raise InputError(f"{name} must be a tensor, not {type(array).__name__}")
    tensor: Tensor = array if is_torch(array) else from_numpy(to_numpy(array).copy(), "torch")
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise InputError(f"{name} is no dense tensor with data")
    return as_bytes(tensor.detach())


def flattened(outputs: Any) -> list[tuple[str, Tensor]]:
    return [(name, _as_tensor(name, leaf)) for name, leaf in leaves_by_name(outputs, "output")]


def matched(outputs: list[tuple[str, Tensor]], program: Program) -> list[Tensor]:
    """In the reference's order, on the CPU."""
    names = [output.name for output in program.outputs]
    if len(outputs) != len(names):
        raise InputError(
            f"the reference returns {len(names)} tensor(s), {', '.join(names)}, but {len(outputs)} were given"
        )
    by_name = dict(outputs)
    if not by_name.keys() == set(names) and not any(
        all(name.startswith("output") for name in each) for each in (names, by_name)
    ):
        raise InputError(
            f"the reference returns {', '.join(names)}, but the outputs are {', '.join(by_name)}"
        )
    ordered = (
        [by_name[name] for name in names]
        if by_name.keys() == set(names)
        else [tensor for _, tensor in outputs]
    )
    for (name, own), got in zip(((output.name, output.own) for output in program.outputs), ordered):
        if got.shape != own.shape:
            raise InputError(
                f"{name} has the shape {list(got.shape)}, but the reference's has {list(own.shape)}"
            )
        if got.dtype != own.dtype:
            raise InputError(
                f"{name} has the dtype {got.dtype}, but the reference's has {own.dtype}: let the reference end with the kernel's cast"
            )
    return [tensor.cpu() for tensor in ordered]


def for_the_judge(tensor: Tensor) -> Tensor:
    """The judge has no booleans, and two kinds of integer."""
    if tensor.dtype in NAMES:
        return tensor
    fits = not tensor.dtype.is_floating_point and tensor.element_size() < 4
    return tensor.to(
        torch.int32 if fits or torch.equal(tensor.double(), tensor.int().double()) else torch.float64
    )


def differences(a: Tensor, b: Tensor) -> Tensor:
    """The flat indices at which two tensors of one dtype differ. All NaNs are the same, and so are both zeros."""
    integers = getattr(torch, f"int{8 * a.element_size()}")
    x, y = (each.resolve_neg().view(integers).numpy().ravel() for each in (a, b))
    at = np.flatnonzero(x != y)
    if a.is_floating_point() and len(at):
        p, q = (torch.from_numpy(bits[at]).view(a.dtype).double().numpy() for bits in (x, y))
        at = at[(p != q) & ~(np.isnan(p) & np.isnan(q))]
    return torch.from_numpy(at)


def have_same_bits(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    """But for the signs of zeros and the payloads of NaNs."""
    return not any(len(differences(a, b)) for a, b in zip(these, those))


def differing_beyond_f64(program: Program, outputs: Sequence[Tensor]) -> str:
    """The name of an output with integers that are not the reference's own, though f64 cannot tell them apart."""
    for output, got in zip(program.outputs, outputs):
        is_wide = not got.is_floating_point() and got.element_size() == 8
        if is_wide and ((got != output.own) & (got.double() == output.own.double())).any():
            return output.name
    return ""
