"""Works out what a program expects of its outputs under one plan."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kassay._trace.centres import centre_of, without_bounds
from kassay._trace.memory import MemoryLimit
from kassay._trace.program import Context, Kind, Node, Plan, Program, State

_SMALL_CACHE = 1 << 28


class Expectations(NamedTuple):
    values: list[Tensor]
    doubt: str  # why a kernel may be right though it does not meet them


class Evaluator:
    """Plans differ in few points, so recent values are kept: no more bytes of them than are alive at once."""

    def __init__(
        self,
        program: Program,
        stored: Sequence[Tensor] | None,
        limit: MemoryLimit,
        tick: Callable[[float], None],
    ) -> None:
        self.program, self._stored, self._tick = program, stored, tick
        peak = limit.peak_of(program)
        self._room = min(max(peak, _SMALL_CACHE), limit.bytes - peak)
        self._signatures: dict[tuple[Any, ...], int] = {}
        self._cache: OrderedDict[int, Tensor] = OrderedDict()
        self._doubts: dict[int, str] = {}
        # A point that is skipped gives its input itself, which then must not be overwritten.
        self._aliased = {source for point in program.points() for source in point.inputs}
        self.work = 0  # elements computed so far

    def _sign(self, plan: Plan) -> dict[Node, int]:
        """Nodes have the same signature under two plans only if they have the same value."""
        signatures: dict[Node, int] = {}
        for node in self.program.nodes:
            state = plan.state(node) if node.kind is Kind.POINT else None
            is_blind = state is State.EITHER or (node.operand and state is State.SKIPPED)
            mode = plan.mode if plan.mode == "truncate" or node.breaks_ties or state is State.TAKEN else ""
            edit = plan.edits[node][0] if node in plan.edits else ""
            key = (
                node,
                State.EITHER if is_blind else state,
                mode,
                edit,
                plan.only_centres,
                *(signatures[x] for x in plan.inputs_of(node)),
            )
            signatures[node] = self._signatures.setdefault(key, len(self._signatures))
        return signatures

    def _reached(self, plan: Plan, ends_at: Callable[[Node], bool]) -> list[Node]:
        wanted = set(self.program.roots())
        for node in reversed(self.program.nodes):
            if node in wanted and not ends_at(node):
                wanted.update(plan.inputs_of(node))
        return [node for node in self.program.nodes if node in wanted]

    def _remember(self, signature: int, value: Tensor) -> None:
        self._cache[signature] = value
        self._room -= value.numel() * value.element_size()
        while self._room < 0 and self._cache:
            dropped = self._cache.popitem(last=False)[1]
            self._room += dropped.numel() * dropped.element_size()

    def _compute(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        node, plan = context.node, context.plan
        if node in plan.edits:
            value = plan.edits[node][1](context, *inputs)
            return without_bounds(context, value) if plan.only_centres else value
        return (centre_of if plan.only_centres else node.compute)(context, *inputs)

    def _work_out(
        self, plan: Plan, order: Sequence[Node], known: dict[Node, Tensor], kept: Collection[Node]
    ) -> Iterator[Context]:
        """Adds each node to `known`, and takes it out after its last use unless it is a root or `kept`."""
        uses = Counter([*self.program.roots(), *kept, *(x for node in order for x in plan.inputs_of(node))])
        for done, node in enumerate(order):
            self._tick(done / len(order))
            inputs = plan.inputs_of(node)
            context = Context(self.program, plan, self._stored, node)
            context.may_overwrite = (
                node.kind is Kind.WRITE
                and inputs[0].kind is Kind.WRITE
                and uses[inputs[0]] == 1
                and inputs[0] not in self._aliased
            )
            known[node] = self._compute(context, [known[x] for x in inputs])
            self.work += 0 if plan.only_centres else node.size
            yield context
            for source in inputs:
                uses[source] -= 1
                if uses[source] == 0:
                    del known[source]

    @torch.no_grad()
    def once(self, plan: Plan, kept: Collection[Node]) -> tuple[dict[Node, Tensor], str]:
        """The roots and `kept`, with the doubt. It remembers nothing, so that memory is used again."""
        known: dict[Node, Tensor] = {}
        doubts = [
            each.doubt for each in self._work_out(plan, self._reached(plan, lambda _: False), known, kept)
        ]
        return known, next(filter(None, doubts), "")

    @torch.no_grad()
    def expect(self, plan: Plan) -> Expectations:
        signatures = self._sign(plan)
        order = self._reached(plan, lambda node: signatures[node] in self._cache)
        known = {node: self._cache[signatures[node]] for node in order if signatures[node] in self._cache}
        for node in known:
            self._cache.move_to_end(signatures[node])
        for context in self._work_out(plan, [node for node in order if node not in known], known, ()):
            self._doubts[signatures[context.node]] = context.doubt
            if context.node.kind in (Kind.STEP, Kind.PRODUCT, Kind.DECISION):
                self._remember(signatures[context.node], known[context.node])
        doubts = (self._doubts.get(signatures[node], "") for node in self._reached(plan, lambda _: False))
        return Expectations(
            [known[output.node] for output in self.program.outputs], next(filter(None, doubts), "")
        )
