"""Tells whether an LLM inference kernel is right, by exact oracles and derived error bounds."""

from pathlib import Path

import numpy  # noqa: F401 (first, so that its C++ runtime is the one that the process loads)

from kassay import _core
from kassay._cases import Case, cases
from kassay._check import Expectation, assert_correct, check, check_model, reference
from kassay._core import InputError, NoSuchDevice
from kassay._kernel import Kernel, Unsupported, kernel
from kassay._own.declaration import Op, op
from kassay._results import CaseResult, DeviceLost, Finding, Report, Verdict
from kassay._verify import verify

__version__: str = _core.version
__all__ = [
    "Case",
    "CaseResult",
    "DeviceLost",
    "Expectation",
    "Finding",
    "InputError",
    "Kernel",
    "NoSuchDevice",
    "Op",
    "Report",
    "Unsupported",
    "Verdict",
    "assert_correct",
    "cases",
    "check",
    "check_model",
    "get_include",
    "kernel",
    "op",
    "reference",
    "verify",
]


def get_include() -> str:
    """The folder to give a compiler with -I, for `#include <kassay/device/plugin.h>`."""
    return str(Path(__file__).parent / "include")


_core.set_module_directory(str(Path(__file__).parent / "modules"))
