"""Memory and streams for the harness. Blocks of memory are one-dimensional arrays of bytes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kassay import _core
from kassay._arrays import NUMPY_NAMES, TORCH_NAMES, Array, choose_library, is_torch
from kassay._core import InputError, NoSuchDevice


class Placed(NamedTuple):
    """Where a tensor lies in a guarded block."""

    block: Array
    offset: int  # in bytes
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]  # in elements

    def as_stored(self) -> Placed:
        """Arrays have an element for each pair of e2m1."""
        if self.dtype != "e2m1":
            return self
        strides = [stride // 2 for stride in self.strides[:-1]]
        return self._replace(shape=[*self.shape[:-1], self.shape[-1] // 2], strides=[*strides, 1])


class Device(Protocol):
    name: str
    architecture: str
    model: str

    def free_bytes(self) -> int: ...
    def allocate(self, size: int) -> tuple[Array, int]: ...
    def upload(self, to: Array, source: NDArray[Any]) -> None: ...
    def download(self, to: NDArray[Any], source: Array) -> None: ...
    def make_stream(self) -> object: ...
    def synchronize(self) -> None: ...
    def running_on(self, stream: int) -> contextlib.AbstractContextManager[object]: ...


class HostStream:
    """Everything is done by the time that it is enqueued."""

    handle = 0

    def copy(self, to: NDArray[Any], source: NDArray[Any]) -> None:
        to[:] = source

    def fill(self, to: NDArray[Any], word: int) -> None:
        to.view(np.int32).fill(word)

    def delay(self, microseconds: int) -> None:
        time.sleep(microseconds * 1e-6)

    def synchronize(self) -> None:
        pass

    def start_clock(self) -> None:
        self._start = time.perf_counter()

    def stop_clock(self) -> float:
        return time.perf_counter() - self._start


class Host:
    name = "cpu"
    architecture = "host"
    model = "host processor"

    def free_bytes(self) -> int:
        return 2**63  # The harness weighs host memory itself.

    def allocate(self, size: int) -> tuple[Array, int]:
        block = _core.map_pages(size)
        return block, block.ctypes.data

    def upload(self, to: Array, source: NDArray[Any]) -> None:
        to[:] = source

    def download(self, to: NDArray[Any], source: Array) -> None:
        to[:] = source

    def make_stream(self) -> HostStream:
        return HostStream()

    def synchronize(self) -> None:
        pass

    def running_on(self, stream: int) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


def view_of(placed: Placed, library: str) -> Array:
    """A strided tensor over the block itself, so that a stray write lands in a guard zone."""
    dtype = np.dtype(NUMPY_NAMES[placed.dtype])
    if library == "numpy":
        strides = [stride * dtype.itemsize for stride in placed.strides]
        return np.ndarray(placed.shape, dtype, placed.block, placed.offset, strides)
    import torch

    block = torch.from_numpy(placed.block) if isinstance(placed.block, np.ndarray) else placed.block
    tensor = torch.empty(0, dtype=getattr(torch, TORCH_NAMES[placed.dtype]), device=block.device)
    return tensor.set_(block.untyped_storage(), placed.offset // dtype.itemsize, placed.shape, placed.strides)


def allowances_of_card(arrays: Iterable[Array]) -> list[str]:
    """What the harness would allow a kernel on the card that holds these arrays."""
    on_gpus = [array for array in arrays if is_torch(array) and array.is_cuda]
    if not on_gpus:
        return []
    from kassay._torch_gpu import architecture_of

    return ["flush-subnormals"] if architecture_of(on_gpus[0].device.index) == "gfx90a" else []


def open_device(name: str, needs_host: bool, local_rank: int | None = None) -> Device:
    """Takes the names of --device, and PyTorch's "cuda". GPUs are reached through PyTorch.

    Under MPI the ranks of a machine take in turn the GPUs that the name fits.
    """
    if name != "cuda":
        _core.check_device_name(name)
    if name.startswith("isa:"):
        raise InputError(f"{name} runs code objects, not Python kernels: load a compiled kernel from a plugin")
    if name.startswith("emu:"):
        raise InputError(f"{name} runs kernel source, not Python kernels: use cpu or a GPU")
    if name == "cpu" or (name == "auto" and needs_host):
        return Host()
    if choose_library(None) != "torch":
        raise NoSuchDevice(
            f"no device {name}: Python kernels reach a GPU through PyTorch, which is not installed"
        )
    if needs_host:
        raise InputError(f"NumPy arrays are in host memory, so their kernel cannot run on {name}")
    from kassay._torch_gpu import find_gpu

    return find_gpu(name, local_rank) or Host()
