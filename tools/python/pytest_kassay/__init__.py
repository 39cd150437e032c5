"""Ends a pytest run with kassay's summary: failures grouped by cause, what they share, and the smallest case.

pytest loads this in every run, so it is a package of its own and imports kassay only once a test has.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import pytest

# A case's result, as in the JSON report.
Case = dict[str, Any]


@dataclass
class Judged:
    """One call of `verify` or `check`."""

    heading: str  # Calls with the same heading are summed up together.
    is_local: bool  # Another test may mean another kernel by the same heading.
    cases: list[Case]
    with_smallest: Callable[[], list[Case]] | None = None  # Runs the kernel on smaller cases.


_judged: list[Judged] | None = None  # by the test that is running
_SHRUNK = pytest.StashKey[set[tuple[str, ...]]]()


def note(judged: Judged) -> None:
    if _judged is not None:
        _judged.append(judged)


def _failures(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case["status"] == "fail"]


def _for_the_summary(item: pytest.Item, judged: Judged) -> tuple[str, list[Case]]:
    """Shrinks the first failure of each kind here, while the test's fixtures are still in place."""
    heading = judged.heading + (f" in {item.nodeid.partition('[')[0]}" if judged.is_local else "")
    kinds = {
        (heading, case["op"], case["findings"][0]["test"], *(c["key"] for c in _causes(case)[:1]))
        for case in _failures(judged.cases)
    }
    shrunk, cases = item.config.stash.setdefault(_SHRUNK, set()), judged.cases
    if judged.with_smallest is not None and not kinds <= shrunk:
        shrunk |= kinds
        # The kernel may end a test from within, on a shape that the test never gave it.
        with contextlib.suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
            cases = judged.with_smallest()
    # A verdict on the caller's own tensors has no id but its test's.
    own = {"id": item.nodeid}
    return heading, [case if case["repro"] else case | own for case in cases]


def _causes(case: Case) -> list[Any]:
    return [cause for cause in case.get("grounds", {}).get("causes", []) if cause["sentence"]]


def pytest_runtest_setup() -> None:
    global _judged
    _judged = []


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    global _judged
    report = (yield).get_result()
    if report.when == "setup":
        return
    # Each subtest has a report of its own, before its test's.
    calls, _judged = _judged or [], None if report.when == "teardown" else []
    # A test that passes although a verdict failed expected that.
    kept = [judged for judged in calls if report.failed or not _failures(judged.cases)]
    # Attributes of a report reach the controller of pytest-xdist too.
    report.kassay = [_for_the_summary(item, judged) for judged in kept]
    raised = call.excinfo.value if call.excinfo else None
    failures = [case for judged in kept for case in _failures(judged.cases)]
    if failures and getattr(raised, "is_kassay_failure", False):
        report.kassay_reason = failures[0]["reason"].partition("\n")[0]


def _failed_runs(reporter: pytest.TerminalReporter) -> dict[str, list[Case]]:
    runs: dict[str, list[Case]] = defaultdict(list)
    for outcome in ("failed", "passed", "skipped"):
        for report in reporter.stats.get(outcome, []):
            for heading, cases in getattr(report, "kassay", ()):
                runs[heading] += cases
    return {heading: cases for heading, cases in runs.items() if _failures(cases)}


class _Summary:
    """Wraps pytest's own summary, which prints each traceback, calls the plugins, and then lists the failures."""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_around(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, Any, None]:
        reporter, config = terminalreporter, terminalreporter.config
        runs, failed = _failed_runs(reporter), reporter.stats.get("failed", [])
        explained = [report for report in failed if hasattr(report, "kassay_reason")]
        self._failed = list(failed)
        is_folded = len(explained) > 1 and config.option.verbose < 1
        if is_folded:
            failed[:] = [report for report in failed if not hasattr(report, "kassay_reason")]
            for report in explained:  # In CI, pytest's list of failures has the whole of each message.
                if crash := getattr(report.longrepr, "reprcrash", None):
                    crash.message = report.kassay_reason
        yield
        if not runs:
            return
        from kassay._results import summarise

        reporter.section("kassay")
        reporter.line("\n\n".join(f"{heading}\n{summarise(cases)}" for heading, cases in runs.items()))
        if is_folded:
            reporter.line(f"This stands for the tracebacks of {len(explained)} tests; -v shows each.")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.stats.get("failed", [])[:] = self._failed


def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.pluginmanager.register(_Summary())
