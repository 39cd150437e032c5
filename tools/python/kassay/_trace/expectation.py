"""What a reference expects where there are no outputs to go by."""

from __future__ import annotations

import torch
from torch import Tensor

from kassay._trace import values
from kassay._trace.acceptance import AS_WRITTEN, ROUND_ONCE
from kassay._trace.audit import Auditor
from kassay._trace.evaluation import Evaluator
from kassay._trace.program import Plan
from kassay._trace.progress import Progress
from kassay._trace.subject import Subject


class Expecting:
    def __init__(self, subject: Subject) -> None:
        self._progress = Progress(subject.name)
        with self._progress:
            self.program = subject.record(Auditor(subject.limit, self._progress.tick))
        self._evaluator = Evaluator(self.program, None, subject.limit, self._progress.tick)

    def under(self, convention: str, mode: str = "") -> list[Tensor]:
        if convention == ROUND_ONCE:
            plan = Plan({}, mode)
        else:
            plan = self.program.as_written(mode) if convention == AS_WRITTEN else self.program.hull(mode)
        with self._progress:
            expected, doubt = self._evaluator.expect(plan)
        return (
            [values.unjudged_where(torch.tensor(True, device="cpu"), x) for x in expected]
            if doubt
            else expected
        )
