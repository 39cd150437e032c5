"""Python kernels on a device: what the core verifies."""

from __future__ import annotations

from collections.abc import Iterable

from kassay import _core
from kassay._arrays import choose_library
from kassay._caller import Caller
from kassay._core import InputError
from kassay._devices import open_device
from kassay._kernel import Kernel
from kassay._options import ops_named
from kassay._own import registry


def name_of(kernel: Kernel) -> str:
    return str(getattr(kernel.function, "__name__", type(kernel.function).__name__))


def _ops_of(kernel: Kernel, selection: _core.Selection) -> list[str]:
    if declared := ops_named(kernel.op):
        return _core.select_ops(declared)
    if not selection.is_everything:
        return selection.ops()
    if name_of(kernel) in selection.ops():
        return [name_of(kernel)]
    if len(own := [op for op in selection.ops() if op not in _core.built_in_names()]) == 1:
        return own
    raise InputError(f"which op is {name_of(kernel)}? Name it, with --op or @kassay.kernel(OP)")


class Target:
    def __init__(
        self,
        name: str,
        kernels: Iterable[Kernel],
        device: str,
        selection: _core.Selection,
        local_rank: int | None = None,
    ) -> None:
        by_op: dict[str, Kernel] = {}
        for kernel in kernels:
            for op in _ops_of(kernel, selection):
                if by_op.setdefault(op, kernel) is not kernel:
                    raise InputError(
                        f"{name} has two kernels for {op}: {name_of(by_op[op])}, {name_of(kernel)}"
                    )
        chosen = {op: by_op[op] for op in selection.ops() if op in by_op}
        if not chosen:
            is_listed = by_op.keys() <= set(_core.select_ops(["all"]))
            raise InputError(
                f"{name} is declared for {', '.join(by_op)}, which the selection leaves out"
                + ("" if is_listed else ". The command needs --ops for an op of your own")
            )
        self.name = name
        needs_host = any(choose_library(k.tensors) == "numpy" for k in chosen.values())
        self.device = open_device(device, needs_host, local_rank)
        for op in chosen:
            registry.run_on(op, self.device.name.replace("hip", "cuda"))
        self.callers = {op: Caller(kernel, op, self.device, selection) for op, kernel in chosen.items()}
