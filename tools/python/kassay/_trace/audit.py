"""Finds the ops of the reference that round inside. Those roundings are open to a kernel too, and no others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map

from kassay._options import make_judging
from kassay._trace.descent import Descent
from kassay._trace.memory import MemoryLimit
from kassay._trace.program import Call, Inside, Plan, Program, State
from kassay._trace.recorder import Audit, Recorder, tensors_in
from kassay._trace.shortcut import shown_right
from kassay._trace.trials import Trial, Trials
from kassay._trace.values import HALVES

_MAY_USE_TF32 = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


class Auditor:
    def __init__(self, limit: MemoryLimit, tick: Callable[[float], None]) -> None:
        self._limit, self._tick, self._judging = limit, tick, make_judging(None, ())
        self._judging.resolution = False

    def __call__(
        self, _: Call, op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any, result: int
    ) -> tuple[Inside, frozenset[int]]:
        """The least that explains one result of the op, from the very inputs that it had."""
        narrow = next((x.dtype for x in tensors_in((out, arguments)) if x.dtype in HALVES), None)

        def trials_with(inside: Inside) -> Trials:
            recorder = Recorder(self._limit)
            recorder.tracing.call.narrow, recorder.tracing.call.inside = narrow, inside
            recorder.tracing.program.half = narrow
            program = recorder.run_one(
                op,
                arguments,
                named,
                tree_map(lambda x: x.clone() if isinstance(x, Tensor) else x, out),
                result,
            )
            return Trials(
                program, [output.own for output in program.outputs], self._judging, self._limit, self._tick
            )

        if narrow is None and op.overloadpacket.__name__ not in _MAY_USE_TF32:
            return Inside.NOTHING, frozenset()
        trials = trials_with(Inside.NOTHING)
        if shown_right(trials.evaluator, trials.round_once(), trials.outputs) or _explanation(trials):
            return Inside.NOTHING, frozenset()
        trials = trials_with(Inside.KNOWN_STEPS)
        found = _explanation(trials)
        if narrow is None or (found is None and trials.run(trials.hull()).failed):
            return Inside.PARTIAL_SUMS, frozenset()
        plan = found.plan if found else trials.hull()
        for point in reversed(trials.points):
            fewer = Plan({**plan.states, point: State.SKIPPED})
            plan = plan if trials.run(fewer).failed else fewer
        needed = (point.inner_use for point in trials.points if plan.state(point) is not State.SKIPPED)
        return Inside.KNOWN_STEPS if found else Inside.SOME_ELEMENTS, frozenset(
            use for use in needed if use is not None
        )


def audit_as_in(program: Program) -> Audit:
    """For another run of the same reference: each op rounds as it was seen to."""
    seen = {
        node.call.site: (node.call.inside, node.call.rounded or frozenset())
        for node in program.nodes
        if node.call.inside
    }
    return lambda call, *_: seen.get(call.site, (Inside.NOTHING, frozenset()))


def _explanation(trials: Trials) -> Trial | None:
    if not trials.run(trials.round_once()).failed:
        return trials.run(trials.round_once())
    return None if trials.run(trials.hull()).has_wrong_elements else Descent(trials).find(trials.hull())
