"""The file of --ops. The command forks its workers, and so leaves the user's code to other processes."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys

from kassay import _core
from kassay._core import InputError
from kassay._kernel import Unsupported
from kassay._loading import import_module_or_file
from kassay._own import registry
from kassay._own.declaration import Op
from kassay._own.description import describe


@functools.cache
def _ops_in(label: str) -> dict[str, Op]:
    ops: dict[str, Op] = {}
    for value in vars(import_module_or_file(label, "--ops takes FILE.py or MODULE")).values():
        if isinstance(value, Op) and ops.setdefault(value.name, value) is not value:
            raise InputError(f"{label} has two ops named {value.name}")
    if not ops:
        raise InputError(f"{label} has nothing declared with @kassay.op")
    return ops


def _op_in(label: str, name: str) -> Op:
    return _ops_in(label)[name]


def declare_ops(label: str, timeout: float) -> None:
    sys.stdout = sys.stderr  # The command's own output may be JSON.
    command = [sys.executable, "-c", f"import {__name__} as ops_file; ops_file.print_descriptions()", label]
    try:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise InputError(f"{label} had not loaded after {timeout:g} s; --timeout changes the limit") from None
    if child.returncode != 0 or not child.stdout:
        raise InputError(f"the process that loaded {label} ended with status {child.returncode}")
    answer = json.loads(child.stdout)
    if isinstance(answer, str):
        raise InputError(answer)
    for description in answer:
        name = description["name"]
        if name in _core.built_in_names() and _core.select_ops([name]) != [name]:
            raise InputError(f"{name} stands for several ops: give yours another with name=")
        registry.add(description, functools.partial(_op_in, label, name), from_file=True)


def print_descriptions() -> None:
    """Or the reason why there are none. What the user's code prints goes to standard error."""
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            json.dump([describe(op) for op in _ops_in(sys.argv[1]).values()], answer)
        except (InputError, Unsupported) as error:
            json.dump(str(error), answer)
