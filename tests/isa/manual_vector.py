"""The case of a vector instruction that does the same in each lane."""

from manual import (
    active,
    agree,
    case,
    decode,
    encode,
    get,
    put,
    put_bits,
    register,
    sample,
    some_lanes,
    words,
)

FORMULAS = {}


def lane(name, result, sources, formula, *, text=None, keeps=False, carry=False, steps=0, inputs=None):
    """v0 = formula(v2, v4, v6), where a source "c" is the lane's bit of VCC, "d" the old v0 and "l" the lane.

    A result "c" is a mask. With `carry` the formula gives a pair, whose second goes to s[0:1]. With `keeps` a
    16-bit result leaves the upper half. inputs(rng) gives values in place of the samples.
    """
    FORMULAS.setdefault(name, (sources.split(), formula))
    kinds = dict(enumerate(sources.split()))
    named = {i: kind for i, kind in kinds.items() if kind not in "cdl"}
    operands = ["s[0:1]" if result == "c" else register("v", 0, words(result))] + ["s[0:1]"] * carry
    operands += [register("v", 2 + 2 * i, words(kind)) for i, kind in named.items()] + ["vcc"] * (
        "c" in sources
    )

    @case(name, (text or "{} {}").format(name, ", ".join(operands)))
    def effect(state, rng):
        state["exec"] = some_lanes(rng)
        for v in state["v"].T:
            given = inputs and inputs(rng)
            if "d" in sources:
                put_bits(v, 0, result, sample(result, rng))
            for i, kind in named.items():
                put_bits(v, 2 + 2 * i, kind, encode(kind, given[i]) if given else sample(kind, rng))
            if not given and kinds.get(1) == kinds[0] and rng.random() < 0.1:
                v[4:6] = v[2:4]
        found = yield
        mask = 0
        for number in active(state):
            v = state["v"][:, number]
            implicit = {"c": int(state["vcc"]) >> number & 1, "l": number}
            implicit["d"] = "d" in sources and decode(result, get(v, 0, words(result)))
            exact = formula(
                *(decode(k, get(v, 2 + 2 * i, 2)) if i in named else implicit[k] for i, k in kinds.items())
            )
            exact, flag = exact if carry else (exact, result == "c" and exact)
            mask |= bool(flag) << number
            if result != "c":
                bits = agree(result, encode(result, exact), get(found["v"][:, number], 0, 2), steps)
                put_bits(v, 0, result, bits) if keeps else put(v, 0, bits, words(result))
        if carry or result == "c":
            put(state["s"], 0, mask, 2)
        if name.startswith("v_cmpx"):
            state["exec"] = mask


def alike(kind, formulas, **options):
    """For instructions whose operands all have one type."""
    for name, formula in formulas.items():
        lane(name, kind, " ".join([kind] * formula.__code__.co_argcount), formula, **options)
