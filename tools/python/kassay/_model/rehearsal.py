"""Runs a module of the reference on what the candidate's was given, with the candidate's children in place of its own."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from kassay._model.calls import OUTPUT, STATE, Arguments, Call, OpenCall, have_same_form, set_state, state_of
from kassay._model.snapshots import Copies, is_shared, is_under, parts_of, tensors_by_name
from kassay._trace.twins import CALL, is_plain, set_attributes

# Is told of each tensor that the module's own arithmetic gives: its name, the reference's, the candidate's if it has
# one, and the child that is given it.
Observer = Callable[[str, Tensor, Tensor | None, Call | None], None]


class Cast(NamedTuple):
    """The children that do not stand in as usual."""

    run_anyway: Collection[Call] = ()  # The reference's own make these calls.
    with_lapses: Collection[Call] = ()


class Reached(BaseException):
    """Ends a rehearsal at the call that was sought. The reference is not meant to catch it."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments


def _adopt(target: Any, source: Any, name: str, writes: Collection[str], copies: Copies) -> Any:
    """Gives `target` with what a child has done to `source`, in place where that can be."""
    if isinstance(target, Tensor) and isinstance(source, Tensor):
        if name not in writes:
            return target
        return target.copy_(source) if target.shape == source.shape else copies.of(source)
    olds, news = parts_of(target), parts_of(source)
    if type(target) is not type(source) or olds is None or news is None:
        return copies.of(source)
    if not any(is_under(name, each) for each in writes):
        return target
    parts = {key: _adopt(olds.get(key), x, f"{name}.{key}", writes, copies) for key, x in news.items()}
    if isinstance(target, (list, collections.deque)):
        target.clear()
        target.extend(parts.values())
    elif isinstance(target, dict):
        target.update(parts)
    elif not isinstance(target, tuple):
        set_attributes(target, parts)
    elif any(part is not olds.get(key) for key, part in parts.items()):
        return copies.of(source)
    return target


class _Results(Copies):
    """What a child gives, in the types that the reference's would."""

    def __init__(self, child: Call, parents: Copies) -> None:
        super().__init__()
        self.origins, self._narrower = parents.origins, child.narrower

    def of_tensor(self, x: Tensor) -> Tensor:
        return super().of_tensor(x).to(self._narrower.get(id(x), x.dtype))


class Rehearsal:
    """One run. It changes nothing but its own copies."""

    def __init__(self, opened: OpenCall, cast: Cast, replaced: Mapping[int, Tensor] | None = None) -> None:
        self._opened, self._cast, self._copies = opened, cast, Copies(replaced)
        self._module = self._copies.of(opened.module)
        self._arguments = self._copies.of(opened.call.arguments.by_name)
        self._waiting: dict[int, collections.deque[Call]] = collections.defaultdict(collections.deque)
        self._observer: Observer = lambda *_: None
        self._counts: collections.Counter[str] = collections.Counter()
        self._sought: nn.Module | None = None
        self.stood_in: list[Call] = []
        for child in opened.standing_in():
            self._waiting[id(child.reference)].append(child)
            self._intercept(child.reference)

    def _intercept(self, reference: nn.Module) -> None:
        if id(reference) in self._opened.twins:
            twin = self._copies.of(self._opened.twins[id(reference)])
            vars(twin)[CALL] = functools.partial(self._stand_in, reference, twin)

    def _stand_in(self, reference: nn.Module, twin: nn.Module, /, *positional: Any, **keywords: Any) -> Any:
        waiting, arguments = self._waiting[id(reference)], Arguments.to(twin, positional, keywords)
        if not waiting and reference is self._sought:
            raise Reached(arguments)
        child = waiting.popleft() if waiting else None
        if (
            child is None
            or child in self._cast.run_anyway
            or not have_same_form(child.arguments.by_name, arguments.by_name)
        ):
            return twin._call_impl(*positional, **keywords)
        self.stood_in.append(child)
        label, given = self._label(child), tensors_by_name(child.arguments.by_name)
        for name, x in tensors_by_name(arguments.by_name).items():
            self._observer(f"{label}({name})", x, given[name], child)
        return self._take_effects(child, twin, arguments)

    def _label(self, child: Call) -> str:
        self._counts[child.name] += 1
        label = child.name.removeprefix(self._opened.call.name + ".")
        label = f"{STATE}.{label}" if label[:1].isdigit() else label
        return label + f"#{self._counts[child.name]}" * (self._counts[child.name] > 1)

    def _take_effects(self, child: Call, twin: nn.Module, arguments: Arguments) -> Any:
        effects = child.made if child.is_wrong or child in self._cast.with_lapses else child.meant
        copies = _Results(child, self._copies)
        for name, argument in arguments.by_name.items():
            if name in effects.after:
                _adopt(argument, effects.after[name], name, effects.writes, copies)
                if is_plain(argument) or name in effects.writes:
                    copies.alias(effects.after[name], argument)
        for name, value in effects.after[STATE].items():
            if any(is_under(f"{STATE}.{name}", each) for each in effects.writes):
                set_state(twin, name, copies.of(value))
        return copies.of(effects.after[OUTPUT])

    def _call(self) -> Any:
        positional, keywords = Arguments(self._arguments, self._opened.call.arguments.positional).split()
        return self._module(*positional, **keywords)

    def run(self, observer: Observer) -> dict[str, Any]:
        """Gives what Effects.after has."""
        self._observer = observer
        after = {OUTPUT: self._call(), **self._arguments, STATE: state_of(self._module)}
        theirs = tensors_by_name(self._opened.call.made.after)
        for name, x in tensors_by_name(after).items():
            observer(name, x, theirs.get(name), None)
        return after

    def origin_of(self, x: Tensor) -> Tensor | None:
        """For a tensor that is only handed on."""
        return x if is_shared(x) else self._copies.origin_of(x)

    def next_arguments_of(self, reference: nn.Module) -> Arguments | None:
        """What the reference gives to that child, after the calls so far."""
        self._sought = reference
        self._intercept(reference)
        try:
            self._call()
        except Reached as reached:
            return reached.arguments
        except Exception:  # The verdict on this module will say so.
            pass
        return None
