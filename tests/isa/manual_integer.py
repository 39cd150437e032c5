"""Vector moves, logic and integer arithmetic."""

import operator

from manual import (
    clamp,
    decode,
    limits,
    signed,
)
from manual_scalar import first
from manual_vector import alike, lane


def permuted(a, b, selectors):
    data = (a << 32 | b).to_bytes(8, "little")
    table = [*data, *(255 * (data[i] >> 7) for i in (1, 3, 5, 7)), 0, *[255] * 243]
    return int.from_bytes(bytes(table[s] for s in selectors.to_bytes(4, "little")), "little")


def u24(a, b):
    return a % 2**24 * (b % 2**24)


def i24(a, b):
    return signed(a, 24) * signed(b, 24)


alike(
    "u32",
    {
        "v_mov_b32": lambda a: a,
        "v_not_b32": lambda a: ~a,
        "v_and_b32": lambda a, b: a & b,
        "v_or_b32": lambda a, b: a | b,
        "v_xor_b32": lambda a, b: a ^ b,
        "v_xnor_b32": lambda a, b: ~(a ^ b),
        "v_or3_b32": lambda a, b, c: a | b | c,
        "v_and_or_b32": lambda a, b, c: a & b | c,
        "v_lshl_or_b32": lambda a, b, c: a << b % 32 | c,
        "v_bfi_b32": lambda a, b, c: a & b | ~a & c,
        "v_bfm_b32": lambda a, b: 2 ** (a % 32) - 1 << b % 32,
        "v_bfe_u32": lambda a, b, c: (a >> b % 32) % 2 ** (c % 32),
        "v_bfe_i32": lambda a, b, c: c % 32 and signed(signed(a, 32) >> b % 32, c % 32),
        "v_bfrev_b32": lambda a: int(f"{a:032b}"[::-1], 2),
        "v_bcnt_u32_b32": lambda a, b: a.bit_count() + b,
        "v_ffbh_u32": lambda a: first(a, 1, range(31, -1, -1)),
        "v_ffbh_i32": lambda a: first(a, a < 2**31, range(31, -1, -1)),
        "v_ffbl_b32": lambda a: first(a, 1, range(32)),
        "v_alignbit_b32": lambda a, b, c: (a << 32 | b) >> c % 32,
        "v_alignbyte_b32": lambda a, b, c: (a << 32 | b) >> c % 4 * 8,
        "v_perm_b32": permuted,
        "v_add3_u32": lambda a, b, c: a + b + c,
        "v_xad_u32": lambda a, b, c: (a ^ b) + c,
        "v_add_lshl_u32": lambda a, b, c: a + b << c % 32,
        "v_lshl_add_u32": lambda a, b, c: (a << b % 32) + c,
        "v_sad_u32": lambda a, b, c: abs(a - b) + c,
        "v_mul_lo_u32": lambda a, b: a * b,
        "v_mul_hi_u32": lambda a, b: a * b >> 32,
        "v_mul_hi_i32": lambda a, b: signed(a, 32) * signed(b, 32) >> 32,
        "v_mul_u32_u24": u24,
        "v_mul_i32_i24": i24,
        "v_mul_hi_u32_u24": lambda a, b: u24(a, b) >> 32,
        "v_mul_hi_i32_i24": lambda a, b: i24(a, b) >> 32,
        "v_mad_u32_u24": lambda a, b, c: u24(a, b) + c,
        "v_mad_i32_i24": lambda a, b, c: i24(a, b) + c,
        "v_cvt_pk_u16_u32": lambda a, b: min(a, 65535) | min(b, 65535) << 16,
    },
)


def selecting(rng):
    return rng.getrandbits(32), rng.getrandbits(32), rng.getrandbits(32) & 0x0F0F0F0F


