"""Modifiers, constants, modes, packed instructions, and moves between lanes."""

import manual_integer  # noqa: F401 (packed instructions reuse its formulas)
import numpy as np
from manual import (
    NAN,
    active,
    agree,
    case,
    clamp,
    decode,
    encode,
    fma,
    get,
    put,
    put_bits,
    register,
    sample,
    signed,
    some_lanes,
    width,
    words,
)
from manual_floating import flush, least, most
from manual_scalar import sets
from manual_vector import FORMULAS, lane


def written(text, result, sources, formula, **options):
    lane(text.split()[0].removesuffix("_sdwa"), result, sources, formula, text=text, **options)


written("v_fma_f32 v0, -v2, |v4|, -|v6|", "f32", "f32 f32 f32", lambda a, b, c: fma(-a, abs(b), -abs(c)))
written("v_add_f64 v[0:1], -v[2:3], |v[4:5]|", "f64", "f64 f64", lambda a, b: abs(b) - a)
written("v_add_f16 v0, -v2, |v4|", "f16", "f16 f16", lambda a, b: abs(b) - a)
written("v_cndmask_b32 v0, -v2, |v4|, vcc", "f32", "f32 f32 c", lambda a, b, c: abs(b) if c else -a)
written(
    "v_add_f32 v0, v2, v4 clamp", "f32", "f32 f32", lambda a, b: clamp(a + b, 0.0, 1) if a + b > 0 else 0.0
)
written("v_mul_f32 v0, 0.15915494, v2", "f32", "f32", lambda a: a * decode("f32", 0x3E22F983))
written("v_mul_f16 v0, 0.15915494, v2", "f16", "f16", lambda a: a * decode("f16", 0x3118))
written(
    "v_mul_f64 v[0:1], 0.15915494309189532, v[2:3]",
    "f64",
    "f64",
    lambda a: a * decode("f64", 0x3FC45F306DC9C882),
)
written("v_mul_f32 v0, 3, v2", "f32", "f32", lambda a: a * decode("f32", 3))
written("v_mul_f16 v0, 2.75, v2", "f16", "f16", lambda a: a * 2.75)
written("v_fmac_f64 v[0:1], 0x40060000, v[2:3]", "f64", "f64 d", lambda a, d: fma(2.75, a, d))
written("v_xor_b32 v0, -0.5, v2", "u32", "u32", lambda a: a ^ 0xBF000000)
written("v_lshl_add_u64 v[0:1], v[2:3], 2, -16", "u64", "u64", lambda a: 4 * a - 16)
written(
    "v_mad_u16 v0, v2, v4, v6 op_sel:[1,0,1,1]",
    "u32",
    "u32 u16 u32 d",
    lambda a, b, c, d: (a >> 16) * b + (c >> 16) << 16 | d % 2**16,
)
sets(
    "s_mov_b64",
    "s_mov_b64 s[0:1], 0xfffffe00; s_mov_b64 s[2:3], 1.0",
    s0=0xFFFFFE00,
    s1=0,
    s2=0,
    s3=0x3FF00000,
)


def in_mode(field, value, text):
    register = f"hwreg(HW_REG_MODE, {field})"
    return f"s_setreg_imm32_b32 {register}, {value}; {text}; s_setreg_imm32_b32 {register}, 3"


def tiny(rng):
    return [rng.gauss(0, 2.0**-126) for _ in range(2)]


lane(
    "v_add_f32",
    "f32",
    "f32 f32",
    lambda a, b: flush(flush(a) + flush(b)),
    text=in_mode("4, 2", 0, "{} {}"),
    inputs=tiny,
)
lane(
    "v_div_fmas_f32",
    "f32",
    "f32 f32",
    lambda a, b: flush(decode("f32", encode("f32", fma(a, 4.0, b)))),
    text=in_mode(
        "4, 2", 0, "s_mov_b64 s[60:61], vcc; s_mov_b64 vcc, 0; {} v0, v2, 4.0, v4; s_mov_b64 vcc, s[60:61]"
    ),
    inputs=tiny,
)

