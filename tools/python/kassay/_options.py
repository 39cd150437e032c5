"""Keyword arguments, as the core takes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from kassay import _core
from kassay._arrays import spelling
from kassay._core import InputError
from kassay._own.declaration import Op
from kassay._own.registry import name_for

# One name, several with commas between them, or a list.
Names = str | Iterable[str]
# The same for ops, which may be ones of the user's own.
Ops = str | Op | Iterable[str | Op]


def names_of(names: object) -> list[str]:
    if names is None:
        return []
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    if isinstance(names, Iterable) and not isinstance(names, type):
        return [name for item in names for name in names_of(item)]
    return [spelling(names)]


def ops_named(ops: Ops) -> list[str]:
    """Names, families, globs or case ids. The core then knows those of the user's own."""
    if not isinstance(ops, (str, Op, Iterable)) or hasattr(ops, "forward"):
        raise InputError(
            'a reference needs the shapes of its inputs to get cases: declare them, as in @kassay.op(x="T[m,n]")'
        )
    items = []
    for item in [ops] if isinstance(ops, (str, Op)) else ops:
        if isinstance(item, str) and "/" in item:
            name_for(item.partition("/")[0])
            items.append(str(item))
        elif isinstance(item, (str, Op)):
            items += [name_for(item)] if isinstance(item, Op) else map(name_for, names_of(item))
        else:
            items += ops_named(item)
    return items


def _text_of(name: str, value: object) -> str:
    shape = list(getattr(value, "shape", ()))
    if math.prod(shape) != 1:
        raise InputError(f"{name} is a tensor of shape {shape}, but a keyword gives one number or word")
    return str(value.item() if hasattr(value, "item") else value)


def texts_of(parameters: Mapping[str, object]) -> dict[str, str]:
    """None leaves a parameter at its default. A scalar of any library gives its exact value."""
    return {name: _text_of(name, value) for name, value in parameters.items() if value is not None}


def make_judging(
    convention: str | None,
    allow: Names,
    statistics: bool = True,
    limits: tuple[float | None, float | None, float | None] = (None, None, None),
    sample: bool = False,
) -> _core.Judging:
    given = [limit for limit in limits if limit is not None]
    if not all(0 <= limit < float("inf") for limit in given):
        raise InputError("atol, rtol and ulp must be finite, and not negative")
    tolerance = _core.Tolerance(*(float(limit or 0) for limit in limits)) if given else None
    return _core.Judging(convention or "", names_of(allow), bool(statistics), tolerance, bool(sample))


def make_selection(
    what: Ops, suite: str | None, dtype: object, skip: Names, seed: int, parameters: Mapping[str, object]
) -> _core.Selection:
    """`what` is op names, families and globs; or else case ids, which have a slash."""
    items = ops_named(what)
    ids = [item for item in items if "/" in item]
    if not items or 0 < len(ids) < len(items):
        raise InputError("give one or more ops, or else one or more case ids")
    if not 0 <= seed < 2**53:
        raise InputError(f"seed must be from 0 to 2^53 - 1, not {seed}")
    ops = ["all"] if ids else items
    return _core.Selection(ops, ids, suite, names_of(dtype), names_of(skip), int(seed), texts_of(parameters))
