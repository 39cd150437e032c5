"""The cases of a report that no trial gives."""

from __future__ import annotations

import json
from collections.abc import Mapping

from kassay import _core
from kassay._model.calls import Case
from kassay._trace.judgement import SAME_BITS


def case_of(verdict: _core.ArrayVerdict) -> Case:
    case: Case = json.loads(verdict.report("")[0])
    return case


def passed(sizes: Mapping[str, int]) -> Case:
    return case_of(_core.plain_pass(SAME_BITS, list(sizes.items())))


def skipped(reason: str) -> Case:
    return passed({}) | {"status": "skip", "reason": reason, "convention": "", "conventions": []}


def inconclusive(reason: str) -> Case:
    return skipped(f"inconclusive: {reason}") | {"inconclusive": reason, "named": True}


def failed(tensor: str, message: str) -> Case:
    finding = {"test": "interface", "tensor": tensor, "message": message}
    return skipped(message) | {"status": "fail", "findings": [finding]}


def gravity(case: Case) -> int:
    """A call that is skipped is judged with its parent, or has nothing to judge."""
    return 3 if case["status"] == "fail" else 2 if case["inconclusive"] else int(case["status"] == "pass")