# A signalling NaN in v110 wins a minimum or maximum, but only in IEEE mode, and is a class of its own.
for t, bits in (("f16", 0x7C01), ("f32", 0x7F800001), ("f64", 0x7FF0000000000001)):
    d, a, nan = (register("v", first, words(t)) for first in (0, 2, 110))
    load = f"v_mov_b32 v110, {bits % 2**32}; v_mov_b32 v111, {bits >> 32}; "
    for name, choose in (("min", least), ("max", most)):
        for sources in (f"{nan}, {a}", f"{a}, {nan}"):
            text = f"{load}v_{name}_{t} {d}, {sources}"
            lane(f"v_{name}_{t}", t, t, lambda a: NAN, text=text)
            lane(f"v_{name}_{t}", t, t, lambda a: a, text=in_mode("9, 1", 0, text))
        if t != "f64":
            text = f"{load}v_{name}3_{t} v0, v110, v2, v4"
            lane(f"v_{name}3_{t}", t, f"{t} {t}", lambda a, b, f=choose: f(NAN, b), text=text, keeps=True)
    lane(f"v_cmp_class_{t}", "c", "u32", lambda mask: mask & 1, text=f"{load}{{}} s[0:1], {nan}, v2")
lane(
    "v_add_f32",
    "f32",
    "f32 f32",
    lambda a, b: a + b if np.isnan(a + b) else clamp(a + b, 0.0, 1) + 0.0,
    text=in_mode("8, 1", 0, "{} {} clamp"),
)

SDWA = "v_add_u32_sdwa v0, {}, v4 dst_sel:{} dst_unused:UNUSED_{} src0_sel:{} src1_sel:{}"
for fields, formula in {
    ("v2", "DWORD", "PAD", "BYTE_1", "WORD_1"): lambda a, b, d: (a >> 8 & 255) + (b >> 16),
    ("sext(v2)", "DWORD", "PAD", "BYTE_2", "DWORD"): lambda a, b, d: signed(a >> 16, 8) + b,
    ("v2", "BYTE_1", "PAD", "DWORD", "BYTE_3"): lambda a, b, d: (a + (b >> 24)) % 256 << 8,
    ("v2", "BYTE_1", "SEXT", "DWORD", "DWORD"): lambda a, b, d: signed(a + b, 8) << 8,
    ("v2", "WORD_1", "PRESERVE", "WORD_0", "DWORD"): lambda a, b, d: a + b << 16 | d % 2**16,
}.items():
    written(SDWA.format(*fields), "u32", "u32 u32 d", formula)
written("v_cvt_f32_f16_sdwa v0, -v2 src0_sel:WORD_1", "f32", "u32", lambda a: -decode("f16", a >> 16))


def packed(name, modifiers, low, high, negated=((), ())):
    """`low` and `high` say which half of each source goes into that half of the result."""
    kinds, formula = FORMULAS["v_" + name]
    kind = kinds[-1]
    n, count = width(kind), width(kind) // 16
    operands = ", ".join(register("v", 2 * i, count) for i in range(len(kinds) + 1))

    @case("v_pk_" + name, f"v_pk_{name} {operands} {modifiers}", rounds=1)
    def effect(state, rng):
        state["exec"] = some_lanes(rng)
        for v in state["v"].T:
            for i, source in enumerate(kinds):
                put(v, 2 + 2 * i, sample(source, rng) | sample(source, rng) << n, count)
        found = yield
        for number in active(state):
            v, result = state["v"][:, number], 0
            for half, (chosen, signs) in enumerate(zip((low, high), negated, strict=True)):
                values = [decode(k, get(v, 2 + 2 * i, count) >> n * chosen[i]) for i, k in enumerate(kinds)]
                exact = formula(*(-x if i in signs else x for i, x in enumerate(values)))
                result |= (
                    agree(kind, encode(kind, exact), get(found["v"][:, number], 0, 2) >> n * half) << n * half
                )
            put(v, 0, result, count)


PACKED = [f"{verb}_{t}" for verb in ("add", "sub", "min", "max", "mad") for t in ("u16", "i16")]
PACKED += [f"{verb}_{t}" for verb in ("add", "mul", "fma") for t in ("f16", "f32")]
for name in [*PACKED, "min_f16", "max_f16", "mul_lo_u16", "lshlrev_b16", "lshrrev_b16", "ashrrev_i16"]:
    packed(name, "", (0, 0, 0), (1, 1, 1))
for name in ("fma_f16", "fma_f32"):
    packed(
        name,
        "op_sel:[1,0,1] op_sel_hi:[0,0,1] neg_lo:[1,0,0] neg_hi:[0,0,1]",
        (1, 0, 1),
        (0, 0, 1),
        ((0,), (2,)),
    )
written("v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[1,0]", "u64", "u64 u64", lambda a, b: a >> 32 | b << 32)
written(
    "v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]",
    "u64",
    "u64 u64",
    lambda a, b: a % 2**32 | b >> 32 << 32,
)

