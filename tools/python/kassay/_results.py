"""Verdicts and reports. Their fields are those of the JSON report."""

from __future__ import annotations

import json
import os
import sys
import unittest
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kassay import _core


@dataclass(frozen=True)
class Finding:
    """One reason to fail: the test that failed, on which tensor, and how."""

    test: str
    tensor: str
    message: str


class CaseResult:
    """What became of one case. It is true if the case passed."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = data
        self.id: str = data["id"]
        self.op: str = data["op"]
        self.status: str = data["status"]
        self.ok: bool = self.status == "pass"
        self.reason: str = data["reason"]
        self.convention: str = data["convention"]
        self.conventions: list[str] = data["conventions"]
        self.diagnosis: str = data["diagnosis"]
        self.repro: str = data["repro"]
        self.findings = [Finding(f["test"], f["tensor"], f["message"]) for f in data["findings"]]
        # By output: the smallest relative error of all of it that would have been caught.
        self.resolution: dict[str, float] = {o["name"]: float(o["resolution"]) for o in data["outputs"]}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        detail = self.convention if self.ok else self.reason
        return f"<{self.status} {self.id}: {detail}>"


class Verdict(CaseResult):
    """The result of `check`: its status is "pass", "fail" or "inconclusive". As text it is the whole verdict."""

    def __init__(self, data: Mapping[str, Any], details: str, meanings: str | None = None) -> None:
        # A run skips both what shows nothing and what is rightly empty.
        status = "fail" if data["findings"] else "inconclusive" if data["inconclusive"] else "pass"
        reason = data["reason"] if data["findings"] else data["inconclusive"]
        super().__init__({**data, "status": status, "reason": reason})
        if meanings is None:
            meanings = _core.meanings_for_a_reference(self.conventions if self.ok else [self.convention])
        self._details = details + meanings

    def __str__(self) -> str:
        if self.ok:
            heading = f"is right: {', '.join(self.conventions)}"
        elif self.status == "inconclusive":
            heading = "was not judged: nothing failed, but that shows too little"
        else:
            heading = f"is wrong (closest convention: {self.convention or 'none'})"
        return f"{self.op} {heading}\n{self._details}".rstrip()


class Report:
    """The result of `verify`. It is true where the command would exit 0."""

    def __init__(self, text: str, max_skipped: int | None = None) -> None:
        self._json = text
        self.data: dict[str, Any] = json.loads(text)
        self.complete: bool = self.data["complete"]
        self.cases = [CaseResult(case) for case in self.data["cases"]]
        self.passed = [case for case in self.cases if case.status == "pass"]
        self.failed = [case for case in self.cases if case.status == "fail"]
        self.skipped = [case for case in self.cases if case.status == "skip"]
        self._max_skipped = len(self.cases) if max_skipped is None else max_skipped
        self._skips_too_many = len(self.skipped) > self._max_skipped
        self.ok: bool = _core.exit_status(text) == 0 and not self._skips_too_many
        # For each op, the conventions that explain all of its passing cases.
        self.conventions: dict[str, list[str]] = self.data.get("conventions", {})

    def assert_ok(self) -> None:
        """Fails a test with the report as its message. A single case that was declined skips the test."""
        __tracebackhide__ = True
        if len(self.cases) == len(self.skipped) == 1 and not self._skips_too_many:
            case = self.skipped[0]
            if not case.data["blame"] and not case.data["inconclusive"]:
                raise unittest.SkipTest(case.reason)
        if not self.ok:
            raise failure(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JUnit for a path that ends in .xml, a page for .html, Markdown for .md, and otherwise JSON."""
        _core.save_report(self._json, os.fspath(path), self._max_skipped)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        excess = "\nMore cases were skipped than max_skipped allows." if self._skips_too_many else ""
        return _core.format_report(self._json).rstrip() + excess

    def __repr__(self) -> str:
        return f"<Report: {len(self.passed)} passed, {len(self.failed)} failed, {len(self.skipped)} skipped>"


def failure(result: Verdict | Report) -> AssertionError:
    """Marked, so that the pytest plugin can tell it from the test's own assertions."""
    error = AssertionError(str(result))
    vars(error)["is_kassay_failure"] = True
    return error


def tell_pytest(
    heading: str,
    is_local: bool,
    cases: list[dict[str, Any]],
    with_smallest: Callable[[], list[dict[str, Any]]] | None = None,
) -> None:
    if plugin := sys.modules.get("pytest_kassay"):
        plugin.note(plugin.Judged(heading, is_local, cases, with_smallest))


def summarise(cases: Iterable[Mapping[str, Any]]) -> str:
    """As the command sums up a run."""
    return _core.summarise([json.dumps(case) for case in cases]).strip()


class DeviceLost(RuntimeError):
    """This process can use the device no more. `report` has the cases so far; the last one lost it."""

    def __init__(self, report: Report, cause: str) -> None:
        last = report.cases[-1]
        super().__init__(
            f"the device was lost in {last.id}: {cause}\n{last.reason}\n"
            "`verify --kernel MODULE:FUNCTION` goes on past such a case, in a new process."
        )
        self.report = report
        self.case = last.id
        self._cause = cause

    def __reduce__(self) -> tuple[type[DeviceLost], tuple[Report, str]]:
        """It is pickled on its way out of a process pool."""
        return type(self), (self.report, self._cause)
