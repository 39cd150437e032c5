"""Judges the arithmetic that one call of a module does itself."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kassay import _core
from kassay._core import InputError
from kassay._kernel import Unsupported
from kassay._model.calls import Blame, Case, OpenCall
from kassay._model.cases import case_of, failed, inconclusive, passed, skipped
from kassay._model.lapses import lapses_that_explain, note_effects
from kassay._model.rehearsal import Cast, Rehearsal
from kassay._model.survey import NotComparable, Survey
from kassay._trace.acceptance import Acceptance
from kassay._trace.judgement import judge
from kassay._trace.memory import MemoryLimit
from kassay._trace.subject import Subject
from kassay._trace.values import as_bytes


@dataclass(frozen=True)
class Standards:
    judging: _core.Judging
    accepted: Acceptance
    limit: MemoryLimit
    habits: dict[type, set[Any]] = field(default_factory=dict)  # Subject.habit, by the reference's class


class _Alone(Subject):
    """The module as a reference, whose outputs are the tensors that the survey found it to compute."""

    def __init__(self, opened: OpenCall, survey: Survey, limit: MemoryLimit) -> None:
        positional, keywords = opened.call.arguments.split()
        super().__init__(opened.module, positional, keywords, limit)
        self.name = opened.call.name or self.name
        self._opened, self._cast, self._wanted = opened, survey.cast, survey.computed
        self._stood_in = {child.name for child in survey.rehearsal.stood_in}

    def _is_own(self, name: str) -> bool:
        whole = f"{self._opened.call.name}.{name}".lstrip(".")
        return not any(whole.startswith(f"{child}.") for child in self._stood_in)

    def tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, x) for name, x in super().tensors() if self._is_own(name)]

    def numbers(self) -> list[tuple[str, float]]:
        return [(name, x) for name, x in super().numbers() if self._is_own(name)]

    def _isolated(self, replaced: Mapping[int, Tensor]) -> Callable[[], Any]:
        rehearsal, outputs = Rehearsal(self._opened, self._cast, replaced), {}

        def keep(name: str, own: Tensor, *_: object) -> None:
            if name in self._wanted:
                outputs[name] = own.to(self._wanted[name].dtype, copy=True)

        def run() -> dict[str, Tensor]:
            rehearsal.run(keep)
            if outputs.keys() != self._wanted.keys():
                raise Unsupported("the reference does not call the same modules each time")
            return {name: outputs[name] for name in self._wanted}

        return run


def _judged(opened: OpenCall, survey: Survey, standards: Standards) -> Case:
    if survey.misfits:
        return failed(*next(iter(survey.misfits.items())))
    case = _tried(opened, survey, standards) if survey.differs else passed(survey.sizes)
    return inconclusive(survey.doubt) if survey.doubt and case["status"] != "fail" else case


def _tried(opened: OpenCall, survey: Survey, standards: Standards) -> Case:
    subject = _Alone(opened, survey, standards.limit)
    subject.habit = standards.habits.setdefault(type(opened.module), set())
    try:
        outputs = [as_bytes(x).cpu() for x in survey.computed.values()]
        verdict, notes = judge(subject, subject.record(), outputs, standards.judging, standards.accepted)
    except (Unsupported, InputError) as error:
        return inconclusive(str(error))
    case = case_of(verdict) | {"named": True}
    if case["inconclusive"]:
        case["reason"] = "; ".join([case["reason"], *notes[:2]])
    return case


def _right_as_a_whole(opened: OpenCall, survey: Survey, standards: Standards) -> tuple[Case, Survey] | None:
    """A child may be given something else, such as the same rows in another order, or may give a view. Then the
    results still agree."""
    children = opened.standing_in()
    first = next((i for i, child in enumerate(children) if child in survey.far), 0)
    for start in dict.fromkeys((first, 0)) if children else ():
        with contextlib.suppress(NotComparable):
            whole = Survey(opened, Cast(children[start:]))
            if not whole.far and (case := _judged(opened, whole, standards))["status"] == "pass":
                return case, whole
    return None


def _with_children(opened: OpenCall, standards: Standards) -> tuple[Case, list[Blame]]:
    survey, blames = Survey(opened, Cast()), list[Blame]()
    if not survey.agrees() and (explained := lapses_that_explain(opened)):
        blames, survey = explained
    whole = _right_as_a_whole(opened, survey, standards) if survey.far else None
    case, survey = whole or (_judged(opened, survey, standards), survey)
    note_effects(opened, survey)
    wrong = [x.name for x in opened.standing_in() if x.is_wrong and x not in survey.rehearsal.stood_in]
    if case["status"] == "fail" and wrong:
        case = inconclusive(f"its own arithmetic cannot be told from that of {wrong[0]}, which is wrong")
    excused = next((x for x in opened.children if x.excused), None)
    if case["status"] == "fail" and excused and excused.excused:
        hint = (
            f"It does not give {excused.name} the reference's {', '.join(excused.unlike)}. "
            f"If it need not, {excused.excused.module} is wrong."
        )
        case["diagnosis"] = f"{hint}\n{case['diagnosis']}".rstrip()
    return case | {"absent": list(survey.absent)}, blames


def _without_excuse(opened: OpenCall) -> list[Blame]:
    """No mask is no fault of the parent's, if a like child has done right without one."""
    blames = []
    right = [x for x in opened.children if x.lacks_tensors and not (x.excused or x.is_wrong)]
    able = {(type(x.reference), x.unlike) for x in right}
    for child in opened.children:
        if child.excused and (type(child.reference), child.unlike) in able:
            blames.append(child.excused)
            child.excused, child.is_wrong = None, True
    return blames


def judge_call(opened: OpenCall, standards: Standards) -> list[Blame]:
    """Its own case, and any that it shows for modules inside it. Raises NotComparable."""
    call, inside = opened.call, _without_excuse(opened)
    settled = call.arguments
    try:
        case, blames = _with_children(opened, standards)
    except NotComparable:
        if settled is opened.given:
            raise
        call.arguments = settled = opened.given
        case, blames = _with_children(opened, standards)
    call.is_wrong = case["status"] == "fail" or bool(blames or inside)
    if case["status"] == "fail" and settled is not opened.given:
        # If it is right with the settings that it was given, then whoever gave those is not.
        call.arguments = opened.given
        with contextlib.suppress(NotComparable):
            own, own_blames = _with_children(opened, standards)
            if own["status"] == "pass":
                call.excused = next((x.excused for x in opened.children if x.excused), Blame(call.name, case))
                call.is_wrong, call.parts, case, blames = False, opened.standing_in(), own, own_blames
        call.arguments = settled
    return [Blame(call.name, case), *inside, *blames]


def stand_in_unjudged(opened: OpenCall) -> list[Blame]:
    """For a compiled module whose fault has been found. Raises NotComparable."""
    note_effects(opened, Survey(opened, Cast()))
    opened.call.is_wrong = True
    return [Blame(opened.call.name, skipped("it is compiled, and a module inside it is wrong"))]
