"""One call of a module of the candidate."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn

from kassay._model.masks import in_form_of, is_activation
from kassay._model.snapshots import are_equal, others_by_name, tensors_by_name

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
OUTPUT, STATE = "output", "self"
_OUT = "(output)"  # an argument that has the result's name

# A case of the JSON report, but for its id.
Case = dict[str, Any]


def have_same_form(a: Any, b: Any) -> bool:
    """They differ at most in the values of their tensors."""
    forms = [
        {name: (x.shape, x.is_floating_point()) for name, x in tensors_by_name(y).items()} for y in (a, b)
    ]
    these, those = others_by_name(a), others_by_name(b)
    return forms[0] == forms[1] and all(are_equal(these.get(name), those.get(name)) for name in these | those)


@dataclass
class Arguments:
    """By the names that the reference has for them, however they were passed."""

    by_name: dict[str, Any]
    positional: int  # how many of the first are passed by position

    @staticmethod
    def to(module: nn.Module, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
        """Raises TypeError if the module does not take them."""
        signature = inspect.signature(module.forward)
        signature.bind(*positional, **keywords)
        names = [name for name, each in signature.parameters.items() if each.kind in _POSITIONAL]
        names += [f"input{i}" for i in range(len(names), len(positional))]
        named = [*zip(names, positional), *keywords.items()]
        return Arguments({_OUT if name == OUTPUT else name: x for name, x in named}, len(positional))

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        items = [(OUTPUT if name == _OUT else name, x) for name, x in self.by_name.items()]
        return [value for _, value in items[: self.positional]], dict(items[self.positional :])

    def are_only_activations(self, module: nn.Module) -> bool:
        return len(self.by_name) == len(inspect.signature(module.forward).parameters) and all(
            isinstance(x, Tensor) and is_activation(x) for x in self.by_name.values()
        )

    def settings_unlike(self, other: Arguments) -> tuple[str, ...]:
        """The form of a mask counts as a setting."""
        return tuple(
            name
            for name in other.by_name | self.by_name
            if not have_same_form(self.by_name.get(name), other.by_name.get(name))
            and not any(map(is_activation, tensors_by_name(self.by_name.get(name)).values()))
        )


def is_container(module: nn.Module) -> bool:
    return getattr(getattr(module, "forward", None), "__func__", None) is nn.Module.forward


def state_of(module: nn.Module) -> dict[str, Any]:
    """What it holds beside parameters, and what children hold that are never called, such as a cache."""
    state = {name: x for name, x in vars(module).items() if name not in _OF_EVERY_MODULE and not callable(x)}
    state |= module._buffers
    for prefix, child in module.named_children():
        if is_container(child):
            state |= {f"{prefix}.{name}": x for name, x in state_of(child).items()}
    return state


def set_state(module: nn.Module, name: str, value: Any) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(module.get_submodule(owner), attribute, value)


class Blame(NamedTuple):
    module: str
    case: Case


class Lapse(NamedTuple):
    """A result that the candidate drops, or an argument that only one of the two writes. It is wrong if it is read."""

    tensor: Tensor  # the one that was dropped or written
    blame: Blame
    at_root: Case | None  # the verdict, if it reaches the model's caller


@dataclass
class Effects:
    after: dict[
        str, Any
    ]  # the arguments after the call, the module's state under STATE, the result under OUTPUT
    writes: set[str]  # the names of what has changed among the arguments and the state


@dataclass(eq=False)
class Call:
    """It holds snapshots, of which those that are equal are mostly one object."""

    name: str
    reference: nn.Module
    arguments: Arguments
    made: Effects = field(init=False)
    meant: Effects = field(init=False)  # the same, but with no lapses
    narrower: dict[int, Any] = field(
        default_factory=dict
    )  # the reference's dtypes, by the ids of wider results
    lapses: list[Lapse] = field(default_factory=list)
    is_wrong: bool = False
    unlike: tuple[str, ...] = ()  # the settings that the reference's parent gives otherwise
    lacks_tensors: bool = False  # Some of those are tensors, in whose place it has None.
    # If it is right only with its own settings: who is wrong if those are no excuse, and the calls that it made.
    excused: Blame | None = None
    parts: list[Call] = field(default_factory=list)

    def take_settings(self, theirs: Arguments) -> None:
        given, self.unlike = self.arguments.by_name, self.arguments.settings_unlike(theirs)
        if self.unlike:
            kept = {name: x for name, x in given.items() if name not in self.unlike}
            taken = {name: in_form_of(x, given.get(name)) for name, x in theirs.by_name.items()}
            self.arguments = Arguments(taken | kept, theirs.positional)
        lacked = (theirs.by_name.get(name) for name in self.unlike if given.get(name) is None)
        self.lacks_tensors = any(isinstance(x, Tensor) for x in lacked)


@dataclass(eq=False)
class OpenCall:
    """What is needed only until the call has been judged."""

    call: Call
    given: Arguments  # the candidate's own, where the call's may have the reference's settings
    module: nn.Module  # a twin of the reference's, from when the call began
    state: dict[str, Any]  # of the candidate's, then
    twins: Mapping[int, nn.Module]  # of the modules inside, by the ids of the reference's
    children: list[Call] = field(default_factory=list)

    def standing_in(self) -> list[Call]:
        """The children. For one that was given other settings, the calls that it made."""
        return [each for child in self.children for each in (child.parts if child.excused else [child])]
