"""Goes through the sets of roundings of a program, and leaves out those that cannot explain the outputs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kassay._trace.program import Node, Plan, State, grouped
from kassay._trace.trials import Trial, Trials, origin_of, taking

# A search ends after so many trials, or once it has computed so many elements and had its fewest trials.
_MOST_TRIALS, _FEWEST_TRIALS, _MOST_WORK = 400, 40, 40_000_000
# With more points than this, those that a loop repeats are taken together.
_MOST_SINGLE_POINTS = 48
_MOST_FLIPS = 2 * _MOST_SINGLE_POINTS


def _switch_of(point: Node) -> object:
    """A kernel takes the roundings inside an op by being that op, and so all of them or none."""
    return point.call if point.inner_use is not None and point.call.rounded is not None else point


class Descent:
    """Fixes one point after another, with the rest as noise. That covers every way to go on, so a branch in
    which an element is wrong can be left."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._switches = trials, grouped(trials.points, _switch_of)
        self.complete = len(self._switches) <= _MOST_SINGLE_POINTS
        if not self.complete:
            self._switches = grouped(
                trials.points, lambda point: (point.call.site, origin_of(point).call.site)
            )
        self._first = trials.count

    def _is_spent(self, fewest: int) -> bool:
        count = self._trials.count - self._first
        return count >= _MOST_TRIALS or (count >= fewest and self._trials.evaluator.work > _MOST_WORK)

    def _nearest(self, plan: Plan, switches: Sequence[list[Node]]) -> Trial:
        """A guess, from the centres alone: switches are flipped for as long as that brings them nearer."""
        trials = self._trials
        least, unchanged = trials.rough_distance(plan), 0
        for points in itertools.islice(itertools.cycle(switches), _MOST_FLIPS):
            if unchanged == len(switches):
                break
            other = State.SKIPPED if plan.state(points[0]) is State.TAKEN else State.TAKEN
            flipped = Plan({**plan.states, **dict.fromkeys(points, other)}, plan.mode)
            unchanged += 1
            if (distance := trials.rough_distance(flipped)) < least:
                plan, least, unchanged = flipped, distance, 1
        return trials.run(plan)

    def _from_the_largest(self, mode: str) -> Trial | None:
        """Among many roundings, the few that a kernel takes show best when each is taken alone."""
        if len(self._switches) > _MOST_SINGLE_POINTS:
            return None
        in_turn = sorted(self._switches, key=lambda points: self._trials.rough_distance(taking(points, mode)))
        guess = self._nearest(self._trials.round_once(mode), in_turn)
        return guess if guess.passed else None

    def find(self, hull: Plan) -> Trial | None:
        """Branches that fail only by their statistics come last, and need not be finished."""
        ends = self._trials.round_once(hull.mode), self._trials.as_written(hull.mode)
        if (guess := self._nearest(min(ends, key=self._trials.rough_distance), self._switches)).passed:
            return guess
        start = [(hull, 0)]
        passing, noisy = ([], start) if self._trials.run(hull).failed else (start, [])
        first = self._trials.count
        while passing or noisy:
            plan, depth = (passing or noisy).pop()
            if depth == len(self._switches):
                if not self._trials.run(plan).failed:
                    return self._trials.run(plan)
                continue
            is_noisy = self._trials.run(plan).failed
            if self._is_spent(0 if is_noisy else _FEWEST_TRIALS) or (
                is_noisy and self._trials.count - first > 4 * len(self._switches)
            ):
                self.complete = self.complete and is_noisy
                return None if self.complete else self._from_the_largest(hull.mode)
            choices = [
                Plan({**plan.states, **dict.fromkeys(self._switches[depth], state)}, plan.mode)
                for state in (State.SKIPPED, State.TAKEN)
            ]
            for trial in reversed(sorted(map(self._trials.run, choices), key=lambda trial: trial.distance)):
                if not trial.has_wrong_elements:
                    (noisy if trial.failed else passing).append((trial.plan, depth + 1))
        return None
