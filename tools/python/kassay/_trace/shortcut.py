"""Shows cheaply that outputs are right, where nearly all of them are the exact answer, correctly rounded.

Such an element needs no bound. The few others are held to the usual rules, but with part of their errors left out,
so that the bounds are narrower than in a full trial. If that fails, nothing is shown.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kassay._trace import values
from kassay._trace.evaluation import Evaluator
from kassay._trace.outputs import differences
from kassay._trace.program import Context, Kind, Node, Plan, Program

# So few elements that are rounded the other way cannot fail the bias test.
_ONE_MISROUNDED_IN = 256
# How far off they may be, in steps at their own size or at the output's usual one.
_MOST_STEPS = 4
# How far back from an output errors are followed, and for how many elements of a row-wise step.
_MOST_NODES, _MOST_ELEMENTS = 48, 1 << 15


def _is_elementwise(node: Node) -> bool:
    return node.kind is Kind.POINT or node.kind is Kind.NOISE or bool(node.step and node.step.axis is None)


def _followed(program: Program, plan: Plan) -> set[Node]:
    """The last steps before the outputs, whose errors count. What they read is taken to be exact."""
    followed: set[Node] = set()
    for output in program.outputs:
        queue, limit = [output.node], len(followed) + _MOST_NODES
        for node in queue:
            can_follow = _is_elementwise(node) or node.step or node.only_moves or node.bilinear
            if can_follow and node not in followed and len(followed) < limit:
                followed.add(node)
                queue += () if node.bilinear else plan.inputs_of(node)
    return followed


def _take(value: Tensor, at: Tensor) -> Tensor:
    return value[0].take(at)[None]


def _before_broadcast(at: Tensor, shape: Sequence[int], source: Sequence[int]) -> Tensor:
    result, size, source_size = torch.zeros_like(at), 1, 1
    for extent, source_extent in zip(reversed(shape), reversed(source)):
        if source_extent > 1:
            result += at // size % extent * source_size
        size, source_size = size * extent, source_size * source_extent
    return result


class _Elements:
    """The values of nodes at some flat indices."""

    def __init__(
        self, program: Program, plan: Plan, followed: set[Node], centres: Mapping[Node, Tensor]
    ) -> None:
        self._program, self._plan, self._followed, self._centres = program, plan, followed, centres
        self._known: dict[Node, list[tuple[Tensor, Tensor]]] = {}

    def of(self, node: Node, at: Tensor) -> Tensor:
        if node not in self._followed:
            return _take(self._centres[node], at)
        known = self._known.setdefault(node, [])
        value = next((value for earlier, value in known if earlier is at), None)
        if value is None:
            value = self._work_out(node, at)
            known.append((at, value))
        return value

    def _work_out(self, node: Node, at: Tensor) -> Tensor:
        context, inputs = Context(self._program, self._plan, None, node), self._plan.inputs_of(node)
        if node.bilinear:
            return self._of_product(context, at)
        if node.keeps_order:
            return self.of(inputs[0], at)
        if node.only_moves:
            return self._of_move(context, at)
        if not _is_elementwise(node):
            return self._of_rows(node, at)
        operands = [
            self.of(x, at if x.size == node.size else _before_broadcast(at, node.shape, x.shape))
            for x in inputs
        ]
        if node.step:
            return values.each_element(node.step.rule, *operands, numbers=node.step.numbers)
        return node.compute(context, *operands)

    def _of_move(self, context: Context, at: Tensor) -> Tensor:
        """Moves the elements' numbers. Where it gives none of them, it pads."""
        (source,) = context.node.inputs
        numbers = torch.arange(1, source.size + 1, dtype=torch.float64, device="cpu").view(1, *source.shape)
        moved = _take(context.node.compute(context, numbers), at)
        value = self.of(source, moved[0].clamp(min=1).long() - 1)
        return value if moved.min() > 0 else torch.where(moved > 0, *values.alike([value, moved]))

    def _of_rows(self, node: Node, at: Tensor) -> Tensor:
        assert node.step and node.step.axis is not None
        (source,), axis = node.inputs, node.step.axis
        length, stride = source.shape[axis], math.prod(source.shape[axis:][1:])
        if not 0 < at.numel() * length <= _MOST_ELEMENTS:
            return _take(self._centres[node], at)
        keeps_row = node.size == source.size
        within = at // stride % length if keeps_row else torch.zeros_like(at)
        first = at - within * stride if keeps_row else at * length
        rows = self.of(source, first[..., None] + torch.arange(length, device="cpu") * stride)
        results = values.each_row(node.step.rule, rows, width=length if keeps_row else 1)
        return results.gather(-1, within.expand(len(results), *at.shape)[..., None])[..., 0]

    def _of_product(self, context: Context, at: Tensor) -> Tensor:
        node = context.node
        centres = [_take(self._centres[node], at)[0]]

        def bilinear(a: Tensor, b: Tensor) -> Tensor:
            """The centres come first. For the sizes of the errors, fp32 will do."""
            assert node.bilinear
            with torch.autocast("cpu", enabled=False):
                return centres.pop() if centres else node.bilinear(a.float(), b.float()).take(at)

        return node.compute(
            context, *(self._centres[x] for x in node.inputs), bilinear=bilinear, shape=at.shape
        )


def _misrounded(centre: Tensor, got: Tensor) -> Tensor | None:
    """Their flat indices, or None if they are too many."""
    is_half = got.dtype in values.HALVES
    # NaN may stand for an element that has no answer.
    if centre.sum().isnan() and centre.isnan().any():
        return None
    at = differences(centre[0].to(got.dtype), got) if is_half else differences(centre[0], got.double())
    return at if len(at) <= is_half * math.ceil(got.numel() / _ONE_MISROUNDED_IN) else None


def _are_near(centre: Tensor, got: Tensor, at: Tensor) -> bool:
    """A bound may be too wide to show anything, which only a full trial finds out."""
    sample = torch.arange(0, got.numel(), got.numel() // 1000 | 1, device="cpu")
    exact, usual = centre[0].take(at), got.take(sample).float().nan_to_num(0, 0, 0).abs().mean()
    reach = _MOST_STEPS * torch.finfo(got.dtype).eps * exact.abs().clamp(min=usual)
    return bool(((got.take(at).double() - exact).abs() <= reach).all())


def shown_right(evaluator: Evaluator, plan: Plan, outputs: Sequence[Tensor]) -> bool:
    program = evaluator.program
    followed = _followed(program, plan)
    read = {x for node in followed for x in plan.inputs_of(node) if node.bilinear or x not in followed}
    of_many = {node for node in followed if not _is_elementwise(node) and not node.only_moves}
    centres, doubt = evaluator.once(dataclasses.replace(plan, only_centres=True), read | of_many)
    if doubt:
        return False
    elements = _Elements(program, plan, followed, centres)
    for output, got in zip(program.outputs, outputs):
        at = _misrounded(centres[output.node], got)
        if at is None or (len(at) and not _are_near(centres[output.node], got, at)):
            return False
        if len(at):
            likely = values.each_element("likely", elements.of(output.node, at))
            ends = values.with_fields(values.rounded(likely, "taken", got.dtype, ""), values.BOUND_FIELDS)
            stored = got.take(at).double()
            if not (ends.isfinite().all() and (ends[1] <= stored).all() and (stored <= ends[2]).all()):
                return False
    return True