lane("v_perm_b32", "u32", "u32 u32 u32", permuted, inputs=selecting)
lane("v_mov_b64", "u64", "u64", lambda a: a)
lane("v_cndmask_b32", "u32", "u32 u32 c", lambda a, b, c: b if c else a)
lane("v_lshl_add_u64", "u64", "u64 u32 u64", lambda a, b, c: (a << (b % 8 if b % 8 <= 4 else 0)) + c)
lane("v_mul_lo_u16", "u16", "u16 u16", operator.mul)
lane("v_mbcnt_lo_u32_b32", "u32", "u32 u32 l", lambda a, b, number: (a % 2**number).bit_count() + b)
lane("v_mbcnt_hi_u32_b32", "u32", "u32 u32 l", lambda a, b, number: ((a << 32) % 2**number).bit_count() + b)
for name in ("v_accvgpr_write_b32", "v_accvgpr_mov_b32", "v_accvgpr_read_b32"):
    text = "v_accvgpr_write_b32 a3, v2; v_accvgpr_mov_b32 a5, a3; v_accvgpr_read_b32 v0, a5"
    lane(name, "u32", "u32", lambda a: a, text=text)

for n in (16, 32, 64):
    count = "u16" if n == 16 else "u32"
    lane(f"v_lshlrev_b{n}", f"u{n}", f"{count} u{n}", lambda a, b, n=n: b * 2 ** (a % n))
    lane(f"v_lshrrev_b{n}", f"u{n}", f"{count} u{n}", lambda a, b, n=n: b // 2 ** (a % n))
    lane(f"v_ashrrev_i{n}", f"i{n}", f"{count} i{n}", lambda a, b, n=n: b // 2 ** (a % n))

SUMS = {"add": operator.add, "sub": operator.sub, "subrev": lambda a, b: b - a}
for t in ("u16", "i16", "u32", "i32"):
    for name, formula in list(SUMS.items())[: 3 if t[0] == "u" else 2]:
        lane(f"v_{name}_{t}", t, f"{t} {t}", formula, keeps=t == "i16")
        saturating = lambda a, b, f=formula, t=t: clamp(f(a, b), *limits(t))  # noqa: E731
        lane(f"v_{name}_{t}", t, f"{t} {t}", saturating, text="{} {} clamp", keeps=t == "i16")
    alike(t, {f"v_min_{t}": lambda a, b: min(a, b), f"v_max_{t}": lambda a, b: max(a, b)})
    for name, rank in (("min3", 0), ("med3", 1), ("max3", 2)):
        lane(f"v_{name}_{t}", t, f"{t} {t} {t}", lambda *x, rank=rank: sorted(x)[rank], keeps=True)
for sign in "ui":
    s16, s32, s64 = (sign + n for n in ("16", "32", "64"))
    alike(s16, {f"v_mad_{s16}": lambda a, b, c: a * b + c}, keeps=True)
    alike(s16, {f"v_mad_legacy_{s16}": lambda a, b, c: a * b + c})
    lane(f"v_mad_{s32}_{s16}", s32, f"{s16} {s16} {s32}", lambda a, b, c: a * b + c)
    lane(
        f"v_mad_{s64}_{s32}",
        s64,
        f"{s32} {s32} {s64}",
        lambda a, b, c: (a * b + c, a * b + c >> 64 & 1),
        carry=True,
    )
    for n in (16, 8, 4):

        def dot(a, b, c, part=f"{sign}{n}", n=n):
            return c + sum(decode(part, a >> at) * decode(part, b >> at) for at in range(0, 32, n))

        name = f"v_dot{32 // n}_{s32}_{sign}{n}"
        lane(name, s32, f"u32 u32 {s32}", dot)
        lane(
            name, s32, f"u32 u32 {s32}", lambda *x, f=dot, t=s32: clamp(f(*x), *limits(t)), text="{} {} clamp"
        )
        if sign == "i":
            lane(f"v_dot{32 // n}c_i32_i{n}", s32, "u32 u32 d", dot)


def carrying(formula, sign):
    def with_carry(a, b, c=0):
        exact = formula(a, b) + sign * c
        return exact, not 0 <= exact < 2**32

    return with_carry


for (name, formula), chained, sign in zip(
    SUMS.items(), ("addc", "subb", "subbrev"), (1, -1, -1), strict=True
):
    lane(f"v_{name}_co_u32", "u32", "u32 u32", carrying(formula, sign), carry=True)
    lane(f"v_{chained}_co_u32", "u32", "u32 u32 c", carrying(formula, sign), carry=True)
