"""Looks for a set of roundings that explains a kernel's outputs. Any that does accepts them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kassay._trace.acceptance import AS_WRITTEN, Acceptance
from kassay._trace.audit import Auditor
from kassay._trace.columns import column_by_column
from kassay._trace.descent import Descent
from kassay._trace.outputs import have_same_bits
from kassay._trace.program import Plan
from kassay._trace.subject import Subject
from kassay._trace.trials import Trial, Trials


@dataclass
class Outcome:
    trials: Trials
    trial: Trial | None  # one that did not fail; or the closest; or None for the reference's own bits
    doubt: str = ""  # why a failure proves nothing


def _best_of(trials: Trials, plans: Sequence[Plan]) -> Trial | None:
    """The first that passes; or else the first that does not fail."""
    weak = None
    for plan in plans:
        trial = trials.run(plan)
        if trial.passed:
            return trial
        weak = weak or (None if trial.failed else trial)
    return weak


def with_inner_roundings(subject: Subject, trials: Trials) -> Trials:
    program = subject.record(Auditor(subject.limit, trials.tick))
    return trials.of(program) if program.rounds_inside() else trials


def _doubt_of_rules(trials: Trials) -> str:
    """Rules that reject the reference's own output are in no position to reject a kernel's."""
    own = trials.of(trials.program, [output.own for output in trials.program.outputs])
    if not any(
        node.reads_outputs and (node.breaks_ties or node in trials.program.returned)
        for node in trials.program.nodes
    ):
        own.evaluator = trials.evaluator
    if not own.run(own.hull()).failed or _best_of(own, own.usual_plans()):
        return ""
    return (
        "the reference's own output is less accurate than its ops should be: "
        + own.run(own.hull()).verdict.findings[0][1]
    )


def _pinned(subject: Subject, plain: Trials, accepted: Acceptance) -> Outcome:
    trials = with_inner_roundings(subject, plain) if accepted.only == AS_WRITTEN else plain
    plan_for = trials.as_written if accepted.only == AS_WRITTEN else trials.round_once
    found = _best_of(trials, [plan_for(mode) for mode in accepted.modes])
    return Outcome(trials, found) if found else Outcome(trials, trials.closest(), trials.closest().doubt)


def search(subject: Subject, plain: Trials, accepted: Acceptance) -> Outcome:
    if accepted.only:
        return _pinned(subject, plain, accepted)
    modes = accepted.modes
    habit = [] if modes[0] else plain.habitual(subject.habit)
    found = _best_of(plain, [*habit, plain.round_once(modes[0]), plain.as_written(modes[0])])
    if found and found.passed:
        return Outcome(plain, found)
    trials = with_inner_roundings(subject, plain)
    hulls = [trials.run(trials.hull(mode)) for mode in modes]
    open_modes = [hull.plan.mode for hull in hulls if not hull.has_wrong_elements or hull.doubt]
    usual = [plan for mode in open_modes for plan in trials.usual_plans(mode)]
    other = _best_of(trials, usual)
    if other and other.passed:
        return Outcome(trials, other)
    if have_same_bits(plain.outputs, [output.own for output in plain.program.outputs]):
        return Outcome(trials, None)
    if found or other:
        return Outcome(plain, found) if found else Outcome(trials, other)
    descent = Descent(trials)
    for mode in open_modes:
        if found := descent.find(trials.hull(mode)):
            return Outcome(trials, found)
    for plan in (trials.round_once(modes[0]), trials.as_written(modes[0])):
        trials.run(plan)
    if (
        hulls[0].passed
        and trials.closest().has_wrong_elements
        and (found := column_by_column(trials, hulls[0]))
    ):
        return Outcome(trials, found)
    doubt = hulls[0].doubt or _doubt_of_rules(trials)
    if not doubt and not descent.complete and not all(hull.failed for hull in hulls):
        doubt = f"none of the {trials.count} sets of roundings that were tried explains the outputs, but {len(trials.points)} points leave more"
    return Outcome(trials, trials.closest(), doubt)
