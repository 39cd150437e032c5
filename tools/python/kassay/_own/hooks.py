"""What the core asks of the reference of a declared op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from kassay import _core
from kassay._arrays import from_dense, from_numpy
from kassay._core import InputError
from kassay._kernel import Unsupported
from kassay._own import registry
from kassay._own.running import recorded, subject_of, torch_dtype
from kassay._trace.acceptance import Acceptance
from kassay._trace.expectation import Expecting
from kassay._trace.judgement import judge
from kassay._trace.memory import MemoryLimit
from kassay._trace.program import Program
from kassay._trace.subject import Subject

Dense = Mapping[str, tuple[str, Sequence[int], NDArray[Any]]]


class Problem:
    """Two are equal if their outputs have the same shapes."""

    def __init__(
        self,
        name: str,
        types: Mapping[str, tuple[str, Sequence[int]]],
        read_inputs: Callable[[], Dense],
        parameters: Mapping[str, str],
    ) -> None:
        self._entry, self._read_inputs = registry.entry_of(name), read_inputs
        self._op = self._entry.load()
        self._parameters = {
            knob.name: type(self._op.parameters[knob.name])(knob.parse(parameters[knob.name]))
            for knob in _core.find_op(name).parameters
        }
        self._key = (self._op, repr(types), repr(parameters))
        self._elements = sum(math.prod(shape) for _, shape in types.values())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self._key == other._key

    def _subject(self) -> Subject:
        MemoryLimit(None).require(self._elements, "its inputs")
        dense, inputs = self._read_inputs(), {}
        for x in self._op.inputs:
            tensor = from_numpy(from_dense(dense[x.name]), "torch", self._entry.device)
            inputs[x.name] = (tensor if x.extents else tensor[0]).to(torch_dtype(x.dtype, dense[x.name][0]))
        return subject_of(self._op, inputs, self._parameters)

    @staticmethod
    def _program(subject: Subject) -> Program:
        try:
            program = recorded(subject)
        except Unsupported as error:
            raise InputError(str(error)) from None
        subject.limit.peak_of(program)
        return program

    def output_shapes(self) -> dict[str, list[int]]:
        return _output_shapes(self)

    def expect(self, convention: str, mode: str) -> list[tuple[str, NDArray[Any]]]:
        subject = self._subject()
        expecting = Expecting(subject)
        expected = expecting.under(convention, mode)
        return [
            (output.name, (x if x.dim() > 1 else x[:, None]).numpy())
            for output, x in zip(expecting.program.outputs, expected)
        ]

    def judge(
        self, outputs: Dense, judging: _core.Judging, conventions: Sequence[str], allow: Sequence[str]
    ) -> _core.ArrayVerdict:
        subject = self._subject()
        program = self._program(subject)
        given = [
            _like(output.own, from_numpy(from_dense(outputs[output.name]), "torch"), output.name)
            for output in program.outputs
        ]
        return judge(subject, program, given, judging, Acceptance.of(conventions, allow), in_suite=True)[0]


@functools.lru_cache(maxsize=8)
def _output_shapes(problem: Problem) -> dict[str, list[int]]:
    return {x.name: list(x.own.shape) or [1] for x in problem._program(problem._subject()).outputs}


def _like(own: Tensor, stored: Tensor, name: str) -> Tensor:
    if stored.numel() != own.numel() or (own.dtype.is_floating_point and stored.dtype != own.dtype):
        raise InputError(
            f"the reference gives {name} as {own.dtype} {list(own.shape)} here, "
            f"but the case has {stored.dtype} {list(stored.shape)}"
        )
    return stored.reshape(own.shape).to(own.dtype)
