"""MFMA. The layouts are the manual's, and the arithmetic of short inputs is MMA-Sim's (arXiv 2511.10909)."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from manual import (
    FLOATS,
    INF,
    NAN,
    agree,
    case,
    decode,
    encode,
    exponent,
    fma,
    get,
    put,
    register,
    width,
    words,
)
from manual_encodings import in_mode
from manual_floating import flush

GROUPS = {"f16": 8, "bf16": 8, "xf32": 4, "fp8": 16, "bf8": 16}


def binade(kind, x):
    return exponent(x, ml_dtypes.finfo(FLOATS[kind]).minexp)


def cut(x, power, how):
    return how(x / Fraction(2) ** power) * Fraction(2) ** power


def products(kinds, pairs):
    """Their sum, and the largest of their exponents."""
    pairs = [(Fraction(a), Fraction(b)) for a, b in pairs if a * b != 0]
    top = max((binade(kinds[0], a) + binade(kinds[1], b) for a, b in pairs), default=-400)
    return sum(cut(a * b, top - 24, math.trunc) for a, b in pairs), top


def step(kinds, pairs, c):
    unbounded = sum(a * b * INF if abs(a * b) >= 2.0**128 else a * b for a, b in pairs) + c
    if not np.isfinite(unbounded):
        return unbounded
    total, top = products(kinds, pairs)
    if len(pairs) == 16:
        total = sum(cut(products(kinds, pairs[parity::2])[0], top - 24, math.floor) for parity in (0, 1))
    own = binade("f32", Fraction(c)) if c else -126
    top = max(top, own)
    dropped = len(pairs) == 16 and own < top - 25
    return cut(total, top - 31, math.floor) + (0 if dropped else cut(Fraction(c), top - 24, math.floor))


def dot(result, kinds, pairs, c):
    if kinds[0] == "i8":
        return c + sum(a * b for a, b in pairs)
    size = GROUPS.get(kinds[0], 1)
    if kinds[0] == "xf32":
        kinds, pairs = (
            ("f32", "f32"),
            [[decode("f32", encode("f32", x) & ~0x1FFF) for x in pair] for pair in pairs],
        )
    for first in range(0, len(pairs), size):
        exact = fma(*pairs[first], c) if size == 1 else step(kinds, pairs[first : first + size], c)
        c = decode(result, encode(result, exact))
    return c


def draw(kind, rng, spread):
    if kind[0] == "i":
        return rng.getrandbits(width(kind))
    odd = rng.choice((INF, NAN, 0.0, 0.0, 2.0**-17, 2.0**-130, 2.0**100))
    return encode(
        kind, odd if rng.random() < 0.01 else rng.gauss(0, 2.0 ** rng.randint(-spread, min(spread, 4)))
    )


def mfma(result, n, k, blocks, inputs, broadcast=None, flushes=False):
    """With `broadcast`, all blocks use the A of that one."""
    kinds = (inputs.split("_") * 2)[:2]
    stored = [kind.replace("xf32", "f32") for kind in kinds]
    name = f"v_mfma_{result}_{n}x{n}x{k}{f'_{blocks}b' * (blocks > 1)}_{inputs}"
    run, bits, size = n * k * blocks // 64, width(stored[0]), words(result)
    count, items = run * bits // 32, n * n * blocks // 64
    d, c = (register("v", first, items * size) for first in (32, 0))
    text = f"{name} {d}, {register('v', 64, count)}, {register('v', 68, count)}, {c}"
    if broadcast:
        text += f" cbsz:{blocks.bit_length() - 1} abid:{broadcast}"
    if flushes:
        text = in_mode("4, 2", 0, text)

    def element(v, which, block, line, at):
        lane = line + n * (block + blocks * (at // run))
        x = decode(stored[which], get(v[:, lane], 64 + 4 * which, count) >> bits * (at % run))
        return flush(x) if flushes and inputs == "f32" else x

    def place(block, row, column):
        """The item and the lane."""
        if result == "f64":
            return row // 4, column + 16 * (row % 4)
        if n == 4:
            return row, column + 4 * block
        per_block = n * n // 64
        return block * per_block + row % 4 + 4 * (row // (4 * 64 // n)), column + n * (row // 4 % (64 // n))

    @case(name, text, rounds=1)
    def effect(state, rng):
        state["exec"] = 1
        for v in state["v"].T:
            for which, kind in enumerate(stored):
                put(v, 64 + 4 * which, sum(draw(kind, rng, 7) << bits * i for i in range(run)), count)
            for item in range(items):
                put(v, item * size, draw(result, rng, 30), size)
            if flushes:
                v[64] &= 0x807F807F  # Subnormal as f32 and as bf16, and C with it.
                v[: items * size] &= 0x807FFFFF
        found = yield
        v = state["v"]
        v[32 : 32 + items * size] = found["v"][
            32 : 32 + items * size
        ]  # Fractions are slow, so a sample is checked.
        for _ in range(128):
            block, row, column = rng.randrange(blocks), rng.randrange(n), rng.randrange(n)
            pairs = [
                (element(v, 0, broadcast or block, row, at), element(v, 1, block, column, at))
                for at in range(k)
            ]
            item, lane = place(block, row, column)
            exact = dot(result, kinds, pairs, decode(result, get(v[:, lane], item * size, size)))
            seen = get(v[:, lane], 32 + item * size, size)
            put(v[:, lane], 32 + item * size, agree(result, encode(result, exact), seen), size)


IN_BLOCKS = ((32, 2), (16, 4), (4, 16))
for result, inputs, k in (("f32", "f16", 16), ("f32", "bf16", 16), ("f32", "f32", 4), ("i32", "i8", 32)):
    mfma(result, 16, k, 1, inputs)
    mfma(result, 32, k // 2, 1, inputs)
    for n, blocks in IN_BLOCKS:
        mfma(result, n, min(k // 4, 4), blocks, inputs)
for inputs, k in (("xf32", 8), ("fp8_fp8", 32), ("fp8_bf8", 32), ("bf8_fp8", 32), ("bf8_bf8", 32)):
    mfma("f32", 16, k, 1, inputs)
    mfma("f32", 32, k // 2, 1, inputs)
mfma("f64", 16, 4, 1, "f64")
mfma("f32", 4, 4, 16, "f16", broadcast=5)
mfma("f32", 32, 1, 2, "f32", broadcast=1)
mfma("f32", 16, 4, 1, "f32", flushes=True)
mfma("f32", 16, 16, 1, "bf16", flushes=True)
