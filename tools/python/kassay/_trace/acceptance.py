"""Which ways of rounding count as right: `convention` and `allow`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kassay import _core

ROUND_ONCE, AS_WRITTEN, ROUND_SOME = SETS = ("round-once", "as-written", "round-some")
_TIES_AWAY, _TRUNCATE = "ties-away", "truncate"


class Acceptance(NamedTuple):
    only: str  # the one set of roundings that is accepted; empty for any
    modes: list[str]  # of Plan

    @staticmethod
    def of(conventions: Sequence[str], allow: Sequence[str]) -> Acceptance:
        """All the conventions have the same way with ties. Allowances for other ops are passed over."""
        parts = {part for convention in conventions for part in convention.split("+")}
        modes = [_TIES_AWAY] if _TIES_AWAY in parts else [""] if parts else ["", _TIES_AWAY]
        only = "" if ROUND_SOME in parts else next((name for name in SETS if name in parts), "")
        return Acceptance(only, modes + [_TRUNCATE] * (_TRUNCATE in allow))

    @staticmethod
    def checked(convention: str | None, allow: Sequence[str]) -> Acceptance:
        known = [*SETS, _TIES_AWAY, *(f"{name}+{_TIES_AWAY}" for name in SETS)]
        if convention and convention not in known:
            _core.reject_unknown("convention of a reference", convention, known)
        for name in allow:
            if name != _TRUNCATE:
                _core.reject_unknown("allowance of a reference", name, [_TRUNCATE])
        return Acceptance.of([convention] if convention else [], allow)
