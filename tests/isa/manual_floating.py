"""Vector floating-point arithmetic, conversions and comparisons."""

import math
import operator
from fractions import Fraction

import numpy as np
from manual import (
    INF,
    NAN,
    clamp,
    decode,
    encode,
    fma,
    limits,
    signed,
    width,
)
from manual_vector import alike, lane


def ranked(choose):
    """Passes over NaN, and takes -0 for less than +0."""
    return lambda *x: choose([v for v in x if v == v] or [NAN], key=lambda v: (v, math.copysign(1, v)))


least, most = ranked(min), ranked(max)


def median(a, b, c):
    top = most(a, b, c)
    return (
        least(a, b, c)
        if np.isnan([a, b, c]).any()
        else most(*((b, c) if top == a else (a, c) if top == b else (a, b)))
    )


def flush(x, least_normal=2.0**-126):
    return x * 0 if abs(x) < least_normal else x


def turns(function, x):
    return function(2 * np.pi * x)


def exact_turns(t):
    """Sines and cosines that are exact, as in the manual's examples."""
    most_negative = -float(np.finfo(f"f{width(t) // 8}").max)
    known = {-0.0: (-0.0, 1), 0.25: (1, 0.0), most_negative: (0.0, 1), INF: (NAN, NAN), -INF: (NAN, NAN)}
    for i, name in enumerate(("sin", "cos")):
        lane(f"v_{name}_{t}", t, t, lambda a, i=i: known[a][i], inputs=lambda rng: [rng.choice(list(known))])


for t in ("f16", "f32", "f64"):
    below_one = decode(t, encode(t, 1.0) - 1)
    integer = "i16" if t == "f16" else "i32"
    alike(
        t,
        {
            f"v_add_{t}": lambda a, b: a + b,
            f"v_mul_{t}": lambda a, b: a * b,
            f"v_min_{t}": lambda a, b: least(a, b),
            f"v_max_{t}": lambda a, b: most(a, b),
            f"v_floor_{t}": lambda a: np.floor(a),
            f"v_ceil_{t}": lambda a: np.ceil(a),
            f"v_trunc_{t}": lambda a: np.trunc(a),
            f"v_rndne_{t}": lambda a: np.rint(a),
            f"v_frexp_mant_{t}": lambda a: math.frexp(a)[0],
        },
    )
    lane(f"v_fma_{t}", t, f"{t} {t} {t}", fma, keeps=True)
    lane(f"v_fract_{t}", t, t, lambda a, top=below_one: np.minimum(a - np.floor(a), top))
    lane(f"v_ldexp_{t}", t, f"{t} {integer}", lambda a, n: np.ldexp(a, clamp(n, -5000, 5000)))
    lane(f"v_frexp_exp_{integer}_{t}", integer, t, lambda a: math.frexp(a)[1])
    ftz = flush if t == "f32" else np.float64
    approximate = {"rcp": lambda a: 1 / a, "sqrt": np.sqrt, "rsq": lambda a: 1 / np.sqrt(a)}
    if t != "f64":
        approximate |= {"exp": np.exp2, "log": np.log2}
        alike(t, {f"v_sub_{t}": lambda a, b: a - b, f"v_subrev_{t}": lambda a, b: b - a})
        for name, formula in (("min3", least), ("max3", most), ("med3", median)):
            lane(f"v_{name}_{t}", t, f"{t} {t} {t}", formula, keeps=True)
        for name, function in (("sin", np.sin), ("cos", np.cos)):
            off_the_zeros = lambda rng: [rng.randrange(-20, 20) / 4 + rng.uniform(0.02, 0.23)]  # noqa: E731
            lane(f"v_{name}_{t}", t, t, lambda a, f=function: turns(f, a), steps=1, inputs=off_the_zeros)
        exact_turns(t)
    for name, formula in approximate.items():
        lane(f"v_{name}_{t}", t, t, lambda a, f=formula, ftz=ftz: ftz(f(ftz(a))), steps=1)

