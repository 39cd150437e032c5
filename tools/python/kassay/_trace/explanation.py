"""Names the cause of a failure in the reference's own terms. A cause is named only if, with it, every test passes."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kassay import _core
from kassay._trace import values
from kassay._trace.audit import audit_as_in
from kassay._trace.outputs import have_same_bits
from kassay._trace.program import Context, Kind, Node, Place, Plan, State, grouped
from kassay._trace.subject import Subject
from kassay._trace.trials import Trial, Trials

Edits = dict[Node, tuple[str, Callable[..., Tensor]]]
# Each kind of cause may take so many trials, or as many as compute so many elements.
_MOST_TRIALS, _FEWEST_TRIALS, _MOST_WORK = 60, 6, 15_000_000
_COST_OF_CENTRES = 1 / 8  # in trials
_MOST_NAMED = 3
# A cause that gives the wrong values brings the centres nearer to them, by this factor at least.
_NEARER = 0.95
# No rounding moves an output by this much, relative to its size.
_FAR = 0.1


def _name(dtype: torch.dtype | None) -> str:
    return values.NAMES.get(dtype, "")


def _as_number(nodes: Sequence[Node], x: float) -> Edits:
    return {node: (repr(x), lambda _: values.number(x)) for node in nodes}


def _rounding_after(nodes: Sequence[Node], how: str, dtype: torch.dtype) -> Edits:
    def compute(context: Context, *inputs: Tensor) -> Tensor:
        return values.rounded(context.node.compute(context, *inputs), how, dtype, "")

    return {node: (f"{how} {dtype}", compute) for node in nodes}


class Cause(NamedTuple):
    key: str  # the same in every case of a run
    sentence: str
    instead_of: str = ""


class _Suspect(NamedTuple):
    cause: Cause
    fits: Callable[[], bool]


def _labelled(groups: Sequence[Sequence[Node]]) -> Iterator[tuple[str, Sequence[Node]]]:
    """Each group with a label that holds for other inputs too."""
    counts: Counter[str] = Counter()
    for nodes in groups:
        call = nodes[0].call
        label = f"{call.name}@{os.path.basename(call.place.file)}:{call.place.line}".replace("=", "")
        counts[label] += 1
        yield f"{label}#{counts[label]}", nodes


class Inquiry:
    def __init__(self, subject: Subject, trials: Trials, closest: Trial) -> None:
        self._subject, self._trials, self._closest = subject, trials, closest
        plans = [closest.plan, *trials.habitual(subject.habit), trials.round_once(), trials.as_written()]
        self._plans = list(
            {
                frozenset(x for x in plan.states if plan.state(x) is State.TAKEN): plan for plan in plans
            }.values()
        )
        size = sum(node.size for node in trials.program.nodes if node.kind in (Kind.STEP, Kind.PRODUCT))
        self._budget = max(_FEWEST_TRIALS, min(_MOST_TRIALS, _MOST_WORK // max(size, 1)))
        self._spent, self._is_hearing = 0.0, False

    def _kinds(self) -> list[Callable[[], Iterator[_Suspect]]]:
        return [self._truncation, self._added_roundings, self._ignored_inputs, self._omitted_steps]

    def causes(self) -> list[Cause]:
        if not self._got().any():  # Any factor of 0 would fit.
            return []
        first, *others = self._kinds()
        for kind in (first, self._other_numbers, *others):
            self._spent = 0
            found: dict[str, Cause] = {}
            for cause, fits in kind():
                if self._spent < self._budget and cause.sentence not in found and fits():
                    found[cause.sentence] = cause
            if found:
                return list(found.values())[:_MOST_NAMED]
        return []

    def hear(self, keys: Sequence[str]) -> Iterator[tuple[Cause, bool]]:
        """For the causes of other cases that apply here: whether each fits."""
        self._is_hearing = True
        suspects = {suspect.cause.key: suspect for kind in self._kinds() for suspect in kind()}
        numbers = dict(self._numbers())
        for key in keys:
            subject, _, new = key.removeprefix("parameter:").partition("=")
            if key.startswith("parameter:") and subject in numbers:
                old = numbers[subject][0].number
                value = old + float(new.removeprefix("own")) if new.startswith("own") else float(new)
                suspects[key] = self._other_number(subject, numbers[subject], value)
            self._spent = 0
            if key in suspects:
                yield suspects[key].cause._replace(key=key), suspects[key].fits()

    @functools.cached_property
    def _closest_roughly(self) -> float:
        return self._trials.rough_distance(self._closest.plan)

    def _fits(self, edits: Edits, must_predict: bool = False) -> bool:
        """`must_predict`: it is not enough that the edits widen the bounds."""
        for plan in self._plans:
            if self._spent >= self._budget:
                break
            self._spent += _COST_OF_CENTRES
            edited = dataclasses.replace(plan, edits=edits)
            if must_predict and self._trials.rough_distance(edited) >= self._closest_roughly:
                continue
            self._spent += 1
            trial = self._trials.run(edited)
            if trial.passed:
                return (
                    not must_predict or self._trials.distance(trial.plan) < _NEARER * self._closest.distance
                )
            if trial.distance > 4 * self._closest.distance:  # No other rounding makes up for that.
                break
        return False

    def _truncation(self) -> Iterator[_Suspect]:
        def fits() -> bool:
            centres = self._centres({})
            errors = self._got() - centres
            if not self._is_hearing and errors @ centres.sign() >= -errors.abs().sum() / 2:
                return False
            plans = (dataclasses.replace(plan, mode="truncate") for plan in self._plans)
            return any(self._trials.run(plan).passed for plan in plans)

        if any(x.element_size() < 4 for x in self._trials.outputs):
            advice = _core.truncation_advice(any(x.dtype == torch.bfloat16 for x in self._trials.outputs))
            sentence = f"Matches a kernel that truncates where the reference rounds to nearest: {advice}"
            yield _Suspect(Cause("allowance:truncate", sentence), fits)

    def _centres(self, edits: Edits, as_stored: bool = False) -> Tensor:
        """`as_stored`: with the roundings that come closest to the kernel's, and that of the store."""
        self._spent += _COST_OF_CENTRES
        plan = Plan(self._closest.plan.states if as_stored else {}, edits=edits, only_centres=True)
        pairs = zip(self._trials.evaluator.expect(plan).values, self._trials.outputs)
        centres = [
            x.to(got.dtype).double() if as_stored and got.dtype in values.HALVES else x for x, got in pairs
        ]
        return torch.cat([x.flatten() for x in centres]).nan_to_num(0, 0, 0)

    def _got(self) -> Tensor:
        return torch.cat([x.double().flatten() for x in self._trials.outputs]).nan_to_num(0, 0, 0)

    def _fitted(self, nodes: Sequence[Node]) -> float | None:
        """The number that brings the centres nearest to the outputs, by secants; None if it explains little."""
        got, x, at = self._got(), nodes[0].number, self._centres({})
        weight = 1 / (at.abs() + at.abs().median() + torch.finfo(torch.float32).tiny)
        step = x / 8 or 1 / 8
        for turn in range(6):
            # Roundings would hide the slope, but without them they would drown the residual.
            there = self._centres(_as_number(nodes, x + step))
            slope = (there - at) * weight / step
            if turn > 0:
                x, at = x + step, there
            residual = (got - self._centres(_as_number(nodes, x) if turn else {}, as_stored=True)) * weight
            step = float(slope @ residual / (slope @ slope))
            explained = float((step * slope).norm() / residual.norm()) ** 2
            if not math.isfinite(step) or (turn == 0 and not explained > min(0.02, 100 / len(got))):
                return None
            if abs(step) <= 1e-5 * abs(x):
                break
        return x + step

    def _numbers(self) -> list[tuple[str, Sequence[Node]]]:
        """The scalars of the reference, by their names or places; the likeliest causes first."""
        numbers = [x for x in self._trials.program.nodes if x.kind is Kind.NUMBER and math.isfinite(x.number)]
        names = {float(x): name for name, x in reversed(self._subject.numbers()) if x not in (0, 1)}
        groups = grouped(
            numbers, lambda node: (node.number, None if node.number in names else node.call.place)
        )
        named = [(names.get(nodes[0].number, label), nodes) for label, nodes in _labelled(groups)]
        return sorted(named, key=lambda pair: (pair[1][0].number not in names, pair[1][0].number in (0, 1)))

    def _other_number(self, subject: str, nodes: Sequence[Node], new: float) -> _Suspect:
        old, call = nodes[0].number, nodes[0].call
        is_named = "@" not in subject
        # A count that is off by one is so for every shape.
        is_count = not is_named and old > 2 and abs(new - old) == 1
        cause = Cause(
            f"parameter:{subject}=" + (f"own{new - old:+g}" if is_count else repr(new)),
            f"Matches {subject if is_named else f'the number in {call.name}'} = {new:.7g}, "
            f"in place of {old:.7g}, at {call.place}.",
            repr(old) if is_named else "",
        )
        return _Suspect(cause, functools.partial(self._fits, _as_number(nodes, new)))

    def _other_numbers(self) -> Iterator[_Suspect]:
        for subject, nodes in self._numbers():
            if self._spent >= self._budget:
                return
            old, fitted = nodes[0].number, self._fitted(nodes)
            if fitted is None or fitted * old < -(old**2) / 4:
                continue
            rounded = (float(f"{fitted:.{digits}g}") for digits in (1, 2, 4, 7))
            for new in dict.fromkeys([0.0, 1.0, old - 1, old + 1, *rounded]):
                self._spent = min(self._spent, self._budget - len(self._plans))
                suspect = self._other_number(subject, nodes, new)
                if abs(new - fitted) < abs(old - fitted) / 4 and suspect.fits():
                    self._spent = min(self._spent, self._budget - 1)
                    yield _Suspect(suspect.cause, lambda: True)
                    break

    def _added_roundings(self) -> Iterator[_Suspect]:
        program = self._trials.program
        dtypes = [program.half] if program.half else list(values.HALVES)
        is_near = self._closest.distance <= 8 * max(torch.finfo(dtype).eps for dtype in dtypes)
        steps = [
            node
            for node in program.nodes
            if node.kind in (Kind.STEP, Kind.PRODUCT)
            and not node.breaks_ties
            and node not in program.returned
        ]
        for label, nodes in _labelled(grouped(steps, lambda node: node.site)):
            for dtype in dtypes:
                call = nodes[0].call
                cause = Cause(
                    f"rounding:{label}" + ("" if program.half else f"={_name(dtype)}"),
                    f"Matches a rounding to {_name(dtype)} that the reference does not have: "
                    f"in {call.name}, at {call.place}.",
                )
                fits = functools.partial(
                    self._fits, _rounding_after(nodes, "taken", dtype), not self._is_hearing
                )
                yield _Suspect(cause, fits if is_near else lambda: False)

    def _fits_with(self, tensor: Tensor, fill: int) -> bool:
        self._spent += 1
        subject, replaced = self._subject, {id(tensor): torch.full_like(tensor, fill)}
        try:
            program = subject.record(None, replaced)
        except Exception:  # The reference need not take such an input.
            return False
        own = [output.own for output in program.outputs]
        if [x.shape for x in own] != [x.shape for x in self._trials.outputs] or not any(
            x.float().any() for x in own
        ):
            return False
        # The reference's own output rules out most of these, at a small part of a trial's cost.
        before = [output.own for output in self._trials.program.outputs]
        if self._trials.distance_from([values.exact(x) for x in own]) > _FAR * len(own) or (
            have_same_bits(own, before) and not self._is_hearing
        ):
            return False
        if self._trials.program.rounds_inside():
            program = subject.record(audit_as_in(self._trials.program), replaced)
        trials = self._trials.of(program)
        return any(trials.run(plan).passed for plan in (trials.round_once(), trials.as_written()))

    def _ignored_inputs(self) -> Iterator[_Suspect]:
        tensors = [
            (name, x) for name, x in self._subject.tensors() if x.is_floating_point() and x.numel() > 0
        ]
        for name, tensor in sorted(tensors, key=lambda pair: pair[1].numel()):
            for word, fill in (("ones", 1), ("zeros", 0)):
                cause = Cause(
                    f"input:{name}={word}", f"Matches a kernel that ignores {name}: as if it were all {word}."
                )
                yield _Suspect(cause, functools.partial(self._fits_with, tensor, fill))

    def _omitted_steps(self) -> Iterator[_Suspect]:
        nodes = [
            x
            for x in self._trials.program.nodes
            if x.is_whole_op and x.inputs and x.inputs[0].shape == x.shape
        ]
        for label, group in _labelled(grouped(nodes, lambda node: node.call.site)):
            call = group[0].call
            edits: Edits = {node: ("omitted", lambda _, first, *others: first) for node in group}
            cause = Cause(
                f"omission:{label}", f"Matches a kernel that leaves out {call.name}, at {call.place}."
            )
            yield _Suspect(cause, functools.partial(self._fits, edits, not self._is_hearing))


def _place_of(point: Node) -> Place:
    node = point.inputs[-1]
    while node.rounded_at is None and node.kind in (Kind.MOVE, Kind.WRITE):
        node = max(node.inputs, key=lambda source: (source.sources != 0, source.index))
    return node.rounded_at or node.call.place


def roundings_taken(trials: Trials, plan: Plan) -> list[str]:
    """For a plan that passes. A line is named only if skipping its roundings fails."""
    taken = [point for point in trials.points if plan.state(point) is State.TAKEN]
    lines = []
    for points in grouped(taken, lambda point: (_place_of(point), point.dtype))[:_FEWEST_TRIALS]:
        if trials.run(Plan({**plan.states, **dict.fromkeys(points, State.SKIPPED)}, plan.mode)).failed:
            lines.append(f"It rounds to {_name(points[0].dtype)} at {_place_of(points[0])}.")
    return lines
