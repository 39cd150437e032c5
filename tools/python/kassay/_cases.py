"""The listed cases, for test frameworks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kassay import _core
from kassay._arrays import Array, choose_library, from_dense, from_numpy
from kassay._options import Names, Ops, make_selection


class Case(str):
    """A case id. Being a string, it is its own id in pytest."""

    tags: tuple[str, ...]

    def __new__(cls, id: str, tags: Iterable[str] = ()) -> Case:
        case = super().__new__(cls, id)
        case.tags = tuple(tags)
        return case

    @property
    def id(self) -> str:
        return str(self)

    @property
    def op(self) -> str:
        return self.partition("/")[0]

    @property
    def parameters(self) -> dict[str, Any]:
        texts = _core.case_parameters(self.id)
        return {p.name: p.parse(texts[p.name]) for p in _core.find_op(self.op).parameters if p.name in texts}

    @property
    def dtypes(self) -> dict[str, str]:
        """Of the case's outputs, as `reference` takes them. The inputs do not tell i8 from fp8."""
        return _core.case_dtypes(self.id)

    def inputs(
        self, *, seed: int = 0, device: object = "cpu", tensors: str | None = None
    ) -> dict[str, Array]:
        """The case's inputs, dense. Elements that no kernel may use are NaN."""
        library = choose_library(tensors)
        generated = _core.case_inputs(self.id, seed)
        return {name: from_numpy(from_dense(dense), library, device, dense[0]) for name, dense in generated.items()}


def cases(op: Ops = "all", *, suite: str = "smoke", dtype: object = None, skip: Names = ()) -> list[Case]:
    """The cases of these ops, families or globs, for pytest.mark.parametrize. `skip` names tags."""
    return [Case(id, tags) for id, tags in make_selection(op, suite, dtype, skip, 0, {}).cases()]