lane("v_rcp_iflag_f32", "f32", "f32", lambda a: flush(1 / flush(a)), steps=1)
lane("v_fma_legacy_f16", "f16", "f16 f16 f16", fma)
lane("v_mul_legacy_f32", "f32", "f32 f32", lambda a, b: 0.0 if a == 0 or b == 0 else a * b)
lane("v_fmac_f32", "f32", "f32 f32 d", fma)
lane("v_fmac_f64", "f64", "f64 f64 d", fma)
lane("v_fmamk_f32", "f32", "f32 f32", lambda a, b: fma(a, 2.75, b), text="v_fmamk_f32 v0, v2, 2.75, v4")
lane("v_fmaak_f32", "f32", "f32 f32", lambda a, b: fma(a, b, 2.75), text="v_fmaak_f32 v0, v2, v4, 2.75")


def dot2(a, b, c):
    for at in (0, 16):
        x, y = (flush(decode("f16", word >> at), 2.0**-14) for word in (a, b))
        c = decode("f32", encode("f32", flush(c) + x * y))
    return c


lane("v_dot2_f32_f16", "f32", "u32 u32 f32", dot2)
lane("v_dot2c_f32_f16", "f32", "u32 u32 d", dot2)


def fixed_up(quotient, denominator, numerator):
    special = not (0 < abs(denominator) < INF and 0 < abs(numerator) < INF)
    return numerator / denominator if special else math.copysign(quotient, numerator / denominator)


def division(t, gap, shift):
    """Where the manual's formulas hold. test_folding.py takes the three steps together through the rest."""

    def special(rng):
        return [rng.gauss(0, 1), *(rng.choice((0.0, -0.0, INF, -INF, NAN, 3.0, -0.7)) for _ in range(2))]

    info = np.finfo(f"f{width(t) // 8}")

    def extremes(rng):
        """Not a huge denominator with a subnormal quotient, where the manual's formula overflows."""
        low, high = info.minexp, info.maxexp - 1
        pairs = [
            (0, 0),
            (0, gap - 1),
            (0, gap),
            (low - 5, low + 9),
            (high, high),
            (70, low + 60),
            (-9, low + 3),
        ]
        denominator, numerator = (rng.uniform(1.1, 1.9) * 2.0**power for power in rng.choice(pairs))
        numerator *= rng.random() > 0.05
        return rng.choice((denominator, numerator)), denominator, numerator

    def scale(x, denominator, numerator):
        up = x * 2.0**shift
        if numerator == 0:
            return NAN, False
        if math.frexp(numerator)[1] - math.frexp(denominator)[1] >= gap:
            return up if x == denominator else x, True
        if denominator < info.tiny:
            return up, False
        if 1 / denominator < info.tiny:
            return x / 2.0**shift, False
        if numerator / denominator < info.tiny:
            return up if x == numerator else x, True
        return up if numerator < 2.0 ** (info.minexp + (23 if t == "f32" else 53)) else x, False

    lane(f"v_div_fixup_{t}", t, f"{t} {t} {t}", fixed_up, keeps=True, inputs=special)
    if t == "f16":
        lane("v_div_fixup_f16", t, f"{t} {t} {t}", fixed_up, keeps=True)
        return lane("v_div_fixup_legacy_f16", t, f"{t} {t} {t}", fixed_up, inputs=special)
    lane(f"v_div_scale_{t}", t, f"{t} {t} {t}", scale, carry=True, inputs=extremes)
    lane(
        f"v_div_fmas_{t}",
        t,
        f"{t} {t} {t}",
        fma,
        text="s_mov_b64 s[60:61], vcc; s_mov_b64 vcc, 0; {} {}; s_mov_b64 vcc, s[60:61]",
    )


division("f16", None, None)
division("f32", 96, 64)
division("f64", 768, 128)


def to_integer(kind, x):
    return 0 if np.isnan(x) else math.trunc(clamp(x, *limits(kind)))


