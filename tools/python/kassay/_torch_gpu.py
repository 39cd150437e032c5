"""A CUDA or ROCm device through PyTorch, so that kassay needs no toolkit of its own to verify its kernels."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray

from kassay._core import NoSuchDevice


@functools.cache
def _cycles_per_microsecond(index: int) -> float:
    cycles = 2_000_000
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(index):
        torch.cuda._sleep(cycles)
        start.record()
        torch.cuda._sleep(cycles)
        stop.record()
        stop.synchronize()
    return float(cycles / (start.elapsed_time(stop) * 1e3))


class GpuStream:
    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.handle: int = stream.cuda_stream
        self._stream = stream

    def copy(self, to: torch.Tensor, source: torch.Tensor) -> None:
        with torch.cuda.stream(self._stream):
            to.copy_(source)

    def fill(self, to: torch.Tensor, word: int) -> None:
        with torch.cuda.stream(self._stream):
            to.view(torch.int32).fill_(word)

    def delay(self, microseconds: int) -> None:
        # Python enqueues more slowly than C++ does, so it needs a longer head start.
        slowness = 4
        with torch.cuda.stream(self._stream):
            torch.cuda._sleep(
                int(slowness * microseconds * _cycles_per_microsecond(self._stream.device_index))
            )

    def synchronize(self) -> None:
        self._stream.synchronize()

    def begin_capture(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            self._graph.capture_begin(capture_error_mode="thread_local")

    def end_capture(self) -> Callable[[], None]:
        graph, stream = self._graph, self._stream
        with torch.cuda.stream(stream):
            graph.capture_end()

        def replay() -> None:
            with torch.cuda.stream(stream):
                graph.replay()

        return replay

    def abandon_capture(self) -> None:
        with contextlib.suppress(RuntimeError):  # The kernel's own error says more.
            self.end_capture()

    def start_clock(self) -> None:
        self._start = self._stream.record_event(torch.cuda.Event(enable_timing=True))

    def stop_clock(self) -> float:
        stop = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        stop.synchronize()
        return float(self._start.elapsed_time(stop) * 1e-3)


def architecture_of(index: int) -> str:
    properties = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        return str(properties.gcnArchName.partition(":")[0])
    return f"sm_{properties.major}{properties.minor}"


class Gpu:
    def __init__(self, index: int) -> None:
        self.name = f"{'hip' if torch.version.hip else 'cuda'}:{index}"
        self.architecture = architecture_of(index)
        self.model: str = torch.cuda.get_device_properties(index).name
        self._device = torch.device("cuda", index)
        self._streams: dict[int, torch.cuda.Stream] = {}
        self._idle: list[torch.cuda.Stream] = []

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        return int(torch.cuda.mem_get_info(self._device)[0] + cached)

    def allocate(self, size: int) -> tuple[torch.Tensor, int]:
        try:
            # Other threads write to it, and those are never in the caller's inference mode.
            with torch.inference_mode(False):
                block = torch.empty(max(size, 1), dtype=torch.uint8, device=self._device)
        except torch.cuda.OutOfMemoryError:
            raise MemoryError(f"cannot allocate {size} bytes on {self.name}") from None
        return block, block.data_ptr()

    def upload(self, to: torch.Tensor, source: NDArray[Any]) -> None:
        to.copy_(torch.from_numpy(source))

    def download(self, to: NDArray[Any], source: torch.Tensor) -> None:
        torch.from_numpy(to).copy_(source)

    def make_stream(self) -> GpuStream:
        # PyTorch caches memory for each stream, so streams are used again. It deals them out of a small pool
        # for each priority: in the usual one, a kernel's side stream could turn out to be this very stream.
        stream = self._idle.pop() if self._idle else torch.cuda.Stream(self._device, priority=-1)
        self._streams[stream.cuda_stream] = stream
        self.synchronize()  # The caller's pending work may still use memory that the cache hands out.
        made = GpuStream(stream)
        weakref.finalize(made, self._idle.append, stream)
        return made

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._device)

    @contextlib.contextmanager
    def running_on(self, stream: int) -> Any:
        with torch.cuda.device(self._device), torch.cuda.stream(self._streams[stream]):
            yield


@functools.cache
def _gpu(index: int) -> Gpu:
    return Gpu(index)


def find_gpu(name: str, local_rank: int | None) -> Gpu | None:
    """None only for "auto"."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0 and name == "auto":
        return None
    if count > 0 and name in ("auto", "cuda"):
        if local_rank is None:
            return _gpu(torch.cuda.current_device())
        name = architecture_of(0)
    gpus = [_gpu(index) for index in range(count)]
    # PyTorch calls AMD's GPUs cuda too.
    fitting = [gpu for index, gpu in enumerate(gpus) if name in (gpu.name, gpu.architecture, f"cuda:{index}")]
    if fitting:
        return fitting[(local_rank or 0) % len(fitting)]
    seen = ", ".join(f"{gpu.name} ({gpu.architecture})" for gpu in gpus) or "no GPU"
    raise NoSuchDevice(f"no device {name}: PyTorch {torch.__version__} sees {seen}")
