"""Kernels whose columns take different sets of roundings.

A compiler fuses a·b + c·d into one rounded product and one fma, and picks the product anew in each expression: in
each half of a rotary embedding, or in the loop over a row's tail.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from kassay._trace import values
from kassay._trace.program import Kind, Node, Plan, State
from kassay._trace.trials import Trial, Trials

# The search ends after so many plans, or once it has computed so many elements and had its fewest.
_MOST_PLANS, _FEWEST_PLANS, _MOST_WORK = 128, 8, 10_000_000
_FEWEST_ELEMENTS = 16


def _points_behind(root: Node, nodes: list[Node]) -> list[Node]:
    """The last first."""
    wanted = {root}
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(node.inputs)
    return [node for node in reversed(nodes) if node in wanted and node.kind is Kind.POINT]


def _plans(trials: Trials, start: Plan) -> Iterator[Plan]:
    """`start`, and then with one, two and three of each output's points the other way."""
    yield start
    behind = [_points_behind(output.node, trials.program.nodes) for output in trials.program.outputs]
    changes = (
        points
        for count in (1, 2, 3)
        for turn in itertools.zip_longest(*(itertools.combinations(each, count) for each in behind))
        for points in turn
        if points
    )
    for points in changes:
        other = {x: State.SKIPPED if start.state(x) is State.TAKEN else State.TAKEN for x in points}
        yield Plan({**start.states, **other}, start.mode)


def _misses(value: Tensor, got: Tensor) -> Tensor:
    """For each column. Short ones count together, since a few elements would fit some set by chance."""
    gaps = (value[0].to(got.dtype).double() - got.double()).abs().nan_to_num(0, 0, 0)
    columns = gaps.reshape(-1, got.shape[-1] if got.dim() else 1)
    group = (
        torch.arange(columns.shape[1], device="cpu") >> ((_FEWEST_ELEMENTS - 1) // len(columns)).bit_length()
    )
    return group.bincount(columns.sum(0))[group].reshape(got.shape[-1:])


def column_by_column(trials: Trials, hull: Trial) -> Trial | None:
    """Gives each column the set that comes nearest to it. The hull has passed, so only rounding is in question."""
    work = trials.evaluator.work
    best: list[tuple[Tensor, Tensor]] = []
    at_first = 0.0
    start = Plan(trials.closest().plan.states, hull.plan.mode)
    for count, plan in enumerate(itertools.islice(_plans(trials, start), _MOST_PLANS)):
        if count >= _FEWEST_PLANS and trials.evaluator.work - work > _MOST_WORK:
            break
        for i, (value, got) in enumerate(zip(trials.evaluator.expect(plan).values, trials.outputs)):
            misses = _misses(value, got) if got.numel() else torch.zeros((), device="cpu")
            if i == len(best):
                best.append((value, misses))
                at_first += float(misses.sum())
            elif (nearer := misses < best[i][1]).any():
                best[i] = torch.where(nearer, *values.alike([value, best[i][0]])), misses.minimum(best[i][1])
    # Where noise hides which set was taken, the nearest would only be the luckiest.
    if 2 * sum(float(misses.sum()) for _, misses in best) > at_first:
        return None
    verdict = trials.judge([value for value, _ in best], trials.name_of(None), hull.plan.mode)
    return Trial(hull.plan, verdict, 0, "") if verdict.status == "pass" else None
