"""Other libraries' arrays, to and from bits in host memory. PyTorch is imported only where it is used."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy the names of bf16 and fp8)
import numpy as np
from numpy.typing import NDArray

from kassay import _core
from kassay._core import InputError
from kassay._dlpack import from_dlpack

# A PyTorch, JAX, CuPy or NumPy array.
Array = Any

# As NumPy and PyTorch both spell them.
LONG_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2": "float8_e5m2",
    "e5m2fnuz": "float8_e5m2fnuz",
    "i8": "int8",
    "i32": "int32",
    "f64": "float64",
}
# With the types that only built-in ops have. NumPy has no type for pairs of e2m1.
NUMPY_NAMES = LONG_NAMES | {"i64": "int64", "e8m0": "float8_e8m0fnu", "e2m1": "uint8"}
TORCH_NAMES = NUMPY_NAMES | {"e2m1": "float4_e2m1fn_x2"}


def is_torch(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def choose_library(tensors: str | None) -> str:
    has_torch = importlib.util.find_spec("torch") is not None
    if tensors is None:
        return "torch" if has_torch else "numpy"
    if tensors not in ("torch", "numpy"):
        _core.reject_unknown("kind of tensors", tensors, ["torch", "numpy"])
    if tensors == "torch" and not has_torch:
        raise InputError("PyTorch is not installed: install it, or ask for tensors='numpy'")
    return tensors


def spelling(dtype: object) -> str:
    """The name of a dtype from any library, or of a scalar type such as numpy.float16."""
    name = np.dtype(dtype).name if isinstance(dtype, (type, np.dtype)) else str(dtype)
    return name.removeprefix("torch.")


def to_numpy(array: Array) -> NDArray[Any]:
    """A view if the array is in host memory, else a copy."""
    if is_torch(array):
        import torch

        if array.layout != torch.strided or array.is_meta or array.is_nested:
            layout = "nested" if array.is_nested else array.layout
            raise InputError(f"it is no dense tensor with data, but {layout} on {array.device}")
        host = array.detach().resolve_neg().cpu()
        integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(host.element_size())
        name = spelling(host.dtype)
        if name != "uint8":
            name = NUMPY_NAMES[_core.dtype_name(name)]
        return np.asarray(host.view(integer).numpy().view(name))
    if isinstance(array, (list, tuple)) and any(hasattr(item, "shape") for item in array):
        parts = [to_numpy(item) for item in array]  # as a collective's tensors are held: one for each rank
        if len({(part.shape, part.dtype) for part in parts}) > 1:
            raise InputError("it is a sequence of tensors that differ in shape or dtype")
        return np.stack(parts)
    # CuPy copies only when told to, and on ROCm it has no __cuda_array_interface__.
    if hasattr(array, "get") and any(
        hasattr(array, name) for name in ("__cuda_array_interface__", "__dlpack__")
    ):
        return np.asarray(array.get())
    if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
        return from_dlpack(array)
    return np.asarray(array, np.float32 if type(array) is float else None)


def from_numpy(array: NDArray[Any], library: str, device: object = "cpu", dtype: str = "") -> Array:
    """`dtype` tells pairs of e2m1 from other bytes."""
    if library == "numpy":
        return array
    import torch

    bits = array.view(f"i{array.itemsize}")
    name = TORCH_NAMES.get(dtype, array.dtype.name)
    return torch.from_numpy(bits).to(device).view(getattr(torch, name))  # type: ignore[call-overload, unused-ignore]


def from_dense(dense: tuple[str, Sequence[int], NDArray[Any]]) -> NDArray[Any]:
    dtype, shape, data = dense
    return data.view(NUMPY_NAMES[dtype]).reshape(shape)


def address_of(array: Array) -> int | None:
    """Where the first element is; None if there is none, or the library's arrays cannot be overwritten."""
    if is_torch(array):
        return int(array.data_ptr()) if array.numel() else None
    if isinstance(array, np.ndarray):
        return array.ctypes.data if array.size else None
    pointer = getattr(getattr(array, "data", None), "ptr", None)
    return pointer if pointer and array.size else None


def converted(array: Array, dtype: str) -> Array:
    """A view where the two types are as wide."""
    wanted = getattr(sys.modules["torch"], dtype) if is_torch(array) else np.dtype(dtype)
    if wanted.itemsize == array.dtype.itemsize:
        return array.view(wanted)
    return array.to(wanted) if is_torch(array) else array.astype(wanted)


def in_pairs(codes: NDArray[Any]) -> NDArray[np.uint8]:
    """ml_dtypes' float4 has one element in each byte."""
    if codes.shape[-1] % 2:
        raise InputError("it is e2m1, which is stored two to a byte, so its last extent must be even")
    bits = codes.view(np.uint8)
    return np.asarray(bits[..., 0::2] & 0x0F | bits[..., 1::2] << 4)


def in_bytes(words: NDArray[Any]) -> NDArray[np.uint8]:
    """DeepGEMM packs four e8m0 into an int32, the first lowest."""
    return (
        words.astype("<i4", order="C")[..., None]
        .view(np.uint8)
        .reshape(*words.shape[:-1], 4 * words.shape[-1])
    )


def _bits(array: Array, allowed: Sequence[str]) -> tuple[str, NDArray[Any]]:
    host = np.atleast_1d(to_numpy(array))
    if host.dtype.name == "float4_e2m1fn":
        return "e2m1", in_pairs(host)
    if host.dtype == np.uint8:  # how most libraries hold both of these
        if is_torch(array) and spelling(array.dtype) != "uint8" or "e2m1" in allowed:
            return "e2m1", host
        if "e8m0" in allowed:
            return "e8m0", host
        if list(allowed) == ["e4m3fn"]:  # NVFP4's scales
            return "e4m3fn", host
    if host.dtype == np.int32 and "e8m0" in allowed:
        return "e8m0", in_bytes(host)
    if host.dtype == np.int64 and "i64" not in allowed:  # what both libraries make of a list of indices
        narrow = host.astype(np.int32)
        if not np.array_equal(narrow, host):
            raise InputError("it has values that do not fit in i32")
        host = narrow
    if not host.dtype.isnative or any(stride % host.itemsize for stride in host.strides):
        host = host.astype(host.dtype.newbyteorder("="), order="C")
    return _core.dtype_name(host.dtype.name), host.view(f"u{host.itemsize}")


def _dtypes_of(op: _core.Op | None, name: str, parameters: Mapping[str, object]) -> list[str]:
    """A GEMM's scales for blocks of 16 are NVFP4's, so their bytes are e4m3fn and not e8m0."""
    allowed = op.dtypes_of(name) if op else []
    is_nvfp4 = name.endswith("_scale") and str(parameters.get(name.replace("scale", "block_k"))) == "16"
    return ["e4m3fn"] if is_nvfp4 and "e4m3fn" in allowed else allowed


def bits_of(
    arrays: Mapping[str, Array],
    kind: str,
    op: _core.Op | None = None,
    parameters: Mapping[str, object] | None = None,
) -> dict[str, tuple[str, NDArray[Any]]]:
    """What the judge takes. None stands for an optional tensor that is absent."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"{kind}s must be a dict from names to tensors, not {type(arrays).__name__}")
    converted = {}
    for name, array in arrays.items():
        try:
            if array is not None:
                converted[name] = _bits(array, _dtypes_of(op, str(name), parameters or {}))
        except InputError as error:
            raise InputError(f"{kind} {name}: {error}") from None
    return converted
