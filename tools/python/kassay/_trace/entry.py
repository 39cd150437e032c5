"""`check` and `reference` for a function or an nn.Module."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kassay import _core
from kassay._core import InputError
from kassay._results import Verdict
from kassay._trace import values
from kassay._trace.acceptance import ROUND_ONCE, ROUND_SOME, Acceptance
from kassay._trace.expectation import Expecting
from kassay._trace.judgement import judge
from kassay._trace.memory import MemoryLimit
from kassay._trace.outputs import flattened, for_the_judge, matched
from kassay._trace.subject import Subject


def _reject_overwritten(subject: Subject, outputs: list[tuple[str, Tensor]]) -> None:
    written = {(x.device, x.data_ptr()): name for name, x in outputs if x.numel()}
    for name, x in subject.tensors():
        if (
            x.layout == torch.strided
            and not x.is_nested
            and x.numel()
            and (x.device, x.data_ptr()) in written
        ):
            raise InputError(
                f"{written[x.device, x.data_ptr()]} is the memory of the input {name}, whose values may therefore "
                f"be gone: pass a copy of {name} from before the kernel ran"
            )


def check(
    function: Any,
    inputs: Any,
    outputs: Any,
    keywords: Mapping[str, Any],
    judging: _core.Judging,
    *,
    convention: str | None,
    allow: list[str],
    memory_limit: float | None,
) -> Verdict:
    subject = Subject(function, inputs, keywords, MemoryLimit(memory_limit))
    accepted, given = Acceptance.checked(convention, allow), flattened(outputs)
    _reject_overwritten(subject, given)
    program = subject.record()
    verdict, notes = judge(subject, program, matched(given, program), judging, accepted)
    data, details = verdict.report(subject.name)
    return Verdict(json.loads(data), details + "".join(f"  {note}\n" for note in notes))


def reference(
    function: Any, inputs: Any, keywords: Mapping[str, Any], memory_limit: float | None
) -> dict[str, dict[str, Tensor]]:
    """The fields of an Expectation for each output."""
    subject = Subject(function, inputs, keywords, MemoryLimit(memory_limit))
    device = next((x.device for _, x in subject.tensors()), torch.device("cpu"))
    expecting, expected = Expecting(subject), {}
    for output, centre, wide in zip(
        expecting.program.outputs, expecting.under(ROUND_ONCE), expecting.under(ROUND_SOME)
    ):
        dtype = values.NAMES[for_the_judge(output.own).dtype]
        _, lo, hi = values.stored_range(wide, dtype)
        value = values.stored_range(centre[:1], dtype)[0].to(output.own.dtype)
        parts = {
            "value": value,
            "exact": centre[0].clone(),
            "lo": lo.float(),
            "hi": hi.float(),
            "owned": torch.ones_like(lo, dtype=torch.bool),
        }
        expected[output.name] = {name: part.to(device) for name, part in parts.items()}
    return expected
