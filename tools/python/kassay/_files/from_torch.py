"""Files of torch.save: tensors, numbers and text, in dicts and lists at any depth."""

from __future__ import annotations

import importlib.util
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay._core import InputError
from kassay._files.entries import (
    DEEPEST,
    LONGEST_TEXT,
    MOST_ENTRIES,
    Entries,
    Limits,
    Stored,
    Unreadable,
    add,
)

_LISTS = (list, tuple)
_WHAT_TO_SAVE = "save only tensors, numbers and text, in dicts and lists"


def _why_refused(message: str) -> str:
    """PyTorch's own message advises an unsafe load."""
    refuses = "which torch.load(weights_only=True) refuses"
    if not (found := re.search(r"GLOBAL (\S+)", message)):
        return (
            f"it is damaged, or a pickle {refuses}; write it with torch.save and its default pickle_protocol"
        )
    remedies = {
        "collections": "convert it with dict() or list()",
        "numpy": "convert NumPy's numbers with .item(), and its arrays with torch.from_numpy",
    }
    remedy = remedies.get(found[1].partition(".")[0], _WHAT_TO_SAVE)
    return f"it holds {found[1]:.200}, {refuses}; {remedy}"


def _load(path: str) -> Any:
    if importlib.util.find_spec("torch") is None:
        raise InputError("reading it needs PyTorch, which is not installed")
    import torch

    if torch.__version__ < (2, 6):
        raise InputError(
            "reading it needs PyTorch 2.6 or later: before that, weights_only could run a file's code"
        )
    try:
        with open(path, "rb") as stream:
            return torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(_why_refused(str(error))) from None
    except RuntimeError as error:
        if "TorchScript" not in str(error):
            raise
        raise InputError(f"it is a TorchScript program; {_WHAT_TO_SAVE}") from None


def _tensor(key: str, tensor: Any, limits: Limits) -> Stored | Unreadable:
    import torch

    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return Unreadable("it is a sparse, nested, quantized or meta tensor; save a dense one")
    limits.require_tensor(key, tuple(tensor.shape), tensor.element_size())

    def load() -> NDArray[Any]:
        dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
        return np.asarray(dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy())

    return Stored(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.element_size(), load)


def _is_numbers(value: Any) -> bool:
    return all(isinstance(item, (int, float)) for item in (value if isinstance(value, _LISTS) else [value]))


def _leaves(root: Any) -> list[tuple[str, Any]]:
    """By their dotted names. A list of numbers is one leaf."""
    leaves: list[tuple[str, Any]] = []
    # A small pickle can refer to one thing again and again.
    left = float(MOST_ENTRIES)

    def visit(key: str, value: Any, depth: int) -> None:
        nonlocal left
        left -= 1 + (len(value) / 64 if isinstance(value, (*_LISTS, str)) else 0) + len(key) // 256
        if depth > DEEPEST:
            raise InputError(f"it is nested past the limit of {DEEPEST} levels")
        if left < 0:
            raise InputError(f"it has more than the limit of {MOST_ENTRIES:,} entries")
        if isinstance(value, dict) or (isinstance(value, _LISTS) and not _is_numbers(value)):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                part = name if isinstance(name, (str, int, float)) else f"key{len(leaves)}"
                visit(f"{key}.{part}" if key else str(part), item, depth + 1)
        elif value is not None:
            leaves.append((key, value))

    visit("", root, 0)
    return leaves


def _entry(key: str, value: Any, limits: Limits) -> Stored | Unreadable | str:
    import torch

    if isinstance(value, torch.Tensor):
        return _tensor(key, value, limits)
    if isinstance(value, (str, torch.dtype)):
        return str(value)[:LONGEST_TEXT]
    if not _is_numbers(value):
        return Unreadable(f"it is a {type(value).__name__}, and no tensor")
    array = np.asarray(value)
    return Unreadable("it is too large a number") if array.dtype.hasobject else Stored.of(array)


def read_pt(path: str, limits: Limits) -> Entries:
    entries: Entries = {}
    # All are counted before any is converted, which takes far longer.
    for key, value in _leaves(_load(path)):
        add(entries, key, _entry(key, value, limits))
    return entries
