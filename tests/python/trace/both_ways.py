"""Makes every check a full one, and holds the short cut to its verdict."""

import contextlib
from unittest import mock

from kassay._trace import judgement


@contextlib.contextmanager
def short_cut_checked():
    plainly_met = judgement._plainly_met

    def judge(subject, program, outputs, judging, accepted):
        with mock.patch.object(judgement, "_plainly_met", return_value=None):
            verdict, notes = judgement.judge(subject, program, outputs, judging, accepted)
        if verdict.status == "fail" and not judging.has_tolerance:
            trials = judgement.Trials(program, outputs, judging, subject.limit, lambda _: None)
            assert not plainly_met(trials, accepted), f"the short cut accepts {verdict.findings}"
        return verdict, notes

    with mock.patch("kassay._trace.entry.judge", judge):
        yield
