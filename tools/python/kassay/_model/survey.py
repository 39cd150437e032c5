"""A plain run of a module of the reference, with no trace: what there is to judge, and whether it differs at all."""

from __future__ import annotations

import reprlib

from torch import Tensor

from kassay._errors import headline_of
from kassay._model.calls import OUTPUT, STATE, Call, OpenCall, state_of
from kassay._model.rehearsal import Cast, Rehearsal
from kassay._model.snapshots import are_equal, are_same, is_under, others_by_name, tensors_by_name

# No rounding moves a tensor so far, relative to its size.
_FAR = 0.25


class NotComparable(Exception):
    """The two modules do not take or give the same things."""


def _misfit(name: str, own: Tensor, got: Tensor) -> str:
    """A wider type holds what the reference gives."""
    if own.shape != got.shape:
        return f"{name} has the shape {list(got.shape)}, but the reference's has {list(own.shape)}"
    is_narrower = (
        own.is_floating_point() and own.dtype != got.dtype and own.element_size() >= got.element_size()
    )
    if is_narrower or own.is_floating_point() != got.is_floating_point():
        return f"{name} has the dtype {got.dtype}, but the reference's has {own.dtype}"
    return ""


class Survey:
    def __init__(self, opened: OpenCall, cast: Cast) -> None:
        """Raises NotComparable."""
        self.cast, self.rehearsal = cast, Rehearsal(opened, cast)
        self._arguments = opened.call.arguments.by_name
        self._before = {**self._arguments, STATE: state_of(opened.module)}
        self._tensors_before = tensors_by_name(self._before)
        self._seen: list[
            tuple[Tensor, Tensor, Tensor]
        ] = []  # the reference's, its values then, the candidate's
        self.sizes: dict[str, int] = {}
        self.computed: dict[str, Tensor] = {}  # the candidate's, for what the module does not just hand on
        self.differs = False
        self.misfits: dict[str, str] = {}
        self.doubt = ""
        self.writes: set[str] = set()
        # The reference's results that the candidate lacks, and its arguments that the candidate leaves as they were.
        self.absent: dict[str, Tensor] = {}
        self.unwritten: dict[str, Tensor] = {}
        # The children that are given something quite else; None for the results.
        self.far: set[Call | None] = set()
        try:
            self.after = self.rehearsal.run(self._observe)
        except Exception as error:
            raise NotComparable(f"the reference does not take its inputs ({headline_of(error)})") from error
        for name, misfit in self.misfits.items():
            if is_under(OUTPUT, name):
                raise NotComparable(misfit)
        if self.absent and not any(is_under(OUTPUT, name) for name in self.sizes):
            raise NotComparable(f"it does not return the reference's {next(iter(self.absent))}")
        self._compare_others(others_by_name(opened.call.made.after))

    def agrees(self) -> bool:
        """Bit for bit."""
        return not (self.differs or self.misfits or self.doubt)

    def _observe(self, name: str, own: Tensor, got: Tensor | None, child: Call | None) -> None:
        origin, is_result = self.rehearsal.origin_of(own), is_under(OUTPUT, name)
        if child is None and not is_result:
            before = self._tensors_before.get(name)
            if origin is not None and (origin is before or origin is own):
                return
            self.writes.add(name)
            if got is None and is_under(STATE, name):
                return
            if name in self._arguments and got is before:
                self.unwritten[name] = own
                return
        if got is None and is_result:
            self.absent[name] = own
        elif got is None:
            self.misfits[name] = f"{name} was not written"
        elif misfit := _misfit(name, own, got):
            self.misfits[name] = misfit
            self.far.add(child)
        else:
            self._compare(name, own, got, child, origin is not None)

    def _compare(self, name: str, own: Tensor, got: Tensor, child: Call | None, is_handed_on: bool) -> None:
        is_same = are_same(own.to(got), got)
        if child is None or not (is_same and is_handed_on):
            self.sizes[name] = got.numel()
        is_known = any(x is own and y is got and are_same(then, own) for x, then, y in self._seen)
        if not is_known and (not is_same or (got.is_floating_point() and not is_handed_on)):
            self._seen.append((own, got if is_same else own.clone(), got))
            self.computed[name] = got
        if not is_same:
            self.differs = True
            mine, theirs = own.to(got.device).float(), got.float()
            if not (mine - theirs).norm() <= _FAR * mine.norm():
                self.far.add(child)

    def _compare_others(self, theirs: dict[str, object]) -> None:
        """A count that the call keeps must be the same. For other numbers there is no rule."""
        before = others_by_name(self._before)
        for name, own in others_by_name(self.after).items():
            got, is_result = theirs.get(name), is_under(OUTPUT, name)
            if not is_result:
                if not isinstance(own, (int, float)) or own == before.get(name):
                    continue
                self.writes.add(name)
            if are_equal(own, got):
                self.sizes |= {name: 1} if is_result and "." not in name else {}
            elif got is not None or not is_under(STATE, name):
                difference = f"{name} is {reprlib.repr(got)}, but the reference's is {reprlib.repr(own)}"
                if isinstance(own, int) and not is_result:
                    self.misfits[name] = difference
                else:
                    self.doubt = self.doubt or f"{difference}, and only tensors can be judged"