for name, result, shift in (("mix_f32", "f32", 0), ("mixlo_f16", "f16", 0), ("mixhi_f16", "f16", 16)):

    @case("v_fma_" + name, f"v_fma_{name} v0, v2, -v4, v6 op_sel:[1,0,0] op_sel_hi:[1,1,0]")
    def _(state, rng, result=result, shift=shift):
        for v in state["v"].T:
            v[2], v[4], v[6] = sample("f16", rng) << 16, sample("f16", rng), sample("f32", rng)
        found = yield
        for v, seen in zip(state["v"].T, found["v"][0], strict=True):
            single = encode("f32", fma(decode("f16", v[2] >> 16), -decode("f16", v[4]), decode("f32", v[6])))
            put_bits(v, 0, result, agree(result, encode(result, decode("f32", single)), seen >> shift), shift)


ROW = np.arange(64) % 16
LANE = np.arange(64)
NONE = -1
DPP = {
    "quad_perm:[3,0,0,2]": LANE - LANE % 4 + np.array([3, 0, 0, 2] * 16),
    "row_shl:3": np.where(ROW < 13, LANE + 3, NONE),
    "row_shr:3": np.where(ROW >= 3, LANE - 3, NONE),
    "row_ror:3": np.where(ROW >= 3, LANE - 3, LANE + 13),
    "row_newbcast:5": LANE - ROW + 5,
    "row_mirror": LANE - ROW + 15 - ROW,
    "row_half_mirror": LANE - LANE % 8 + 7 - LANE % 8,
    "row_bcast:15": np.repeat([NONE, 15, 31, 47], 16),
    "row_bcast:31": np.repeat([NONE, 31], 32),
    "wave_shl:1": np.append(LANE[1:], NONE),
    "wave_shr:1": LANE - 1,
    "wave_rol:1": np.roll(LANE, -1),
    "wave_ror:1": np.roll(LANE, 1),
}
for pattern, sources in DPP.items():
    for rows, banks, zero in ((15, 15, ""), (10, 13, "bound_ctrl:1")):

        @case("v_add_u32", f"v_add_u32_dpp v0, v2, v4 {pattern} row_mask:{rows} bank_mask:{banks} {zero}")
        def _(state, rng, sources=sources, rows=rows, banks=banks, zero=zero):
            state["exec"] = some_lanes(rng)
            yield
            v, lanes = state["v"], active(state)
            for number in lanes:
                fed = sources[number] in lanes
                if rows >> number // 16 & 1 and banks >> number % 16 // 4 & 1 and (fed or zero):
                    v[0, number] = (int(v[2, sources[number]]) * fed + int(v[4, number])) % 2**32


def moving(name, text):
    """The function changes the state's `v` and `s`, given the active lanes."""

    def add(move):
        @case(name, f"{name} {text}", rounds=4)
        def effect(state, rng):
            state["exec"] = some_lanes(rng) & -(2 ** rng.randrange(8))
            yield
            move(state["v"], state["s"], active(state))

    return add


def gather(v, lanes, source_of):
    for number in lanes:
        v[0, number] = v[4, source_of(number)] if source_of(number) in lanes else 0


moving("v_readfirstlane_b32", "s0, v2")(lambda v, s, lanes: put(s, 0, int(v[2, lanes[0]])))
moving("v_readlane_b32", "s0, v2, s2")(lambda v, s, lanes: put(s, 0, int(v[2, s[2] % 64])))
moving("v_writelane_b32", "v0, s2, 1")(lambda v, s, lanes: put(v[:, 1], 0, int(s[2])))
moving("ds_bpermute_b32", "v0, v2, v4 offset:8")(
    lambda v, s, lanes: gather(v, lanes, lambda n: (v[2, n] // 4 + 2) % 64)
)
for pattern, source_of in {
    "QUAD_PERM,3,0,0,2": lambda n: DPP["quad_perm:[3,0,0,2]"][n],
    "SWAP,16": lambda n: n ^ 16,
    "BROADCAST,8,3": lambda n: n - n % 8 + 3,
}.items():
    moving("ds_swizzle_b32", f"v0, v4 offset:swizzle({pattern})")(
        lambda v, s, lanes, f=source_of: gather(v, lanes, f)
    )


@moving("v_swap_b32", "v0, v2")
def _(v, _s, lanes):
    v[0, lanes], v[2, lanes] = v[2, lanes], v[0, lanes]


@moving("ds_permute_b32", "v0, v2, v4 offset:8")
def _(v, _s, lanes):
    sent = {(v[2, number] // 4 + 2) % 64: v[4, number] for number in lanes}
    v[0, lanes] = [sent.get(number, 0) for number in lanes]
