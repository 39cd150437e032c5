"""Makes the nodes of a program, and puts a point before each use of a value that the reference rounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from kassay._kernel import Unsupported
from kassay._trace import values
from kassay._trace.program import Call, Context, Inside, Kind, Node, Place, Program, Ref, State, Step

_SOURCE_BITS = 4096


def _at_point(context: Context, value: Tensor) -> Tensor:
    point, mode = context.node, context.plan.mode
    state = context.plan.state(point)
    assert point.dtype is not None
    if state is State.TAKEN:
        return values.rounded(value, "taken", point.dtype, mode)
    # The operand of a product may be rounded at another scale, as the weights of flash attention are.
    return (
        values.rounded(value, "blind", point.dtype, mode) if state is State.EITHER or point.operand else value
    )


def _as_operand(context: Context, value: Tensor) -> Tensor:
    half = context.program.half
    return value if half is None else values.rounded(value, "blind", half, context.plan.mode)


def are_related(a: Node, b: Node) -> bool:
    return a.sources & b.sources != 0


class Builder:
    def __init__(self) -> None:
        self.program = Program()
        self.call = Call("", Place("", 0), ())
        self._count = 0

    def refuse(self, why: str = "has no error rule") -> NoReturn:
        raise Unsupported(f"{self.call.name} {why}; the reference uses it at {self.call.place}")

    def adopt(self, node: Node) -> Node:
        node.index = self._count
        node.site = node.site or (node.call.site, node.call.nodes)
        self._count += 1
        node.call.nodes += 1
        for source in node.inputs:
            node.sources |= source.sources
            node.from_fp8 |= source.from_fp8 and node.kind is not Kind.PRODUCT
        if node.kind in (Kind.STEP, Kind.PRODUCT, Kind.POINT, Kind.NOISE):
            node.sources |= 1 << node.index % _SOURCE_BITS
        self.program.nodes.append(node)
        return node

    def node(
        self, kind: Kind, shape: Sequence[int], inputs: Sequence[Node], compute: Callable[..., Tensor]
    ) -> Node:
        return self.adopt(Node(kind, tuple(shape), tuple(inputs), compute, self.call))

    def adding(
        self, kind: Kind, shape: Sequence[int], inputs: Sequence[Node], compute: Callable[..., Tensor]
    ) -> Node:
        """A node in which the elements of an input meet."""
        earlier = list(inputs)
        while earlier:
            node = earlier.pop()
            if not node.summed_later:
                node.summed_later = True
                earlier += [*node.inputs, *filter(None, [node.regrouped])]
        return self.node(kind, shape, inputs, compute)

    def given(self, tensor: Tensor) -> Ref:
        """The tensor must not change from now on."""
        if tensor.dtype == torch.float64:
            return Ref(
                self.node(
                    Kind.GIVEN,
                    tensor.shape,
                    (),
                    lambda _: values.each_element("held_in_fp32", values.exact(tensor)),
                )
            )
        node = self.node(Kind.GIVEN, tensor.shape, (), lambda _: values.exact(tensor))
        node.from_fp8 = values.is_fp8(tensor.dtype)
        return Ref(node)

    def undefined(self, shape: Sequence[int]) -> Ref:
        return Ref(self.node(Kind.GIVEN, shape, (), lambda _: values.undefined(shape)))

    def number(self, x: float) -> Ref:
        node = self.node(Kind.NUMBER, (), (), lambda _: values.number(float(x)))
        node.number = float(x)
        return Ref(node)

    def rebuilt(self, node: Node, replacement: Callable[[Node], Node | None]) -> Node:
        """The same moves, from the replacement of the node that they start at."""
        moves, start = [], node
        while (new := replacement(start)) is None and start.kind is Kind.MOVE and len(start.inputs) == 1:
            moves.append(start)
            start = start.inputs[0]
        if new is None:
            return node
        for move in reversed(moves):
            new = self.adopt(dataclasses.replace(move, inputs=(new,), regrouped=None, summed_later=False))
        return new

    def blind(self, node: Node, dtype: torch.dtype) -> Node:
        return self.node(
            Kind.NOISE, node.shape, [node], lambda c, x: values.rounded(x, "blind", dtype, c.plan.mode)
        )

    def point(self, ref: Ref, operand: bool = False) -> Node:
        node, pending = ref
        if pending is None:
            return node
        point = self.node(Kind.POINT, node.shape, [self._regrouped(node), node, node], _at_point)
        point.dtype, point.operand = pending, operand
        point.from_fp8 |= values.is_fp8(pending)
        point.sources |= 1 << node.index % _SOURCE_BITS
        return point

    def _regrouped(self, node: Node) -> Node:
        return self.rebuilt(node, lambda start: start.regrouped)

    def _is_step_of_this_call(self, node: Node) -> bool:
        while node.kind is Kind.MOVE and len(node.inputs) == 1:
            node = node.inputs[0]
        return node.call is self.call and node.kind in (Kind.STEP, Kind.PRODUCT)

    def use(self, ref: Ref) -> Node:
        """What arithmetic is given."""
        if ref.pending is not None:
            return self.point(ref)
        if self.call.inside and self._is_step_of_this_call(ref.node):
            ref = self.inside_op(ref)
        return self._regrouped(ref.node)

    def inside_op(self, ref: Ref) -> Ref:
        """A value that the op at hand may round on its way."""
        call = self.call
        if call.narrow is None or call.inside is Inside.NOTHING:
            return ref
        call.inner_uses += 1
        if (
            call.inside is not Inside.PARTIAL_SUMS
            and call.rounded is not None
            and call.inner_uses not in call.rounded
        ):
            return ref
        if call.inside is not Inside.KNOWN_STEPS:
            return Ref(self.blind(self.point(ref), call.narrow))
        point = self.point(Ref(self.point(ref), call.narrow))
        point.inner_use = call.inner_uses
        return Ref(point)

    def operand(self, ref: Ref) -> Node:
        """What a matrix product is given."""
        if ref.pending is not None:
            return self.point(ref, operand=True)
        if ref.node.kind is Kind.GIVEN:
            return ref.node
        return self.node(Kind.NOISE, ref.node.shape, [self.use(ref)], _as_operand)

    def carried(self, refs: Sequence[Ref], dtype: torch.dtype) -> tuple[list[Node], torch.dtype | None]:
        """For a move to a tensor of `dtype`: its inputs, and the rounding that may stay pending across it."""
        pending = {ref.pending for ref in refs}
        if len(pending) == 1 or pending == {None, dtype}:
            return [ref.node for ref in refs], next((each for each in pending if each), None)
        return [self.point(ref) for ref in refs], None

    def alternatives(self, refs: Sequence[Ref], dtype: torch.dtype) -> tuple[list[Node], torch.dtype | None]:
        """The same for a choice among values. A kernel may have rounded one of them and not the other."""
        inputs, pending = self.carried(refs, dtype)
        computed = {ref.node for ref in refs if ref.pending and ref.node.kind is not Kind.NUMBER}
        return [self.point(ref) for ref in refs] if pending and len(computed) > 1 else inputs, pending

    def each_element(self, kind: Kind, step: Step, inputs: Sequence[Node], shape: Sequence[int]) -> Node:
        def compute(context: Context, *xs: Tensor) -> Tensor:
            return values.expanded(
                values.each_element(step.rule, *xs, numbers=step.numbers), context.node.shape
            )

        node = self.node(kind, shape, inputs, compute)
        node.step = step
        return node

    def step(self, rule: str, *refs: Ref, numbers: Sequence[float] = ()) -> Ref:
        inputs = [self.use(ref) for ref in refs]
        if rule in ("add", "subtract", "multiply", "divide"):
            numbers = [are_related(*inputs)]
        node = self.each_element(Kind.STEP, Step(rule, numbers), inputs, broadcast(inputs))
        if rule in ("add", "subtract"):
            node.regrouped = self.each_element(
                Kind.STEP, Step(f"{rule}_regrouped", numbers), inputs, node.shape
            )
            node.regrouped.sources |= node.sources
            node.regrouped.site = node.site
        return Ref(node)

    def select(self, rule: str, refs: Sequence[Ref], dtype: torch.dtype) -> Ref:
        """An elementwise rule that commutes with rounding."""
        inputs, pending = self.alternatives(refs, dtype)
        return Ref(self.each_element(Kind.MOVE, Step(rule), inputs, broadcast(inputs)), pending)

    def move(self, ref: Ref, shape: Sequence[int], compute: Callable[[Tensor], Tensor]) -> Ref:
        node = self.node(Kind.MOVE, shape, [ref.node], lambda _, x: compute(x))
        node.only_moves = True
        return Ref(node, ref.pending)

    def expand(self, ref: Ref, shape: Sequence[int]) -> Ref:
        if ref.node.shape == tuple(shape):
            return ref
        return self.move(ref, shape, lambda x: values.expanded(values.shared(x), shape))

    def reshape(self, ref: Ref, shape: Sequence[int]) -> Ref:
        if ref.node.shape == tuple(shape):
            return ref
        reshaped = self.move(ref, shape, lambda x: x.reshape(len(x), *shape))
        reshaped.node.keeps_order = True
        return reshaped

    def stored(self, ref: Ref, dtype: torch.dtype) -> Ref:
        """A floating-point value, once the reference has put it in a tensor of `dtype`."""
        if not values.is_narrow(dtype) or ref.pending == dtype:
            return ref
        if dtype not in values.NAMES:
            self.refuse(f"rounds to {dtype}, which has no error rule")
        if ref.pending is not None and ref.pending.itemsize < dtype.itemsize:
            return ref
        node = self.point(ref)
        node.rounded_at = node.rounded_at or self.call.place
        return Ref(node, dtype)

    def cast(self, ref: Ref, source: torch.dtype, target: torch.dtype) -> Ref:
        if source == target:
            return ref
        if source == values.E8M0:
            return self.cast(self._recoded(ref, values.number_of_e8m0), torch.float32, target)
        if target == values.E8M0:
            return self._recoded(self.select("absolute", [ref], source), values.e8m0_of)
        if target == torch.bool:
            return self.is_not_zero(ref)
        if target.is_floating_point:
            return self.stored(ref, target)
        return self.step("trunc", ref) if source.is_floating_point else ref

    def _recoded(self, ref: Ref, convert: Callable[[Tensor], Tensor]) -> Ref:
        """No kernel may skip this, as it may a rounding."""
        return Ref(self.node(Kind.STEP, ref.node.shape, [self.use(ref)], lambda _, x: convert(x)))

    def is_zero(self, ref: Ref) -> Ref:
        return self.step("equal", ref, self.number(0))

    def is_not_zero(self, ref: Ref) -> Ref:
        return self.is_zero(self.is_zero(ref))

    def go_on_from_stored(self, returned: Mapping[Node, torch.dtype]) -> None:
        """Where a later step takes the rounding of an output, it has what the kernel stored."""

        def read_back(context: Context, value: Tensor) -> Tensor:
            (source,), mode = context.node.inputs, context.plan.mode
            if context.stored is None:
                return value
            return values.read_back(
                value, context.stored[context.program.returned[source]], returned[source], mode
            )

        copies = {node: self.node(Kind.STEP, node.shape, [node], read_back) for node in returned}
        for copy in copies.values():
            copy.reads_outputs = copy.breaks_ties = True
        for point in self.program.points():
            skipped, taken, either = point.inputs
            taken = self.rebuilt(
                taken, lambda start: copies[start] if returned.get(start) == point.dtype else None
            )
            point.inputs = skipped, taken, either

    def decide(self, ref: Ref, own: Tensor) -> None:
        """From here on the trace follows `own`, which the reference had for this tensor."""
        place = self.call.place

        def compare(context: Context, value: Tensor) -> Tensor:
            if len(value) > 1 or not torch.allclose(value, values.exact(own), 0, 0, equal_nan=True):
                context.doubt = f"the reference takes a computed value out of the trace at {place}, and a right kernel may have another there"
            return value.new_zeros(1)

        self.program.decisions.append(self.node(Kind.DECISION, (), [self.point(ref)], compare))


def broadcast(nodes: Sequence[Node]) -> tuple[int, ...]:
    rank = max(len(node.shape) for node in nodes)
    shapes = [(1,) * (rank - len(node.shape)) + node.shape for node in nodes]
    return tuple(0 if 0 in extents else max(extents) for extents in zip(*shapes))
