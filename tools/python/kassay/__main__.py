"""The `verify` command: the same program as the native one, with --kernel."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import io
import signal
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from kassay import _core
from kassay._core import InputError
from kassay._kernel import Kernel
from kassay._target import Target


def _import(name: str) -> ModuleType:
    """A module from the current folder or the environment, or a .py file."""
    folder, file = Path.cwd(), None
    if name.endswith(".py"):
        file = Path(name).absolute()
        if not file.is_file():
            raise InputError(f"there is no file {name}")
        folder, name = file.parent, file.stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"there is no module {name} in {folder} or in this Python environment") from None
        raise InputError(f"importing {name} failed:\n{traceback.format_exc().rstrip()}") from None
    if file is not None and Path(module.__file__ or "") != file:
        raise InputError(f"{file.name} has the name of the module {name}, which is already loaded: rename it")
    return module


def _kernels_in(found: object, label: str) -> list[Kernel]:
    if isinstance(found, ModuleType):
        kernels = [value for value in vars(found).values() if isinstance(value, Kernel)]
        if not kernels:
            raise InputError(f"{label} has nothing declared with @kassay.kernel: give {label}:FUNCTION")
        return kernels
    if isinstance(found, Mapping):
        return [replace(kernel, op=op) for op, value in found.items() for kernel in _kernels_in(value, label)]
    if isinstance(found, (list, tuple)):
        return [kernel for value in found for kernel in _kernels_in(value, label)]
    if not callable(found):
        raise InputError(f"{label} is a {type(found).__name__}, not a function")
    return [found if isinstance(found, Kernel) else Kernel(found)]


def _attribute(owner: object, name: str) -> object:
    if not hasattr(owner, name):
        _core.reject_unknown("function", name, [known for known in dir(owner) if not known.startswith("_")])
    return getattr(owner, name)


def _open_kernel(label: str, device: str, selection: _core.Selection, judging: _core.Judging) -> Target:
    """Runs in the worker, which is the only process to import the user's code and PyTorch."""
    faulthandler.enable()
    # Standard output may be carrying JSON, and a worker ends with no chance to flush.
    sys.stdout = sys.stderr
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(write_through=True)
    module, _, path = label.partition(":")
    if not module:
        raise InputError(f"--kernel takes MODULE:FUNCTION, not {label!r}")
    found = functools.reduce(_attribute, path.split(".") if path else [], _import(module))  # type: ignore[arg-type]
    return Target(label, _kernels_in(found, label), device, selection, judging)


def main() -> int:
    # The program runs in C++, where Python's own handlers would never get their turn.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_program(sys.argv[1:], _open_kernel)


if __name__ == "__main__":
    sys.exit(main())
