"""All that the core must know of a declared op, as plain data that another process can be given."""

from __future__ import annotations

from typing import TypedDict

from kassay._arrays import LONG_NAMES, spelling
from kassay._core import InputError
from kassay._own.declaration import STORED_AS, Op

_SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}


class Tensor(TypedDict):
    name: str
    dtype: str  # as it is stored
    declared: str  # as the reference has it
    dims: list[str]
    alias: str


class Parameter(TypedDict):
    name: str
    kind: str
    choices: list[str]  # the default first


class Description(TypedDict):
    name: str
    dtypes: list[str]
    inputs: list[Tensor]
    outputs: list[Tensor]
    parameters: list[Parameter]
    dims: list[tuple[str, int]]  # with the usual size
    sizes: dict[str, list[str]]  # of the dimensions that take only these
    ranges: dict[str, list[str]]
    cases: list[list[str]]
    bench_cases: list[str]


def _tensor(name: str, declared: str, dims: list[str]) -> Tensor:
    return Tensor(
        name=name, dtype=STORED_AS.get(declared, declared), declared=declared, dims=dims or ["1"], alias=""
    )


def _output_dtype(op: Op, name: str, by_t: list[object]) -> str:
    dtypes = [_SHORT_NAMES.get(spelling(dtype), spelling(dtype)) for dtype in by_t]
    if dtypes == op.dtypes and any(x.dtype == "T" for x in op.inputs):
        return "T"
    if len(set(dtypes)) > 1 or not (dtypes[0] in LONG_NAMES or dtypes[0] in ("int64", "bool")):
        raise InputError(
            f"{op.name} gives its {name} as {' or '.join(dict.fromkeys(dtypes))}. An output must be T, or always "
            f"one of {', '.join(LONG_NAMES)}, int64 or bool"
        )
    return dtypes[0]


def describe(op: Op) -> Description:
    """Runs the reference. Raises Unsupported if it uses an op that has no error rule."""
    from kassay._own.suite import Lister
    from kassay._own.survey import Survey

    survey = Survey(op)
    lister = Lister(survey)
    inputs = [_tensor(x.name, x.dtype, [str(extent) for extent in x.extents]) for x in op.inputs]
    outputs: list[Tensor] = []
    for name, example in survey.probe(survey.base).outputs.items():
        if not name.isidentifier() or any(name == x.name for x in op.inputs):
            raise InputError(
                f"{op.name} returns {name}. An op returns a tensor, a flat tuple, or a dict whose keys are names "
                "that no input has"
            )
        dims = []
        for axis in range(example.dim()):
            seen = [
                (sizes, survey.probe(sizes).outputs[name].shape[axis:][:1]) for sizes in survey.taken_sizes()
            ]
            fitting = (
                str(extent)
                for x in op.inputs
                for extent in x.extents
                if extent.dim and all(shape == (extent.at(sizes),) for sizes, shape in seen)
            )
            # Each case asks the reference for an extent that follows no input's.
            dims.append(next(fitting, f"{name}.{axis}"))
        by_t: list[object] = [survey.probe(survey.base, t).outputs[name].dtype for t in op.dtypes]
        output = _tensor(name, _output_dtype(op, name, by_t), dims)
        free = [x for x in inputs if all(x["name"] != other["alias"] for other in outputs)]
        output["alias"] = next(
            (x["name"] for x in free if (x["dtype"], x["dims"]) == (output["dtype"], dims)), ""
        )
        outputs.append(output)
    cases = list(lister.cases(any(output["alias"] for output in outputs)))
    return Description(
        name=op.name,
        dtypes=op.dtypes,
        inputs=inputs,
        outputs=outputs,
        parameters=[
            Parameter(name=name, kind=type(default).__name__, choices=[str(x) for x in op.choices_of(name)])
            for name, default in op.parameters.items()
        ],
        dims=[(dim, lister.usual[dim]) for dim in op.dims],
        sizes={dim: [str(size) for size in sizes] for dim, sizes in op.sizes.items()},
        ranges={x.name: [*x.range, *["distinct"] * x.distinct] for x in op.inputs if x.range},
        cases=cases,
        bench_cases=lister.bench_cases(),
    )
