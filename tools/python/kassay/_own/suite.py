"""Lists the cases of a declared op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from kassay._own.survey import Sizes, Survey

# In the units of Survey.cost, beyond that of the smallest case.
_BUDGETS = {"smoke": 1 << 20, "standard": 1 << 24, "bench": 1 << 26}
# Around a vector, and around 32 to 1024 lanes of one element or of one vector.
_EDGES = {
    "smoke": (1, 2, 7, 8, 9, 31, 33, 63, 65, 127, 129, 255, 257, 513, 1025, 2049, 4224, 8200),
    "standard": (16, 32, 96, 128, 256, 511, 1023, 1536, 2047, 4095, 4097, 7168, 8193, 16392, 32776, 65537),
}
_PATTERNS = "positive small magnitudes outliers dominant negative far zeros constant specials".split()
_LAYOUTS = ("pad=8", "pad=1", "offset=3,pad=3", "calls=3", "calls=3,graph=1")


class Lister:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._op = survey, survey.op
        # How far from the last axis each dimension comes at the nearest.
        self._depth = {
            dim: min(i for x in self._op.inputs for i, e in enumerate(reversed(x.extents)) if e.dim == dim)
            for dim in self._op.dims
        }
        self._dtypes = itertools.cycle(self._op.dtypes)
        self._least_cost = survey.cost(survey.base)
        # No two are the same, so that a kernel that mixes them up is seen.
        by_depth = [iter((72, 40, 56)), iter((12, 20, 28)), iter((3, 2, 5))]
        self.usual = self._fitted(
            {dim: next(by_depth[min(d, 2)], 4) for dim, d in self._depth.items()}, "smoke"
        )

    def _legal(self, dim: str, size: int) -> int:
        if dim in self._op.sizes:
            return min(self._op.sizes[dim], key=lambda listed: abs(math.log(listed / size)))
        unit = self._survey.units[dim]
        return -(-size // unit) * unit

    def _is_affordable(self, sizes: Sizes, suite: str) -> bool:
        return self._survey.cost(sizes) <= self._least_cost + _BUDGETS[suite]

    def _fitted(self, wanted: Sizes, suite: str, kept: str = "") -> Sizes:
        """Halves dimensions, the outer ones sooner, until the case is cheap enough or none is left."""
        wanted = dict(wanted)
        while True:
            sizes = {dim: size if dim == kept else self._legal(dim, size) for dim, size in wanted.items()}
            open_dims = [dim for dim, size in wanted.items() if dim != kept and size > 2]
            if not open_dims or self._is_affordable(sizes, suite):
                return sizes
            dim = max(open_dims, key=lambda dim: wanted[dim] * 4 ** self._depth[dim])
            wanted[dim] = max(wanted[dim] // 2, 2)

    def _id(self, sizes: Sizes, *more: str, pattern: str = "normal", dtype: str = "") -> str:
        """Where the dtype hardly matters, cases take the dtypes in turn."""
        settings = ",".join([*(f"{dim}={size}" for dim, size in sizes.items()), *more])
        return "/".join(filter(None, [dtype or next(self._dtypes), settings, pattern]))

    def _large(self, suite: str) -> Sizes:
        return self._fitted(dict.fromkeys(self._op.dims, 8192), suite)

    def _edges(self, suite: str) -> Iterator[str]:
        ragged = {dim: self._legal(dim, size * 3 // 4 + 1) for dim, size in self._large(suite).items()}
        for pattern in ("normal", "positive", "dominant"):
            yield self._id(ragged, pattern=pattern)
        for dim in self._op.dims:
            unit = self._survey.units[dim]
            counts = _EDGES[suite] if unit == 1 else (1, 2, 3, 5, *_EDGES[suite])
            for size in self._op.sizes.get(dim) or sorted({count * unit for count in counts}):
                sizes = self._fitted(self.usual | {dim: size}, suite, kept=dim)
                # One that the user lists runs in some suite, whatever it costs.
                if self._is_affordable(sizes, suite) or (dim in self._op.sizes and suite == "standard"):
                    if suite != "smoke" or size > self._survey.base[dim] or self._survey.takes(sizes):
                        yield self._id(sizes)

    def _values(self) -> Iterator[str]:
        for pattern, dtype in itertools.product(_PATTERNS, self._op.dtypes):
            yield self._id(self.usual, pattern=pattern, dtype=dtype)
        for name, default in self._op.parameters.items():
            if type(default) is bool:
                others = [str(int(not default))]
            elif type(default) is float:
                others = [repr(default / 2 or 0.25).replace("+", "")] if math.isfinite(default) else []
            else:
                others = [word for word in self._op.choices_of(name)[1:] if word.isidentifier()]
            for other, pattern in itertools.product(others, ("normal", "small")):
                yield self._id(self.usual, f"{name}={other}", pattern=pattern)

    def _layouts(self, works_in_place: bool) -> Iterator[str]:
        for layout in [*_LAYOUTS, *(("inplace=1", "inplace=1,pad=8") if works_in_place else ())]:
            yield self._id(self.usual, layout)
        outputs = {name: list(x.shape) for name, x in self._survey.probe(self.usual).outputs.items()}
        for name, shape in ({x.name: x.shape(self.usual) for x in self._op.inputs} | outputs).items():
            yield self._id(self.usual, f"offset.{name}=1")
            if len(shape) > 1:
                yield self._id(self.usual, f"stride.{name}={(math.prod(shape[1:]) // 64 + 2) * 64}")

    def cases(self, works_in_place: bool) -> Iterator[list[str]]:
        """The suite, the tag and the id of each."""
        if not self._survey.takes(self.usual):
            self.usual = self._survey.base
        for suite in ("smoke", "standard"):
            for dtype in self._op.dtypes:
                yield [suite, "typical", self._id(self._large(suite), dtype=dtype)]
            others = [*self._values(), *self._layouts(works_in_place)] if suite == "smoke" else []
            yield from ([suite, "edge", id] for id in [*others, *self._edges(suite)])

    def bench_cases(self) -> list[str]:
        return [self._id(self._large("bench"), dtype=self._op.dtypes[0])]
