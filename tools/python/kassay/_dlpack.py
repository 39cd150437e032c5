"""Arrays that offer only DLPack. NumPy takes neither bf16 nor fp8 that way, so it is shown their bits."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kassay._core import InputError

# From dlpack.h: DLDeviceType, DLDataTypeCode, and where each kind of capsule has its tensor's type code.
HOST = 1
UNSIGNED = 1
NAMES = {4: "bfloat16", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz", 14: "float8_e8m0fnu"}
CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    def __init__(self, array: Any) -> None:
        self._array = array
        self.dtype: str | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST, 0

    def __dlpack__(self, **options: Any) -> object:
        if hasattr(self._array, "__dlpack_device__") and self._array.__dlpack_device__()[0] != HOST:
            options["dl_device"] = (HOST, 0)
        capsule = self._array.__dlpack__(**options)
        name = _name_of(capsule)
        code = ctypes.c_uint8.from_address(_address_of(capsule, name) + CODE_OFFSETS[name])
        if code.value in NAMES:
            self.dtype, code.value = NAMES[code.value], UNSIGNED
        return capsule


def from_dlpack(array: Any) -> NDArray[Any]:
    """A view if the array is in host memory, else a copy."""
    bits = _AsBits(array)
    try:
        host = np.from_dlpack(bits)  # type: ignore[arg-type, unused-ignore]
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(
            f"DLPack cannot bring this {type(array).__name__} to NumPy ({error}): pass a copy in host memory"
        ) from None
    return host.view(bits.dtype) if bits.dtype else host
