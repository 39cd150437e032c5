"""Follows one run of the candidate, and has each call of a module judged as it ends."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kassay._model.calls import (
    OUTPUT,
    STATE,
    Arguments,
    Call,
    Case,
    Effects,
    OpenCall,
    is_container,
    set_state,
    state_of,
)
from kassay._model.cases import gravity, inconclusive, skipped
from kassay._model.rehearsal import Cast, Rehearsal
from kassay._model.snapshots import Copies, Snapshot, changes, is_under, tensors_by_name
from kassay._model.survey import NotComparable
from kassay._model.verdicts import Standards, judge_call, stand_in_unjudged
from kassay._trace.progress import Progress
from kassay._trace.twins import CALL, UNCOMPILED, Twins, uncompiled

ROOT = "(root)"


def plain_name(name: str) -> str:
    """torch.compile's wrapper adds nothing to it."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def _modules_by_name(model: nn.Module) -> dict[str, nn.Module]:
    """A module that is used in several places has several names."""
    modules: dict[str, nn.Module] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        modules.setdefault(plain_name(name), module)
    return modules


def _is_compiled(module: nn.Module) -> bool:
    marks = getattr(getattr(module, "forward", None), "__dict__", {})
    is_forward = UNCOMPILED in marks and not marks.get("_torchdynamo_disable")
    return is_forward or uncompiled(module) is not module or vars(module).get(CALL) is not None


def _join(*names: str) -> str:
    return ".".join(filter(None, names))


