"""What the tests of single instructions are written in.

A case is a few instructions, and their effect on a state as AMD's "Instinct MI300" instruction set reference of
5 August 2025 gives it; docs/isa.md lists the departures. The effect is worked out in Python's integers and exact
fractions, and every register and byte is compared.
"""

import math
from collections import defaultdict
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "bf16": ml_dtypes.bfloat16}
FLOATS |= {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
INF, NAN = math.inf, math.nan

# For each instruction: (assembly, effect, rounds). effect(state, rng) sets the inputs that it needs in the state,
# yields, and then changes the state as the instructions should. It is sent what they did, for `agree`.
CASES = defaultdict(list)


def case(name, text, rounds=2):
    def add(effect):
        CASES[name].append((text, effect, rounds))
        return effect

    return add


def width(kind):
    return np.dtype(FLOATS[kind]).itemsize * 8 if kind in FLOATS else int(kind[1:])


def signed(x, bits):
    x %= 2**bits
    return x - 2**bits if x >> bits - 1 else x


def limits(kind):
    bits = width(kind)
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if kind[0] == "i" else (0, 2**bits - 1)


def clamp(x, low, high):
    return max(low, min(high, x))


def decode(kind, bits):
    bits = int(bits) % 2 ** width(kind)
    if kind in FLOATS:
        return np.float64(np.array(bits, f"u{width(kind) // 8}").view(FLOATS[kind]))
    return signed(bits, width(kind)) if kind[0] == "i" else bits


def exponent(x, least=-5000):
    """Of a fraction: the floor of log2|x|."""
    guess = x.numerator.bit_length() - x.denominator.bit_length()
    return max(guess - (abs(x) < Fraction(2) ** guess), least)


def encode(kind, value):
    """Rounds once, to nearest even."""
    if kind not in FLOATS:
        return int(value) % 2 ** width(kind)
    if isinstance(value, Fraction):
        info = ml_dtypes.finfo(FLOATS[kind])
        step = Fraction(2) ** (exponent(value, info.minexp) - info.nmant)
        nearest = abs(round(value / step) * step)
        value = (INF if nearest >= 2**1024 else float(nearest)) * (-1 if value < 0 else 1)
    return int(np.array(value, np.float64).astype(FLOATS[kind]).view(f"u{width(kind) // 8}"))


def fma(a, b, c):
    if not np.isfinite([a, b]).all():
        return a * b + c
    if not np.isfinite(c):
        return c
    return Fraction(a) * Fraction(b) + Fraction(c) or (a * b + c if c == 0 else 0.0)


def sample(kind, rng):
    """Bits of a value: an edge, an ordinary value or any. Never a signalling NaN."""
    bits, draw = width(kind), rng.random()
    if kind not in FLOATS:
        edges = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, -1, -2, 2 ** (bits - 1), 2 ** (bits - 1) - 1]
        return (rng.choice(edges) if draw < 0.5 else rng.getrandbits(bits)) % 2**bits
    info = ml_dtypes.finfo(FLOATS[kind])
    edges = [
        0,
        1,
        0.5,
        1.5,
        2.5,
        240,
        248,
        65520,
        2**31,
        2**32,
        INF,
        NAN,
        info.max,
        info.tiny,
        info.smallest_subnormal,
    ]
    if draw < 0.7:
        return encode(
            kind, float(rng.choice(edges)) * rng.choice((1, -1)) if draw < 0.35 else rng.gauss(0, 8)
        )
    anything = rng.getrandbits(bits)
    return encode(kind, NAN) if np.isnan(decode(kind, anything)) else anything


def agree(kind, expected, found, steps=0):
    """`found` if both are NaN or it is within `steps`, else `expected`."""
    found = int(found) % 2 ** width(kind)
    both_nan = kind in FLOATS and np.isnan(decode(kind, expected)) and np.isnan(decode(kind, found))
    return found if both_nan or abs(expected - found) <= steps else expected


def words(kind):
    return (width(kind) + 31) // 32


def register(file, first, count):
    return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"


def get(file, first, count=1):
    """`file` is state["s"], or a lane of state["v"]."""
    return sum(int(file[first + i]) << 32 * i for i in range(count))


def put(file, first, value, count=1):
    for i in range(count):
        file[first + i] = value >> 32 * i & 0xFFFFFFFF


def put_bits(file, first, kind, bits, shift=0):
    """Leaves the other bits of the register."""
    mask = 2 ** width(kind) - 1 << shift
    put(file, first, get(file, first, words(kind)) & ~mask | bits << shift, words(kind))


def active(state):
    return [lane for lane in range(64) if int(state["exec"]) >> lane & 1]


def some_lanes(rng):
    return rng.getrandbits(64) | rng.getrandbits(64) | rng.getrandbits(64)
