"""Holds a kernel's outputs against a program, under one plan at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kassay import _core
from kassay._arrays import bits_of
from kassay._trace.acceptance import AS_WRITTEN, ROUND_ONCE, ROUND_SOME
from kassay._trace.evaluation import Evaluator
from kassay._trace.memory import MemoryLimit
from kassay._trace.outputs import for_the_judge
from kassay._trace.program import Kind, Node, Plan, Program, State


@dataclass
class Trial:
    plan: Plan
    verdict: _core.ArrayVerdict
    distance: float  # of the outputs from the centres; it only orders the search, and is 0 for a pass
    doubt: str

    @property
    def passed(self) -> bool:
        return self.verdict.status == "pass"

    @property
    def failed(self) -> bool:
        return self.verdict.status == "fail"

    @property
    def has_wrong_elements(self) -> bool:
        return any(test not in ("noise", "bias") for test, _ in self.verdict.findings)


def taking(points: Iterable[Node], mode: str = "") -> Plan:
    return Plan(dict.fromkeys(points, State.TAKEN), mode)


def origin_of(point: Node) -> Node:
    """The node whose result a point rounds."""
    node = point.inputs[-1]
    while node.kind in (Kind.MOVE, Kind.WRITE) and node.inputs:
        node = max(node.inputs, key=lambda source: (source.sources != 0, source.index))
    return node


class Trials:
    def __init__(
        self,
        program: Program,
        outputs: Sequence[Tensor],
        judging: _core.Judging,
        limit: MemoryLimit,
        tick: Callable[[float], None],
    ) -> None:
        self.program, self.outputs, self.points = program, outputs, program.points()
        self.judging, self._limit, self.tick = judging, limit, tick
        self.evaluator = Evaluator(program, outputs, limit, tick)
        self._bits = bits_of(
            {each.name: for_the_judge(x) for each, x in zip(program.outputs, outputs)}, "output"
        )
        self._done: dict[object, Trial] = {}

    def of(self, program: Program, outputs: Sequence[Tensor] | None = None) -> Trials:
        return Trials(
            program, self.outputs if outputs is None else outputs, self.judging, self._limit, self.tick
        )

    @property
    def count(self) -> int:
        return len(self._done)

    def round_once(self, mode: str = "") -> Plan:
        return taking([], mode)

    def as_written(self, mode: str = "") -> Plan:
        return self.program.as_written(mode)

    def hull(self, mode: str = "") -> Plan:
        return self.program.hull(mode)

    def habitual(self, habit: Collection[object]) -> list[Plan]:
        """The set of Subject.habit, if there is one."""
        return [taking(x for x in self.points if x.site in habit)] if habit else []

    def usual_plans(self, mode: str = "") -> list[Plan]:
        """Those two; and a compiler's, which calls a library for each product and fuses the rest."""
        beside_products = [
            x
            for x in self.points
            if x.operand or origin_of(x).kind is Kind.PRODUCT or origin_of(x).call.name in _LIBRARY_CALLS
        ]
        with_bias_fused = [point for point in beside_products if not point.unfused]
        with_bias_apart = [x for x in beside_products if x.operand or x.unfused or not self._follows_bias(x)]
        plans = (
            with_bias_fused,
            with_bias_apart,
            [point for point in self.points if point.operand],
            self.points,
        )
        return [self.round_once(mode), self.as_written(mode), *(taking(points, mode) for points in plans)]

    @staticmethod
    def _follows_bias(point: Node) -> bool:
        return any(source.unfused for source in origin_of(point).inputs)

    def name_of(self, plan: Plan | None) -> str:
        """None stands for several."""
        taken = plan and {point for point in self.points if plan.state(point) is State.TAKEN}
        name = (
            ROUND_ONCE
            if taken == set()
            else AS_WRITTEN
            if taken == set(self.as_written().states)
            else ROUND_SOME
        )
        return name + ("+inner-roundings" if self.program.rounds_inside() else "")

    def judge(
        self, expected: Sequence[Tensor], name: str, mode: str, describe: bool = False
    ) -> _core.ArrayVerdict:
        arrays = [
            (output.name, (x if x.dim() > 1 else x[:, None]).numpy())
            for output, x in zip(self.program.outputs, expected)
        ]
        return _core.judge_arrays(arrays, self._bits, name, mode, self.judging, describe)

    def run(self, plan: Plan) -> Trial:
        key = (
            tuple(plan.state(point) for point in self.points),
            plan.mode,
            tuple((n, e[0]) for n, e in plan.edits.items()),
        )
        if key not in self._done:
            expected, doubt = self.evaluator.expect(plan)
            verdict = self.judge(expected, self.name_of(plan), plan.mode)
            is_answer = verdict.status == "pass" and State.EITHER not in plan.states.values()
            distance = 0.0 if is_answer else self.distance_from(expected)
            self._done[key] = Trial(plan, verdict, distance, doubt)
        return self._done[key]

    def distance(self, plan: Plan) -> float:
        return self.distance_from(self.evaluator.expect(plan).values)

    def rough_distance(self, plan: Plan) -> float:
        """Without the bounds, and so at a small part of the cost."""
        return self.distance(replace(plan, only_centres=True))

    def distance_from(self, expected: Sequence[Tensor]) -> float:
        return sum(_distance(value, got) for value, got in zip(expected, self.outputs))

    def closest(self) -> Trial:
        """Of the sets of roundings that were tried and failed."""
        sets = [
            x
            for x in self._done.values()
            if x.failed and not x.plan.edits and State.EITHER not in x.plan.states.values()
        ]
        return min(sets, key=lambda trial: (bool(trial.plan.mode), trial.distance))


_LIBRARY_CALLS = ("aten.addmm", "aten.baddbmm", "aten.convolution")


def _distance(expected: Tensor, got: Tensor) -> float:
    centres = expected[0].nan_to_num(0, 0, 0)
    gaps = torch.sub(centres, got.double()).abs_().nan_to_num_(0, 0, 0)
    return float(gaps.sum() / centres.abs_().sum().clamp(min=torch.finfo(torch.float32).tiny))