class Watch:
    def __init__(
        self, reference: nn.Module, candidate: nn.Module, standards: Standards, progress: Progress
    ) -> None:
        self._references, self._modules = _modules_by_name(reference), _modules_by_name(candidate)
        self._standards, self._progress = standards, progress
        self._gpus = list({x.device for x in candidate.parameters() if x.is_cuda})
        self._latest: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        # For each call that has begun: its name, and the call or why it cannot be judged.
        self._stack: list[tuple[str, OpenCall | str]] = []
        self._is_busy = False  # The reference may reach modules of the candidate.
        self._cases: dict[str, Case] = {}
        # To look inside one would cut its graph up, and judge other code than the caller runs.
        self._compiled = [name for name, module in self._modules.items() if _is_compiled(module)]

    def run(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Case]:
        with self._watching({name: x for name, x in self._modules.items() if self._whole_of(name) is None}):
            self._modules[""](*positional, **keywords)
        self._cases.setdefault("", inconclusive("its call did not go through nn.Module's"))
        # Containers are never called, and a module with several names has one case.
        called = {self._modules[name] for name in self._cases}
        return [
            (self._cases.get(name) or self._unseen(name))
            | {"id": name or ROOT, "op": type(self._references.get(name, module)).__name__}
            for name, module in self._modules.items()
            if name in self._cases or (module not in called and not is_container(module))
        ]

    def _whole_of(self, name: str) -> str | None:
        return next((x for x in self._compiled if x != name and (not x or is_under(x, name))), None)

    def _unseen(self, name: str) -> Case:
        whole = self._whole_of(name)
        return skipped("it was not called" if whole is None else f"it is compiled into {whole or ROOT}")

    @contextlib.contextmanager
    def _watching(self, modules: Mapping[str, nn.Module]) -> Iterator[None]:
        """Not by hooks, since some modules leave their fast path if they have any."""
        names: dict[nn.Module, list[str]] = {}
        for name, module in modules.items():
            names.setdefault(module, []).append(name)
        with contextlib.ExitStack() as undoing:
            for module, its_names in names.items():
                attributes = vars(module)
                own = attributes.get(CALL)
                undoing.callback(*((attributes.update, {CALL: own}) if own else (attributes.pop, CALL)))
                attributes[CALL] = functools.partial(self._call, its_names, module, own or module._call_impl)
            yield

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """For work of ours, which must leave no mark on the candidate's run."""
        with contextlib.ExitStack() as undoing:
            self._is_busy = True
            undoing.callback(setattr, self, "_is_busy", False)
            undoing.enter_context(torch.random.fork_rng(devices=self._gpus))
            # Autocast would keep a copy of each twin's weights.
            undoing.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            # Hooks gather results in such variables, as Hugging Face's do hidden states.
            for variable, value in contextvars.copy_context().items():
                if isinstance(value, (dict, list)):
                    undoing.callback(variable.reset, variable.set(Twins({}).of(value)))
            yield

    def _call(
        self,
        names: list[str],
        module: nn.Module,
        call: Callable[..., Any],
        /,
        *positional: Any,
        **keywords: Any,
    ) -> Any:
        if torch.compiler.is_compiling() or self._is_busy:
            return call(*positional, **keywords)
        inside = f"{self._stack[-1][0]}.".lstrip(".") if self._stack else ""
        name = next((name for name in names if name.startswith(inside)), names[0])
        with self._aside():
            live, opened = self._begin(name, uncompiled(module), positional, keywords)
            is_whole = name in self._compiled and self._whole_of(name) is None
            source = Snapshot(self._latest).of((module, positional, keywords)) if is_whole else None
        self._stack.append((name, opened))
        try:
            returned = call(*positional, **keywords)
        finally:
            self._stack.pop()
        self._progress.say(f"{name or ROOT}, module {len(self._cases) + 1} of {len(self._modules)}")
        if isinstance(opened, str):
            self._pass_on(name, opened, [])
            return returned
        with self._aside():
            after = {**live, STATE: state_of(uncompiled(module)), OUTPUT: returned}
            has_wrong_source = source and self._look_inside(name, *source)
            self._end(opened, Snapshot(self._latest).of(after), bool(has_wrong_source))
        return returned

    def _parent(self) -> OpenCall | None:
        return next((each for _, each in reversed(self._stack) if isinstance(each, OpenCall)), None)

    def _begin(
        self, name: str, module: nn.Module, positional: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[dict[str, Any], OpenCall | str]:
        if name not in self._references:
            return {}, "the reference has no module of this name"
        reference, snapshot = self._references[name], Snapshot(self._latest)
        try:
            live = Arguments.to(reference, positional, keywords)
        except TypeError as error:
            return {}, f"the reference does not take its arguments ({error})"
        if any(x.is_nested for x in tensors_by_name(live.by_name).values()):
            return {}, "it is given a nested tensor"
        given = Arguments(snapshot.of(live.by_name), live.positional)
        call = Call(name, reference, given)
        parent = None if given.are_only_activations(reference) else self._parent()
        if parent:
            # A call that the reference does not make has the settings of the last that it does.
            earlier = (
                x.arguments for x in reversed(parent.children) if x.reference is reference and x.unlike
            )
            call.take_settings(Rehearsal(parent, Cast()).next_arguments_of(reference) or next(earlier, given))
        twins = {id(each): snapshot.of(each) for each in reference.modules() if each is not reference}
        return live.by_name, OpenCall(
            call, given, snapshot.of(reference), snapshot.of(state_of(module)), twins
        )

    def _look_inside(self, name: str, twin: nn.Module, positional: Any, keywords: Mapping[str, Any]) -> bool:
        """Runs a copy of a compiled module uncompiled. Only its faults say anything of the compiled one."""
        kept, compiled, parent = self._cases, self._compiled, self._parent()
        earlier = list(parent.children if parent else ())
        twin, positional, keywords = Copies().of((twin, positional, keywords))
        self._cases, self._compiled, self._is_busy = dict(kept), [], False
        try:
            modules = {_join(name, inner): x for inner, x in _modules_by_name(twin).items()}
            with self._watching(modules), torch.compiler.set_stance("force_eager"):
                twin(*positional, **keywords)
        finally:
            found, self._cases, self._compiled, self._is_busy = self._cases, kept, compiled, True
        if parent:
            parent.children = earlier
        faults = {x: case for x, case in found.items() if x in modules and case["status"] == "fail"}
        kept |= faults
        return bool(faults)

    def _end(self, opened: OpenCall, after: dict[str, Any], has_wrong_source: bool) -> None:
        call, parent = opened.call, self._parent()
        writes = changes({**opened.given.by_name, STATE: opened.state}, after | {OUTPUT: None})
        call.made = Effects(after, writes)
        # What the call changes, such as a cache, is an input. Any other state is the reference's own to have.
        own = state_of(opened.module)
        for name, before in opened.state.items():
            if name in own and any(is_under(f"{STATE}.{name}", each) for each in writes):
                set_state(opened.module, name, before)
        try:
            verdicts = stand_in_unjudged(opened) if has_wrong_source else judge_call(opened, self._standards)
        except NotComparable as error:
            return self._pass_on(call.name, str(error), opened.children)
        for name, case in verdicts:
            self._note(name, case)
        for name in list(after[STATE]):
            if not any(is_under(f"{STATE}.{name}", each) for each in call.meant.writes | writes):
                del after[STATE][name]
        if parent:
            parent.children.append(call)
        for lapse in () if parent else call.lapses:
            if lapse.at_root:
                self._note(lapse.blame.module, lapse.at_root)

    def _pass_on(self, name: str, reason: str, children: list[Call]) -> None:
        parent = self._parent()
        if parent is None:
            return self._note(name, inconclusive(reason))
        parent.children += children
        self._note(name, skipped(f"{reason}, so it counts as part of {parent.call.name or ROOT}"))

    def _note(self, name: str, case: Case) -> None:
        """Of a module's calls the worst stands."""
        if name not in self._cases or gravity(case) > gravity(self._cases[name]):
            self._cases[name] = case
