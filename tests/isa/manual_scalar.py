"""Scalar arithmetic and control flow."""

import operator

from manual import case, decode, get, put, register, sample, signed, width, words


def scalar(name, result, sources, formula, *, scc=None, reads=""):
    """d = formula(sources..., then the old d and SCC if `reads` has "d" and "c"). A source "k" is an immediate.

    scc(exact result, sources...) is the new SCC.
    """
    kinds = sources.split()
    operands = [register("s", 0, words(result))] if result else []
    operands += [
        "0x9c31" if kind[0] == "k" else register("s", 2 + 2 * i, words(kind)) for i, kind in enumerate(kinds)
    ]

    @case(name, f"{name} {', '.join(operands)}", rounds=24)
    def effect(state, rng):
        s = state["s"]
        for i, kind in enumerate(kinds):
            if kind[0] != "k":
                put(s, 2 + 2 * i, sample(kind, rng), words(kind))
        if rng.random() < 0.2:
            s[4:6] = s[2:4]
        if "bfe" in name:
            s[4] = rng.randrange(2**16) | rng.choice((0, width(result), 127, *rng.sample(range(64), 5))) << 16
        if "cmpk" in name and rng.random() < 0.4:
            s[2] = decode(kinds[1][1:], 0x9C31) % 2**32
        yield
        values = [
            decode(kind[1:], 0x9C31) if kind[0] == "k" else decode(kind, get(s, 2 + 2 * i, words(kind)))
            for i, kind in enumerate(kinds)
        ]
        values += [decode(result, get(s, 0, words(result)))] if "d" in reads else []
        exact = formula(*values, *([int(state["scc"])] if "c" in reads else []))
        if result:
            put(s, 0, exact, words(result))
        if scc == "nonzero":
            state["scc"] = get(s, 0, words(result)) != 0
        elif scc or not result:
            state["scc"] = scc(exact, *values) if result else exact


def carry(exact, *_):
    return not 0 <= exact < 2**32


def overflow(exact, *_):
    return exact != signed(exact, 32)


def first(bits, wanted, order):
    return next((count for count, at in enumerate(order) if bits >> at & 1 == wanted), -1)


