"""What a file holds, before its data is read, and the limits on that."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay._core import InputError

MOST_ENTRIES = 500_000
DEEPEST = 64
LONGEST_TEXT = 2**20
_LEAST_TOTAL_LIMIT = 2**34


@dataclass(frozen=True)
class Stored:
    dtype: str  # as NumPy and PyTorch spell it
    shape: tuple[int, ...]
    width: int
    load: Callable[[], NDArray[Any]]

    @staticmethod
    def of(array: NDArray[Any]) -> Stored:
        return Stored(array.dtype.name, array.shape, array.itemsize, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.width

    def dense_bytes(self) -> NDArray[Any]:
        array = self.load()
        return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Unreadable:
    """It is refused only if a case needs it."""

    why: str


# By name, which is empty in a file of one value.
Entries = dict[str, Stored | Unreadable | str]


def add(entries: Entries, key: str, entry: Stored | Unreadable | str) -> None:
    if key in entries or key == "__metadata__":
        raise InputError(f"it has two entries named {key:.200}")
    entries[key] = entry


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


@dataclass(frozen=True)
class Limits:
    tensor_bytes: float

    @staticmethod
    def _require(what: str, size: int, limit: float) -> None:
        if size > limit:
            shown = format_bytes(min(size, 2**80))
            raise InputError(
                f"{what} is {shown}, and the limit is {format_bytes(limit)}; --max-size raises it"
            )

    def require_tensor(self, key: str, shape: tuple[int, ...], width: int) -> None:
        size = math.prod(shape) * width
        self._require(f"{key:.200}{': ' if key else ''}shape {list(shape[:32])}", size, self.tensor_bytes)
        self.require_memory(size)

    def require_total(self, size: int) -> None:
        self._require("unpacked, it", size, max(self.tensor_bytes, _LEAST_TOTAL_LIMIT))

    @staticmethod
    def require_memory(size: int) -> None:
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
            raise InputError(
                f"loading it takes {format_bytes(size)}, over half of the memory; HDF5 and safetensors are streamed"
            )
