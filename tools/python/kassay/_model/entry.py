"""`check_model`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kassay import _core
from kassay._model.verdicts import Standards
from kassay._model.watch import Watch, plain_name
from kassay._options import make_judging
from kassay._results import Report
from kassay._trace.acceptance import Acceptance
from kassay._trace.memory import MemoryLimit
from kassay._trace.progress import Progress
from kassay._trace.twins import Twins


def _tensors_by_name(model: nn.Module) -> dict[str, Tensor]:
    return {
        plain_name(name): x
        for listed in (model.named_parameters, model.named_buffers)
        for name, x in listed(remove_duplicate=False)
    }


def _in_types_of(candidate: Mapping[str, Tensor], reference: nn.Module) -> nn.Module:
    """The reference as `.to` would leave it, with the candidate's dtypes and devices. Codes are no such dtype."""
    floats = {name: x for name, x in candidate.items() if x.is_floating_point() and x.element_size() > 1}
    usual = max(floats.values(), key=Tensor.numel, default=None)
    replaced = {}
    for name, x in _tensors_by_name(reference).items():
        like = floats.get(name, usual)
        if like is not None and id(x) not in replaced:
            is_converted = x.is_floating_point() and (name in floats or isinstance(x, nn.Parameter))
            replaced[id(x)] = x.detach().to(like.device, like.dtype if is_converted else x.dtype)
    twin: nn.Module = Twins(replaced).of(reference)
    return twin


def check_model(
    reference: nn.Module,
    candidate: nn.Module,
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    allow: list[str],
    memory_limit: float | None,
) -> Report:
    for role, model in (("reference", reference), ("candidate", candidate)):
        if not isinstance(model, nn.Module):
            raise TypeError(f"the {role} must be an nn.Module, not {type(model).__name__}")
    judging = make_judging(None, allow)
    judging.all_conventions = judging.resolution = False
    standards = Standards(judging, Acceptance.checked(None, allow), MemoryLimit(memory_limit))
    tensors, title = _tensors_by_name(candidate), type(candidate).__name__
    with Progress(title) as progress, torch.no_grad():
        watch = Watch(_in_types_of(tensors, reference), candidate, standards, progress)
        cases = watch.run(positional, keywords)
    device = next((str(x.device) for x in tensors.values()), "cpu")
    return Report(_core.report_of_modules([json.dumps(case) for case in cases], device, title, judging))