scalar("s_add_u32", "u32", "u32 u32", operator.add, scc=carry)
scalar("s_sub_u32", "u32", "u32 u32", operator.sub, scc=carry)
scalar("s_addc_u32", "u32", "u32 u32", lambda a, b, c: a + b + c, scc=carry, reads="c")
scalar("s_subb_u32", "u32", "u32 u32", lambda a, b, c: a - b - c, scc=carry, reads="c")
scalar("s_add_i32", "i32", "i32 i32", operator.add, scc=overflow)
scalar("s_sub_i32", "i32", "i32 i32", operator.sub, scc=overflow)
scalar("s_addk_i32", "i32", "ki16", operator.add, scc=overflow, reads="d")
scalar("s_mulk_i32", "i32", "ki16", operator.mul, reads="d")
scalar("s_movk_i32", "i32", "ki16", lambda k: k)
scalar("s_cmovk_i32", "i32", "ki16", lambda k, d, c: k if c else d, reads="dc")
scalar("s_mul_i32", "i32", "i32 i32", operator.mul)
scalar("s_abs_i32", "i32", "i32", abs, scc="nonzero")
scalar("s_absdiff_i32", "i32", "i32 i32", lambda a, b: abs(signed(a - b, 32)), scc="nonzero")
scalar("s_sext_i32_i8", "i32", "u32", lambda a: signed(a, 8))
scalar("s_sext_i32_i16", "i32", "u32", lambda a: signed(a, 16))
scalar("s_pack_ll_b32_b16", "u32", "u32 u32", lambda a, b: a % 2**16 + b % 2**16 * 2**16)
scalar("s_pack_lh_b32_b16", "u32", "u32 u32", lambda a, b: a % 2**16 + b // 2**16 * 2**16)
scalar("s_pack_hh_b32_b16", "u32", "u32 u32", lambda a, b: a // 2**16 + b // 2**16 * 2**16)
for n in range(1, 5):
    scalar(f"s_lshl{n}_add_u32", "u32", "u32 u32", lambda a, b, n=n: a * 2**n + b, scc=carry)

RELATIONS = {"eq": operator.eq, "lg": operator.ne, "lt": operator.lt, "le": operator.le}
RELATIONS |= {"gt": operator.gt, "ge": operator.ge}
for t in ("i32", "u32"):
    scalar(f"s_mul_hi_{t}", t, f"{t} {t}", lambda a, b: a * b // 2**32)
    scalar(f"s_min_{t}", t, f"{t} {t}", min, scc=lambda _, a, b: a < b)
    scalar(f"s_max_{t}", t, f"{t} {t}", max, scc=lambda _, a, b: a >= b)
    for relation, holds in RELATIONS.items():
        scalar(f"s_cmp_{relation}_{t}", None, f"{t} {t}", holds)
        scalar(f"s_cmpk_{relation}_{t}", None, f"{t} k{t[0]}16", holds)
for relation in ("eq", "lg"):
    scalar(f"s_cmp_{relation}_u64", None, "u64 u64", RELATIONS[relation])

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "andn2": lambda a, b: a & ~b}
LOGIC |= {"orn2": lambda a, b: a | ~b, "nand": lambda a, b: ~(a & b), "nor": lambda a, b: ~(a | b)}
LOGIC |= {"xnor": lambda a, b: ~(a ^ b)}


def bitwise(n):
    u, i, up, down = f"u{n}", f"i{n}", range(n), range(n - 1, -1, -1)

    def field(a, place):
        return (a >> place % n) % 2 ** (place >> 16)

    for name, formula in LOGIC.items():
        scalar(f"s_{name}_b{n}", u, f"{u} {u}", formula, scc="nonzero")
    scalar(f"s_mov_b{n}", u, u, lambda a: a)
    scalar(f"s_not_b{n}", u, u, operator.invert, scc="nonzero")
    scalar(f"s_cmov_b{n}", u, u, lambda a, d, c: a if c else d, reads="dc")
    scalar(f"s_cselect_b{n}", u, f"{u} {u}", lambda a, b, c: a if c else b, reads="c")
    scalar(f"s_lshl_b{n}", u, f"{u} u32", lambda a, b: a * 2 ** (b % n), scc="nonzero")
    scalar(f"s_lshr_b{n}", u, f"{u} u32", lambda a, b: a // 2 ** (b % n), scc="nonzero")
    scalar(f"s_ashr_i{n}", i, f"{i} u32", lambda a, b: a // 2 ** (b % n), scc="nonzero")
    scalar(f"s_bfe_u{n}", u, f"{u} u32", field, scc="nonzero")
    scalar(
        f"s_bfe_i{n}", i, f"{i} u32", lambda a, at: at >> 16 and signed(field(a, at), at >> 16), scc="nonzero"
    )
    scalar(f"s_bfm_b{n}", u, "u32 u32", lambda a, b: (2 ** (a % n) - 1) * 2 ** (b % n))
    scalar(f"s_brev_b{n}", u, u, lambda a: int(f"{a:0{n}b}"[::-1], 2))
    scalar(f"s_flbit_i32_b{n}", "i32", u, lambda a: first(a, 1, down))
    scalar("s_flbit_i32" + "_i64" * (n == 64), "i32", i, lambda a: first(a, a >= 0, down))
    for bit in (0, 1):
        scalar(
            f"s_bcnt{bit}_i32_b{n}", "i32", u, lambda a, bit=bit: f"{a:0{n}b}".count(str(bit)), scc="nonzero"
        )
        scalar(f"s_ff{bit}_i32_b{n}", "i32", u, lambda a, bit=bit: first(a, bit, up))
        scalar(
            f"s_bitset{bit}_b{n}", u, "u32", lambda a, d, bit=bit: d & ~(1 << a % n) | bit << a % n, reads="d"
        )
        scalar(f"s_bitcmp{bit}_b{n}", None, f"{u} u32", lambda a, b, bit=bit: a >> b % n & 1 == bit)


bitwise(32)
bitwise(64)

for name, formula in LOGIC.items():

    @case(f"s_{name}_saveexec_b64", f"s_{name}_saveexec_b64 s[0:1], s[2:3]", rounds=16)
    def _(state, rng, formula=formula):
        put(state["s"], 2, rng.choice((0, -1, rng.getrandbits(64))), 2)
        state["exec"] = rng.choice((0, 2**64 - 1, rng.getrandbits(64)))
        yield
        put(state["s"], 0, int(state["exec"]), 2)
        state["exec"] = formula(get(state["s"], 2, 2), int(state["exec"])) % 2**64
        state["scc"] = state["exec"] != 0


BRANCHES = {
    "branch": lambda s: True,
    "cbranch_scc0": lambda s: not s["scc"],
    "cbranch_scc1": lambda s: s["scc"],
}
for mask in ("vcc", "exec"):
    BRANCHES[f"cbranch_{mask}z"] = lambda s, mask=mask: s[mask] == 0
    BRANCHES[f"cbranch_{mask}nz"] = lambda s, mask=mask: s[mask] != 0
for name, taken in BRANCHES.items():

    @case(f"s_{name}", f"s_{name} 1; s_mov_b32 s0, 7", rounds=12)
    def _(state, rng, taken=taken):
        state["vcc"], state["exec"] = rng.choices((0, 0, 1, 2**63), k=2)
        yield
        if not taken(state):
            state["s"][0] = 7


def sets(name, text, **values):
    """The instructions set these fields to constants, where s0 stands for state["s"][0], and change nothing else."""

    @case(name, text)
    def effect(state, _):
        yield
        for field, value in values.items():
            if field[1:].isdigit() and field != "m0":
                state[field[0]][int(field[1:])] = value
            else:
                state[field] = value


SINCE = "s_sub_u32 s0, s62, s60"
sets("s_branch", "s_branch 2; s_mov_b32 s0, 7; s_branch 1; s_branch -3", s0=7)
sets("s_getpc_b64", f"s_getpc_b64 s[60:61]; s_nop 0; s_getpc_b64 s[62:63]; {SINCE}", s0=8, scc=0)
TARGET = "s_getpc_b64 s[60:61]; s_add_u32 s64, s60, 16; s_addc_u32 s65, s61, 0"
sets("s_setpc_b64", f"{TARGET}; s_setpc_b64 s[64:65]; s_mov_b32 s1, 7; s_mov_b32 s0, 9", s0=9, scc=0)
sets("s_swappc_b64", f"{TARGET}; s_swappc_b64 s[62:63], s[64:65]; s_mov_b32 s1, 7; {SINCE}", s0=12, scc=0)
sets("s_call_b64", f"s_getpc_b64 s[60:61]; s_call_b64 s[62:63], 1; s_mov_b32 s1, 7; {SINCE}", s0=4, scc=0)
sets(
    "s_setvskip",
    "s_setvskip 4, 2; v_mov_b32 v1, 7; s_mov_b32 s0, 9; s_setvskip 4, 1; v_mov_b32 v2, 7",
    s0=9,
    v2=7,
)
sets("s_endpgm", "s_mov_b32 s0, 7; s_endpgm")  # So the state is never stored.
for text in (
    "s_nop 3",
    "v_nop",
    "s_setprio 1",
    "s_wakeup",
    "s_icache_inv",
    "s_barrier",
    "s_sleep 2",
    "s_waitcnt 0",
):
    sets(text.split()[0], text)
for text in ("s_dcache_inv", "s_dcache_wb", "buffer_wbl2 sc1", "buffer_inv sc1"):
    sets(text.split()[0], text + "; s_waitcnt 0")

# MODE has the subnormal modes in bits 4 to 7, then DX10_CLAMP and IEEE.
sets("s_getreg_b32", "s_getreg_b32 s0, hwreg(HW_REG_MODE, 4, 8)", s0=0x3F)
READ_MODE = "s_getreg_b32 s0, hwreg(HW_REG_MODE)"
sets("s_setreg_b32", f"s_mov_b32 s60, 6; s_setreg_b32 hwreg(HW_REG_MODE, 4, 2), s60; {READ_MODE}", s0=0x3E0)
sets("s_setreg_imm32_b32", f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 8, 2), 1; {READ_MODE}", s0=0x1F0)
for name in ("s_memtime", "s_memrealtime"):
    wait = "s_movk_i32 s66, 2000; 1: s_sub_u32 s66, s66, 1; s_cbranch_scc0 1b"
    sets(
        name, f"{name} s[60:61]; {wait}; {name} s[62:63]; s_waitcnt 0; s_cmp_lg_u64 s[62:63], s[60:61]", scc=1
    )

for count in (1, 2):
    for direction, text in (("s", "{0}, {1}"), ("d", "{1}, {0}")):
        name = f"s_movrel{direction}_b{32 * count}"

        @case(name, f"{name} " + text.format(register("s", 0, count), register("s", 4, count)))
        def _(state, _rng, count=count, direction=direction):
            state["m0"] = 6
            yield
            to, source = (0, 10) if direction == "s" else (10, 0)
            state["s"][to : to + count] = state["s"][source : source + count]


INDEXED = (
    "s_set_gpr_idx_on s0, gpr_idx(SRC0,DST); v_add_u32 v10, v1, v2; s_set_gpr_idx_off; v_mov_b32 v20, v1"
)


@case("s_set_gpr_idx_on", INDEXED)
@case("s_set_gpr_idx_off", INDEXED)
def _(state, _rng):
    state["s"][0] = 0x503
    yield
    v = state["v"]
    v[13], v[20], state["m0"] = v[4] + v[2], v[1], state["m0"] & 0xFFFF0F00 | 0x9003
