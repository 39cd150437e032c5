"""The process that makes the copies."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import zipfile
from typing import Any

from kassay._core import InputError
from kassay._files.entries import MOST_ENTRIES, Entries, Limits, Stored, Unreadable, format_bytes
from kassay._files.from_hdf5 import copy_hdf5
from kassay._files.from_numpy import read_npy, read_npz
from kassay._files.from_torch import read_pt

_LARGEST_PICKLE = 2**24


def _type_name(dtype: str) -> str:
    """The core reads NumPy's and PyTorch's names of the floats."""
    found = re.fullmatch(r"(int|uint|void)(\d+)", dtype)
    return found[1][0].upper() + found[2] if found else "BOOL" if dtype == "bool" else dtype


def _write_safetensors(entries: Entries, copy: str, limits: Limits) -> None:
    header: dict[str, Any] = {"__metadata__": {}}
    size = 0
    for key, entry in entries.items():
        if isinstance(entry, str):
            header["__metadata__"][key] = entry
        elif isinstance(entry, Unreadable):
            header[key] = {"unreadable": entry.why}
        else:
            offsets = [size, size := size + entry.size]
            header[key] = {"dtype": _type_name(entry.dtype), "shape": entry.shape, "data_offsets": offsets}
    limits.require_total(size)
    if size > shutil.disk_usage(folder := os.path.dirname(copy)).free:
        raise InputError(f"unpacked, it is {format_bytes(size)}, which {folder} cannot hold; set TMPDIR")
    text = json.dumps(header).encode()
    with open(copy, "wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for entry in entries.values():
            if isinstance(entry, Stored) and entry.size:
                stream.write(entry.dense_bytes().data)


def _copy_zip(path: str, copy: str, limits: Limits) -> None:
    if not zipfile.is_zipfile(path):
        raise InputError("the file is truncated: it starts as a zip file, and has no directory at its end")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MOST_ENTRIES:
            raise InputError(f"it has more than the limit of {MOST_ENTRIES:,} entries")
        limits.require_total(size := sum(member.file_size for member in members))
        pickles = [member.file_size for member in members if member.filename.endswith("/data.pkl")]
        if pickles:
            limits.require_memory(size)
            if max(pickles) > _LARGEST_PICKLE:
                raise InputError("what it holds besides its tensors is past the limit of 16 MiB")
        _write_safetensors(read_pt(path, limits) if pickles else read_npz(archive, limits), copy, limits)


def _copy(path: str, copy: str, limits: Limits) -> None:
    with open(path, "rb") as stream:
        start = stream.read(6)
    if start.startswith(b"PK"):
        _copy_zip(path, copy, limits)
    elif start == b"\x93NUMPY":
        _write_safetensors(read_npy(path, limits), copy, limits)
    elif start.startswith(b"\x80"):  # as PyTorch saved before 1.6
        limits.require_memory(os.path.getsize(path))
        _write_safetensors(read_pt(path, limits), copy, limits)
    else:
        copy_hdf5(path, copy)


def _answer(path: str, copy: str, limits: Limits) -> dict[str, str]:
    try:
        _copy(path, copy, limits)
    except InputError as error:
        return {"refusal": str(error)}
    except MemoryError:
        return {"refusal": "it does not fit in memory"}
    except Exception as error:  # The libraries raise all kinds on a damaged file.
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        is_systems = isinstance(error, OSError) and error.errno
        return {
            "refusal": cause
            if is_systems
            else f"the file is truncated, damaged or of another kind ({cause:.200})"
        }
    return {"copy": copy}


def serve(folder: str) -> None:
    try:
        with os.fdopen(os.dup(1), "w") as answers:
            os.dup2(2, 1)
            for number, line in enumerate(sys.stdin):
                path, max_tensor_bytes = json.loads(line)
                answer = _answer(path, os.path.join(folder, str(number)), Limits(max_tensor_bytes))
                print(json.dumps(answer), file=answers, flush=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)  # PyTorch takes long to shut down.