def half_towards_zero(x):
    if x == 0 or not np.isfinite(x):
        return encode("f16", x)
    step = Fraction(2) ** max(math.frexp(x)[1] - 11, -24)
    return encode("f16", math.copysign(min(abs(Fraction(x)) // step * step, 65504), x))


def numbers(rng):
    return [rng.choice((INF, rng.gauss(0, 2.0 ** rng.randrange(-27, 19)))) for _ in range(2)]


for real, integer in (
    ("f32", "i32"),
    ("f32", "u32"),
    ("f64", "i32"),
    ("f64", "u32"),
    ("f16", "i16"),
    ("f16", "u16"),
):
    lane(f"v_cvt_{real}_{integer}", real, integer, float)
    lane(f"v_cvt_{integer}_{real}", integer, real, lambda x, t=integer: to_integer(t, x))
for to, source in (("f32", "f64"), ("f64", "f32"), ("f16", "f32"), ("f32", "f16")):
    lane(f"v_cvt_{to}_{source}", to, source, float)
for n in range(4):
    lane(f"v_cvt_f32_ubyte{n}", "f32", "u32", lambda x, n=n: x >> 8 * n & 255)
lane("v_cvt_flr_i32_f32", "i32", "f32", lambda x: to_integer("i32", np.floor(x)))
lane(
    "v_cvt_rpi_i32_f32", "i32", "f32", lambda x: to_integer("i32", np.floor(np.float64(np.float32(x + 0.5))))
)
lane("v_cvt_off_f32_i4", "f32", "u32", lambda x: signed(x, 4) / 16)
lane(
    "v_cvt_pk_i16_i32",
    "u32",
    "i32 i32",
    lambda *x: sum(clamp(x[i], -32768, 32767) % 2**16 << 16 * i for i in (0, 1)),
)
lane(
    "v_pack_b32_f16", "u32", "f16 f16", lambda a, b: encode("f16", a) | encode("f16", b) << 16, inputs=numbers
)
lane(
    "v_cvt_pkrtz_f16_f32",
    "u32",
    "f32 f32",
    lambda a, b: half_towards_zero(a) | half_towards_zero(b) << 16,
    inputs=numbers,
)
for t in ("fp8", "bf8"):

    def widened(x, t=t):
        return sum(encode("f32", decode(t, x >> 8 * i)) << 32 * i for i in (0, 1))

    def narrowed(a, b, t=t):
        return encode(t, a) | encode(t, b) << 8

    no_nan = lambda rng: [rng.getrandbits(32) | 0x01010101]  # noqa: E731
    lane(f"v_cvt_f32_{t}", "f32", "u32", lambda x, t=t: decode(t, x))
    lane(f"v_cvt_f32_{t}", "f32", "u32", lambda x, t=t: decode(t, x >> 16), text="{}_sdwa {} src0_sel:BYTE_2")
    lane(f"v_cvt_pk_f32_{t}", "u64", "u32", widened, inputs=no_nan)
    lane(
        f"v_cvt_pk_f32_{t}",
        "u64",
        "u32",
        lambda x, f=widened: f(x >> 16),
        text="{}_sdwa {} src0_sel:WORD_1",
        inputs=no_nan,
    )
    lane(f"v_cvt_pk_{t}_f32", "u16", "f32 f32", narrowed, keeps=True)
    upper = lambda a, b, d, f=narrowed: f(a, b) << 16 | d % 2**16  # noqa: E731
    lane(f"v_cvt_pk_{t}_f32", "u32", "f32 f32 d", upper, text="{} {} op_sel:[0,0,1]", inputs=numbers)

ORDERS = {"f": lambda a, b: False, "lt": operator.lt, "eq": operator.eq, "le": operator.le, "gt": operator.gt}
ORDERS |= {"ge": operator.ge}
REAL_ORDERS = ORDERS | {"lg": lambda a, b: a < b or a > b, "o": lambda a, b: a == a and b == b}
for name, holds in list(REAL_ORDERS.items()):
    REAL_ORDERS[{"f": "tru", "o": "u"}.get(name, "n" + name)] = lambda a, b, holds=holds: not holds(a, b)


def in_class(t, x, mask):
    size = 3 if abs(x) == INF else 2 if abs(x) >= np.finfo(f"f{width(t) // 8}").tiny else int(x != 0)
    return mask >> (1 if np.isnan(x) else 5 - size if np.signbit(x) else 6 + size) & 1


for form in ("cmp", "cmpx"):
    for t in ("f16", "f32", "f64", "i16", "u16", "i32", "u32", "i64", "u64"):
        orders = REAL_ORDERS if t[0] == "f" else ORDERS | {"ne": operator.ne, "t": lambda a, b: True}
        for name, holds in orders.items():
            lane(f"v_{form}_{name}_{t}", "c", f"{t} {t}", holds)
        if t[0] == "f":
            lane(f"v_{form}_class_{t}", "c", f"{t} u32", lambda x, mask, t=t: in_class(t, x, mask))
