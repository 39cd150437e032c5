"""What a run of the reference leaves behind: nodes in the order in which they can be worked out."""

from __future__ import annotations

import enum
import linecache
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Place(NamedTuple):
    """A line of the reference."""

    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{os.path.basename(self.file)}:{self.line}" + (f" (`{text}`)" if text else "")


class Inside(enum.IntEnum):
    """What an op of the reference was seen to round on its way."""

    NOTHING = 0
    KNOWN_STEPS = 1  # some of its steps and scalars, which Call.rounded lists
    SOME_ELEMENTS = 2  # the same, but not in all elements, so that it counts as noise
    PARTIAL_SUMS = 3  # and every step


@dataclass(eq=False)
class Call:
    """One aten op of the reference. It may stand for many nodes."""

    name: str
    place: Place
    site: tuple[Any, ...]  # the same in each turn of a loop
    narrow: torch.dtype | None = None  # the 16-bit type that it works on
    inside: Inside = Inside.NOTHING
    rounded: frozenset[int] | None = None  # numbers among its inner uses; None while they are sought
    nodes: int = 0
    inner_uses: int = 0


class Kind(enum.Enum):
    GIVEN = enum.auto()  # known exactly, or not defined
    NUMBER = enum.auto()  # a scalar of the source
    MOVE = enum.auto()  # commutes with rounding
    WRITE = enum.auto()  # a move that may overwrite its first input
    POINT = enum.auto()  # a rounding that a kernel may take or skip
    NOISE = enum.auto()  # a rounding that is always allowed for, as noise
    STEP = enum.auto()
    PRODUCT = enum.auto()
    DECISION = enum.auto()  # a value that left the trace, as by .item()


class State(enum.Enum):
    SKIPPED = enum.auto()
    TAKEN = enum.auto()
    EITHER = enum.auto()  # as noise, which covers both


class Step(NamedTuple):
    """The rule of a node that is nothing else."""

    rule: str
    numbers: Sequence[float] = ()
    axis: int | None = None  # of the input, for a rule on rows


@dataclass(eq=False)
class Node:
    kind: Kind
    shape: tuple[int, ...]
    inputs: tuple[Node, ...]
    compute: Callable[..., Tensor]  # from a Context and the values of the inputs
    call: Call
    index: int = -1
    site: tuple[Any, ...] = ()  # the same in each turn of a loop
    sources: int = 0  # A bit for each node whose error is in this one's. Nodes may share a bit.
    regrouped: Node | None = None  # for a sum: the same, for a use that may take it apart
    step: Step | None = None
    bilinear: Callable[[Tensor, Tensor], Tensor] | None = None  # of a product
    only_moves: bool = False  # the elements of its one input
    keeps_order: bool = False  # a move that only gives its input another shape
    half_width: int = 0  # of two pieces that it joins on the last axis, or 1 if it interleaves them
    number: float = 0
    dtype: torch.dtype | None = None  # that a point rounds to
    operand: bool = False  # a point before a matrix product
    unfused: bool = False  # a point that the reference does not take, before the bias of a product
    inner_use: int | None = None  # for a point inside an op
    from_fp8: bool = False  # follows from fp8 values, with no product between
    summed_later: bool = False
    counts_roundings: bool = False  # Its rule has all that the op rounds inside.
    reads_outputs: bool = False
    breaks_ties: bool = False
    is_whole_op: bool = False  # an elementwise op of the reference, on the node's first input
    rounded_at: Place | None = None  # where the reference first stores it in a narrow type

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def grouped(nodes: Sequence[Node], key: Callable[[Node], Any]) -> list[list[Node]]:
    groups: dict[Any, list[Node]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return list(groups.values())


class Ref(NamedTuple):
    """A tensor of the reference: a node, and the rounding that each use of it may take."""

    node: Node
    pending: torch.dtype | None = None


@dataclass(frozen=True)
class Plan:
    """One way in which a kernel may have worked."""

    states: Mapping[Node, State]  # of the points; one that is left out is skipped
    mode: str = ""  # "", "ties-away" or "truncate"
    # For a diagnosis: a label, and what stands in for a node's own computation.
    edits: Mapping[Node, tuple[str, Callable[..., Tensor]]] = field(default_factory=dict)
    only_centres: bool = False

    def state(self, point: Node) -> State:
        return self.states.get(point, State.SKIPPED)

    def inputs_of(self, node: Node) -> tuple[Node, ...]:
        """A point has an input for each state."""
        return (node.inputs[self.state(node).value - 1],) if node.kind is Kind.POINT else node.inputs


@dataclass
class Context:
    """What a node may ask while it is worked out."""

    program: Program
    plan: Plan
    stored: Sequence[Tensor] | None  # the kernel's outputs
    node: Node
    may_overwrite: bool = False
    doubt: str = ""  # Set by a node that had to follow the reference where a kernel may differ.


@dataclass
class Output:
    name: str
    node: Node
    own: Tensor  # what the reference itself gave


@dataclass
class Program:
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    decisions: list[Node] = field(default_factory=list)
    half: torch.dtype | None = None  # The computed operands of a product may be rounded to this.
    returned: dict[Node, int] = field(default_factory=dict)  # the outputs that nodes are, behind reshapes

    def roots(self) -> list[Node]:
        return [output.node for output in self.outputs] + self.decisions

    def points(self) -> list[Node]:
        return [node for node in self.nodes if node.kind is Kind.POINT]

    def as_written(self, mode: str = "") -> Plan:
        return Plan({point: State.TAKEN for point in self.points() if not point.unfused}, mode)

    def hull(self, mode: str = "") -> Plan:
        return Plan(dict.fromkeys(self.points(), State.EITHER), mode)

    def rounds_inside(self) -> bool:
        return any(node.call.inside for node in self.nodes)

    def prune(self) -> None:
        """Keeps the nodes that the roots need, each behind its inputs."""
        live: set[Node] = set()
        order: list[Node] = []
        stack = [(root, False) for root in sorted(self.roots(), key=lambda node: -node.index)]
        while stack:
            node, ready = stack.pop()
            if ready:
                order.append(node)
            elif node not in live:
                live.add(node)
                stack.append((node, True))
                stack += [(source, False) for source in sorted(node.inputs, key=lambda node: -node.index)]
        self.nodes = order
