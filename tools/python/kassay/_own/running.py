"""Calls a declared reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kassay._arrays import LONG_NAMES
from kassay._core import InputError
from kassay._errors import headline_of
from kassay._kernel import Unsupported
from kassay._own.declaration import Op
from kassay._trace.memory import MemoryLimit
from kassay._trace.program import Program
from kassay._trace.subject import Subject


def torch_dtype(declared: str, t: str) -> torch.dtype:
    name = t if declared == "T" else declared
    dtype: torch.dtype = getattr(torch, LONG_NAMES.get(name, name))
    return dtype


def subject_of(op: Op, inputs: Mapping[str, Tensor], parameters: Mapping[str, Any]) -> Subject:
    return Subject(op.function, inputs, parameters, MemoryLimit(None))


def recorded(subject: Subject) -> Program:
    """Raises Unsupported, or InputError if the reference does not take these inputs."""
    try:
        return subject.record()
    except (InputError, Unsupported):
        raise
    except Exception as error:
        headline = headline_of(error).rstrip(":")
        raise InputError(f"the reference does not take these inputs ({headline})") from error
