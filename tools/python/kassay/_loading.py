"""Finds the kernels that --kernel names."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from kassay import _core
from kassay._core import InputError
from kassay._kernel import Kernel


def _import_script(file: Path) -> ModuleType:
    name = file.stem.replace(".", "_")
    if name in sys.modules:
        # One file may hold both the ops and the kernels.
        if Path(getattr(sys.modules[name], "__file__", None) or "").resolve() == file.resolve():
            return sys.modules[name]
        raise InputError(f"{file.name} has the name of the module {name}, which is already loaded: rename it")
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_file(file: Path) -> ModuleType:
    """As a script, which spares it its package's __init__.py; or, if it needs that package, as a part of it."""
    root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
    sys.path.insert(0, str(file.parent))
    sys.path.append(str(root))
    try:
        return _import_script(file)
    except ImportError as error:
        if root == file.parent or "relative import" not in str(error):
            raise
    sys.path[0] = str(root)
    return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))


def _users_traceback(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    ours = (__file__, importlib.__file__, "<frozen importlib")
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
    return "".join(shown.format()).rstrip()


def import_module_or_file(name: str, usage: str) -> ModuleType:
    """A module from the current folder or the environment, or a .py file."""
    is_file = name.endswith(".py")
    if is_file and not Path(name).is_file():
        raise InputError(f"there is no file {name}")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [name]  # The command's flags are not for a script that parses its own.
    try:
        return _import_file(Path(name).absolute()) if is_file else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if not is_file and isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"there is no module {name} in {Path.cwd()} or in this Python environment; {usage}"
            ) from None
        raise InputError(f"importing {name} failed:\n{_users_traceback(error)}") from None


def _kernels_in(found: object, label: str) -> list[Kernel]:
    if isinstance(found, ModuleType):
        kernels = [value for value in vars(found).values() if isinstance(value, Kernel)]
        if not kernels:
            raise InputError(f"{label} has nothing declared with @kassay.kernel: give {label}:FUNCTION")
        return kernels
    if isinstance(found, (Mapping, list, tuple)) and not found:
        raise InputError(f"{label} is empty")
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


def load_kernels(label: str) -> list[Kernel]:
    module, path = label, []
    if ":" in label and not (label.endswith(".py") and Path(label).is_file()):
        module, _, attributes = label.rpartition(":")
        path = attributes.split(".")
    if not module or not all(path):
        raise InputError(f"--kernel takes MODULE:FUNCTION, not {label!r}")
    imported: object = import_module_or_file(module, "--kernel takes MODULE:FUNCTION or FILE.py:FUNCTION")
    return _kernels_in(functools.reduce(_attribute, path, imported), label)
