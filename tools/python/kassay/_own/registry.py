"""The declared ops that the core has been told of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kassay import _core
from kassay._own.declaration import STORED_AS, Op, waiting
from kassay._own.description import Description, describe


@dataclass
class Entry:
    description: Description
    load: Callable[[], Op]
    from_file: bool
    device: str = "cpu"  # where the reference runs


_entries: dict[str, Entry] = {}


def add(description: Description, load: Callable[[], Op], from_file: bool) -> None:
    _core.declare_op(dict(description), from_file)
    _entries[description["name"]] = Entry(description, load, from_file)


def entry_of(name: str) -> Entry:
    return _entries[name]


def name_for(op: Op | str) -> str:
    """For an op, or a name that may be that of one: what the core knows it by, from now on."""
    if isinstance(op, str):
        meant = op if op in waiting and op not in _core.built_in_names() else op.removeprefix("own_")
        if meant in waiting and _name_in_python(waiting[meant]) == op:
            name_for(waiting[meant])
        return op
    if op.name in _entries and _entries[op.name].from_file:
        return op.name
    name = _name_in_python(op)
    if name not in _entries or _entries[name].load() is not op:
        description = describe(op)
        description["name"] = name
        add(description, lambda: op, from_file=False)
    if waiting.get(op.name) is op:
        del waiting[op.name]
    return name


def _name_in_python(op: Op) -> str:
    """The name of a built-in op keeps its meaning for the rest of the program."""
    return f"own_{op.name}" if op.name in _core.built_in_names() else op.name


def run_on(name: str, device: str) -> None:
    """PyTorch's ops round otherwise on a GPU, and a kernel there may do as they do."""
    if name in _entries:
        _entries[name].device = device


def unstored_dtypes(name: str) -> dict[str, str]:
    """The tensors that the core holds in another type than the reference, with the reference's."""
    if name not in _entries:
        return {}
    described = _entries[name].description
    return {
        x["name"]: x["declared"]
        for x in described["inputs"] + described["outputs"]
        if x["declared"] in STORED_AS
    }
