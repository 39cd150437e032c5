"""From a program and a kernel's outputs to a verdict."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from kassay import _core
from kassay._trace import values
from kassay._trace.acceptance import AS_WRITTEN, ROUND_ONCE, ROUND_SOME, Acceptance
from kassay._trace.explanation import Inquiry, roundings_taken
from kassay._trace.outputs import differing_beyond_f64, have_same_bits
from kassay._trace.program import Plan, Program, State
from kassay._trace.progress import Progress
from kassay._trace.search import Outcome, search, with_inner_roundings
from kassay._trace.shortcut import shown_right
from kassay._trace.subject import Subject
from kassay._trace.trials import Trial, Trials

SAME_BITS = "same-bits"


def _coarsen(verdict: _core.ArrayVerdict, subject: Subject, outcome: Outcome) -> None:
    """An error is caught only if every set of roundings catches it."""
    trials, mode = outcome.trials, outcome.trial.plan.mode if outcome.trial else ""
    widest = trials if trials.program.rounds_inside() else with_inner_roundings(subject, trials)
    for plan in (widest.round_once(mode), widest.as_written(mode)):
        if widest.run(plan).passed:
            verdict.coarsen(widest.run(plan).verdict)


def _every_convention(outcome: Outcome) -> list[str]:
    """A run looks for those that all of its cases have in common."""
    trials, mode = outcome.trials, outcome.trial.plan.mode if outcome.trial else ""
    plans = {ROUND_ONCE: trials.round_once(mode), AS_WRITTEN: trials.as_written(mode)}
    names = [name for name, plan in plans.items() if trials.run(plan).passed]
    return [f"{name}+{mode}".rstrip("+") for name in [*names, ROUND_SOME]]


def _failure(subject: Subject, outcome: Outcome, trial: Trial) -> tuple[_core.ArrayVerdict, list[str]]:
    trials, judging = outcome.trials, outcome.trials.judging
    verdict = trial.verdict
    if judging.diagnose and not judging.suspects:
        expected = trials.evaluator.expect(trial.plan).values
        verdict = trials.judge(expected, trials.name_of(trial.plan), trial.plan.mode, describe=True)
        for cause in Inquiry(subject, trials, trial).causes():
            verdict.name_cause(*cause)
    notes = verdict.description.splitlines() if verdict.diagnosis != verdict.description else []
    if outcome.doubt:
        findings = [f"Under {trials.name_of(trial.plan)}: {message}" for _, message in verdict.findings]
        notes = findings + verdict.diagnosis.splitlines() + notes
        verdict.doubt(outcome.doubt)
    return verdict, notes


def _plainly_met(trials: Trials, accepted: Acceptance) -> str | None:
    """A convention that the outputs are seen to meet with no full trial."""
    program, outputs, evaluator = trials.program, trials.outputs, trials.evaluator
    if not accepted.only and have_same_bits(outputs, [output.own for output in program.outputs]):
        return SAME_BITS
    # To hold a kernel to all roundings, those inside ops must be known.
    if accepted.only == AS_WRITTEN or "" not in accepted.modes:
        return None
    if shown_right(evaluator, Plan({}), outputs):
        return ROUND_ONCE
    may_round = not accepted.only and program.points()
    return AS_WRITTEN if may_round and shown_right(evaluator, program.as_written(), outputs) else None


def judge(
    subject: Subject,
    program: Program,
    outputs: Sequence[Tensor],
    judging: _core.Judging,
    accepted: Acceptance,
    in_suite: bool = False,
) -> tuple[_core.ArrayVerdict, list[str]]:
    """The verdict, and more lines for its text."""
    with Progress(subject.name) as progress:
        plain = Trials(program, outputs, judging, subject.limit, progress.tick)
        if judging.has_tolerance:
            return plain.run(plain.round_once()).verdict, []
        wants_figures = in_suite or judging.resolution or judging.all_conventions
        too_large = differing_beyond_f64(program, outputs)
        if not wants_figures and not too_large and (met := _plainly_met(plain, accepted)):
            return _core.plain_pass(met, [(each.name, each.own.numel()) for each in program.outputs]), []
        outcome = search(subject, plain, accepted)
        trials, trial = outcome.trials, outcome.trial
        notes: list[str] = []
        if trial is None:
            verdict = trials.judge([values.exact(output.own) for output in program.outputs], SAME_BITS, "")
        elif trial.failed:
            verdict, notes = _failure(subject, outcome, trial)
        else:
            verdict = trial.verdict
        if too_large and verdict.status == "pass":
            verdict.doubt(
                f"{too_large} differs from the reference's own in integers that are too large for a bound"
            )
        if trial and judging.suspects:
            for cause, fits in Inquiry(subject, trials, trial).hear(judging.suspects):
                if fits and trial.failed:
                    verdict.name_cause(*cause)
                else:
                    verdict.note_suspect(cause.key, fits, cause.instead_of)
        if verdict.status != "pass" or judging.suspects:
            return verdict, notes
        if trial and trials is plain:
            subject.habit.clear()
            subject.habit.update(x.site for x in trials.points if trial.plan.state(x) is State.TAKEN)
        if judging.resolution and not accepted.only:
            _coarsen(verdict, subject, outcome)
        if judging.all_conventions and in_suite and not accepted.only:
            verdict.conventions = _every_convention(outcome)
        elif judging.all_conventions and trial and not in_suite:
            notes = roundings_taken(trials, trial.plan)
        return verdict, notes
