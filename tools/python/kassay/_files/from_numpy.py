""".npy and .npz files. Only their headers are read at first, so that what is too large is refused at once."""

from __future__ import annotations

import functools
import io
import math
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from kassay._core import InputError
from kassay._files.entries import LONGEST_TEXT, Entries, Limits, Stored, Unreadable, add

_LONGEST_HEADER = 2**14


def _entry(key: str, opened: Callable[[], IO[bytes]], size: int, limits: Limits) -> Stored | Unreadable | str:
    name = f"{key:.200}" or "the array"
    with opened() as stream:
        start = io.BytesIO(stream.read(_LONGEST_HEADER))
    try:
        is_first_version = npy.read_magic(start) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(
            start
        )
    except ValueError as error:
        if "f1'" in str(error):
            return Unreadable(
                "NumPy saves float8_e5m2 in a form that it cannot load; save .view(numpy.uint8), and give "
                "--set dtype.NAME=e5m2"
            )
        raise InputError(f"the header of {name} is truncated or corrupt ({error!s:.200})") from None
    if dtype.hasobject:
        raise InputError(
            f"{name} holds Python objects, such as None or a dict, and no pickle is loaded; give numpy.savez "
            "only arrays, numbers and text, each under its own name"
        )
    if any(extent < 0 for extent in shape):
        raise InputError(f"the header of {name} is corrupt: its shape is {shape[:32]}")
    limits.require_tensor(key, shape, dtype.itemsize)
    if (needed := start.tell() + math.prod(shape) * dtype.itemsize) > size:
        raise InputError(f"the file is truncated: {name} has {size} of {needed} bytes")

    def load() -> NDArray[Any]:
        with opened() as stream:
            return np.asarray(npy.read_array(stream, allow_pickle=False))

    if dtype.kind in "US" and math.prod(shape) == 1 and dtype.itemsize <= 4 * LONGEST_TEXT:
        text = load().item()
        return text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    if dtype.kind not in "biufV" or dtype.fields:
        return Unreadable(f"its elements are {dtype!s:.200}, and no real numbers")
    return Stored(dtype.name, shape, dtype.itemsize, load)


def read_npy(path: str, limits: Limits) -> Entries:
    return {"": _entry("", lambda: open(path, "rb"), os.path.getsize(path), limits)}


def read_npz(archive: zipfile.ZipFile, limits: Limits) -> Entries:
    entries: Entries = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            key = member.filename.removesuffix(".npy")
            add(entries, key, _entry(key, functools.partial(archive.open, member), member.file_size, limits))
    if not entries:
        raise InputError("it is a zip file, but neither NumPy's nor PyTorch's")
    return entries
