"""Results that a module drops, and arguments that only one side overwrites. Only a reader shows if they matter."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from kassay._model.calls import OUTPUT, Blame, Call, Case, Effects, Lapse, OpenCall
from kassay._model.cases import failed, inconclusive
from kassay._model.rehearsal import Cast
from kassay._model.snapshots import are_same, tensors_by_name
from kassay._model.survey import NotComparable, Survey
from kassay._trace.twins import Twins, like_tuple


def _completed(got: Any, own: Any) -> Any:
    """The candidate's result, with the reference's in its gaps."""
    if isinstance(got, (tuple, list)) and isinstance(own, (tuple, list)) and len(got) <= len(own):
        return like_tuple(own, [*map(_completed, got, own), *own[len(got) :]])
    if isinstance(got, dict) and isinstance(own, dict):
        whole = Twins({}).of(own)
        for key in own:
            whole[key] = _completed(got.get(key), own[key])
        return whole
    return own if got is None else got


def note_effects(opened: OpenCall, survey: Survey) -> None:
    """Sets what the call does when it stands in."""
    call, inner = opened.call, [lapse for child in survey.rehearsal.stood_in for lapse in child.lapses]
    after, call.lapses = dict(call.made.after), []
    owns, gots = (tensors_by_name(each[OUTPUT], OUTPUT) for each in (survey.after, after))
    call.narrower = {id(x): owns[name].dtype for name, x in gots.items() if name in owns}

    def note(tensor: Tensor, name: str, message: str, at_root: Case | None) -> None:
        own = Lapse(tensor, Blame(call.name, failed(name, f"{message}, and that is read later")), at_root)
        call.lapses.append(next((each for each in inner if are_same(each.tensor, tensor)), own))

    for name, own in survey.absent.items():
        message = f"it does not return the reference's {name}"
        note(own, name, message, inconclusive(message))
    if survey.absent:
        after[OUTPUT] = _completed(after[OUTPUT], survey.after[OUTPUT])
    for name, own in survey.unwritten.items():
        returned = next((gots.get(each) for each, x in owns.items() if x is own), None)
        after[name] = own if returned is None else returned
        message = f"it does not write to {name}, as the reference does"
        note(after[name], name, message, failed(name, message) if returned is None else None)
    overwritten = (call.made.writes - survey.writes) & tensors_by_name(opened.given.by_name).keys()
    for name, got in tensors_by_name(call.made.after).items():
        if name in overwritten:
            message = f"it overwrites {name}, which the reference leaves as it is"
            note(got, name, message, None if name in after else failed(name, message))
    call.meant = Effects(after, survey.writes)


def lapses_that_explain(opened: OpenCall) -> tuple[list[Blame], Survey] | None:
    """If the reference does just what the candidate did, once the children have their lapses."""

    def agreeing(children: list[Call]) -> Survey | None:
        try:
            survey = Survey(opened, Cast(with_lapses=children))
        except NotComparable:
            return None
        return survey if survey.agrees() else None

    lapsed = [child for child in opened.standing_in() if child.lapses]
    if not lapsed or not (survey := agreeing(lapsed)):
        return None
    for child in list(lapsed):
        if fewer := agreeing([each for each in lapsed if each is not child]):
            lapsed.remove(child)
            survey = fewer
    return [lapse.blame for child in lapsed for lapse in child.lapses], survey
