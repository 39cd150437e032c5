"""Runs a suite on a callable, in this process."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kassay import _core
from kassay._core import InputError
from kassay._kernel import Kernel
from kassay._options import Names, Ops, make_judging, make_selection, ops_named
from kassay._ranks import Ranks, join_ranks
from kassay._results import DeviceLost, Report, tell_pytest
from kassay._target import Target, name_of

_SECONDS_TO_SHRINK = 5


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _reject_unknown_keywords(names: Iterable[str], ops: Iterable[str]) -> None:
    known = [
        name
        for name, keyword in inspect.signature(verify).parameters.items()
        if keyword.kind is keyword.KEYWORD_ONLY
    ]
    known += dict.fromkeys(parameter.name for op in ops for parameter in _core.find_op(op).parameters)
    for name in names:
        if name not in known:
            _core.reject_unknown("keyword", name, known)


def _check_exploring(op: Iterable[str], seconds: float, seed: int | None, world: int | None) -> None:
    if isinstance(seconds, bool) or not 0 < seconds <= 1e7:
        raise InputError(f"explore takes seconds, above 0 and up to 1e7, not {seconds!r}")
    if any("/" in name for name in op):
        raise InputError("explore draws its own cases: name ops, not case ids")
    if world is not None and seed is None:
        raise InputError("explore with rank= and world= needs a seed, the same in every process")


def _enlist(target: Target, ranks: Ranks, call: Mapping[str, object]) -> None:
    for op, caller in target.callers.items():
        if not _core.find_op(op).collective:
            raise InputError(f"{op} is no collective: verify it without rank= and world=")
        caller.on_refusal = ranks.note_refusal
    ranks.require_alike(call)


def verify(
    op: Ops,
    kernel: Callable[..., Any],
    *,
    device: object = "auto",
    suite: str | None = None,
    dtype: object = None,
    skip: Names = (),
    seed: int | None = None,
    explore: float | None = None,
    max_skipped: int | None = None,
    convention: str | None = None,
    allow: Names = (),
    statistics: bool = True,
    sample: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    ulp: float | None = None,
    inplace: Mapping[str, str] | None = None,
    may_alias: bool | None = None,
    deterministic: bool | None = None,
    graph: bool | None = None,
    inner_strides: bool | None = None,
    f32_input: bool | None = None,
    no_weight: bool | None = None,
    gate_and_up: bool | None = None,
    tensors: str | None = None,
    rank: int | None = None,
    world: int | None = None,
    **parameters: object,
) -> Report:
    """Runs the op's cases on `kernel`, with guard zones, poison, strides and repeat runs.

    `op` is op names, families, globs or ops of @kassay.op; or else case ids.
    The kernel gets the inputs, outputs and parameters
    that it names, and returns its outputs or writes into those that it was given.

    From `device` to `ulp`, the keywords are the flags of the `verify` command; `inplace` to `tensors` override
    what a Kernel declares; and any other sets that parameter of the op in every case.

    With `rank` and `world`, every process of torch.distributed makes this same call to check a collective, and
    each gets the whole report.

    Raises DeviceLost if a case leaves the GPU unusable.
    """
    declarations = _given(
        inplace=inplace,
        may_alias=may_alias,
        deterministic=deterministic,
        graph=graph,
        inner_strides=inner_strides,
        f32_input=f32_input,
        no_weight=no_weight,
        gate_and_up=gate_and_up,
        tensors=tensors,
    )
    declared = dataclasses.replace(kernel if isinstance(kernel, Kernel) else Kernel(kernel), **declarations)
    op = ops_named(op)
    _reject_unknown_keywords(_given(**parameters), make_selection(op, None, None, (), 0, {}).ops())
    if explore is not None:
        _check_exploring(op, explore, seed, world)
    if seed is None:
        seed = _core.fresh_seed() if explore else 0
    selection = make_selection(op, suite, dtype, skip, seed, parameters)
    judging = make_judging(convention, allow, statistics, (atol, rtol, ulp), sample)
    target = Target(name_of(declared), [declared], str(device), selection)
    ranks = join_ranks(rank, world)
    run = _core.Run(target, selection, judging, ranks, explore or 0)

    options = _given(device=target.device.name, seed=seed or None, convention=convention, allow=allow or None)
    options |= _given(statistics=None if statistics else False, sample=True if sample else None)
    options |= _given(atol=atol, rtol=rtol, ulp=ulp)
    spelled = {name: repr(value) for name, value in (options | declarations | parameters).items()}
    if ranks is not None:
        call = {"cases": run.ids(), "seed": int(seed), "convention": convention, "sample": bool(sample)}
        call |= _given(explore=explore)
        _enlist(target, ranks, call | {"parameters": selection.parameters})
        # One line must serve every process.
        spelled |= {"rank": "dist.get_rank()", "world": str(world)}
        spelled["device"] = repr("cpu" if target.device.name == "cpu" else "cuda")
    keywords = ", ".join(f"{name}={value}" for name, value in spelled.items())
    shown = target.name if target.name.isidentifier() else "kernel"

    def require_device() -> None:
        try:
            target.device.synchronize()
        except RuntimeError as error:
            raise DeviceLost(Report(run.report_json()), str(error).partition("\n")[0]) from None

    def rerun(case: str) -> str:
        return f"kassay.verify({case!r}, {shown}, {keywords})"

    def with_smallest() -> list[dict[str, Any]]:
        run.shrink(_SECONDS_TO_SHRINK)
        cases: list[dict[str, Any]] = json.loads(run.report_json())["cases"]
        for smallest in (case["smallest"] for case in cases if "smallest" in case):
            smallest["repro"] = rerun(smallest["id"])
        return cases

    for case in run.ids():
        if run.run_next(rerun(case)) != "pass":
            require_device()
    run.run_unlisted(rerun)
    require_device()
    run.examine()  # It may call the kernel on fresh shapes.
    require_device()
    report = Report(run.report_json(), max_skipped)
    name = getattr(declared.function, "__qualname__", "<unnamed>")
    # Shrinking ends by the clock, so ranks would not stay in step.
    can_shrink = report.failed and ranks is None
    tell_pytest(
        f"{target.name} ({keywords})",
        "<" in name,
        report.data["cases"],
        with_smallest if can_shrink else None,
    )
    return report
