"""Loads, stores and atomics. Each lane has 32 bytes of its own in the memory that a family reaches."""

import operator

import numpy as np
from machine import memory_address
from manual import active, agree, case, decode, encode, get, put, register, sample, some_lanes, width, words
from manual_encodings import in_mode
from manual_floating import flush, least, most

WAIT = "; s_waitcnt 0"
APERTURE = "s_mov_b64 s[60:61], src_{}_base; v_mov_b32 v110, v2; v_mov_b32 v111, s61; "


class Way:
    """One way to name the address, which is in v[2:3]. In the forms, {} is the data."""

    def __init__(self, family, space, load, store, before="", absolute=False):
        self.family, self.space, self.load, self.store = family, space, load, store
        self.before, self.absolute = before, absolute

    def point(self, state, rng):
        state["exec"], state["s"][2] = some_lanes(rng), 0
        for number, v in enumerate(state["v"].T):
            put(v, 2, (self.space != "scratch") * 32 * number + self.absolute * memory_address(), 2)

    def cell(self, state, number, size):
        return state[self.space].reshape(-1)[32 * number + 8 :][:size]

    def text(self, name, form, *data):
        return f"{self.before}{name} {form.format(*data)} offset:8"


WAYS = [
    Way("global", "memory", "{}, v[2:3], off", "v[2:3], {}, off", absolute=True),
    Way("global", "memory", "{}, v2, s[40:41]", "v2, {}, s[40:41]"),
    Way("flat", "memory", "{}, v[2:3]", "v[2:3], {}", absolute=True),
    Way("flat", "lds", "{}, v[110:111]", "v[110:111], {}", APERTURE.format("shared")),
    Way("flat", "scratch", "{}, v[110:111]", "v[110:111], {}", APERTURE.format("private")),
    Way("scratch", "scratch", "{}, v2, off", "v2, {}, off"),
    Way("scratch", "scratch", "{}, off, s2", "off, {}, s2"),
    Way("buffer", "memory", "{}, v2, s[44:47], 0 offen", "{}, v2, s[44:47], 0 offen"),
]
DS = Way("ds", "lds", "{}, v2", "v2, {}")


def number_in(cell):
    return int.from_bytes(cell.tobytes(), "little")


def write(cell, number):
    cell[:] = list((number % 256 ** len(cell)).to_bytes(len(cell), "little"))


def load(name, way, kind):
    @case(name, way.text(name, way.load, register("v", 8, words(kind))) + WAIT, rounds=1)
    def effect(state, rng):
        way.point(state, rng)
        yield
        for n in active(state):
            put(
                state["v"][:, n],
                8,
                decode(kind, number_in(way.cell(state, n, width(kind) // 8))),
                words(kind),
            )


def store(name, way, kind, shift=0):
    @case(name, way.text(name, way.store, register("v", 4, words(kind))) + WAIT, rounds=1)
    def effect(state, rng):
        way.point(state, rng)
        yield
        for n in active(state):
            write(way.cell(state, n, width(kind) // 8), get(state["v"][:, n], 4, 4) >> shift)


for way in WAYS:
    for size, bits in (("byte", 8), ("short", 16)):
        load(f"{way.family}_load_u{size}", way, f"u{bits}")
        load(f"{way.family}_load_s{size}", way, f"i{bits}")
        store(f"{way.family}_store_{size}", way, f"u{bits}")
        store(f"{way.family}_store_{size}_d16_hi", way, f"u{bits}", 16)
    for size, bits in (("", 32), ("x2", 64), ("x3", 96), ("x4", 128)):
        load(f"{way.family}_load_dword{size}", way, f"u{bits}")
        store(f"{way.family}_store_dword{size}", way, f"u{bits}")
for bits in (8, 16):
    load(f"ds_read_u{bits}", DS, f"u{bits}")
    load(f"ds_read_i{bits}", DS, f"i{bits}")
    store(f"ds_write_b{bits}_d16_hi", DS, f"u{bits}", 16)
for bits in (8, 16, 32, 64, 96, 128):
    store(f"ds_write_b{bits}", DS, f"u{bits}")
    if bits > 16:
        load(f"ds_read_b{bits}", DS, f"u{bits}")


def pairs(verb, count, stride):
    name = f"ds_{verb}2{'st64' * (stride > 1)}_b{32 * count}"
    data = [register("v", 4 + count * i, count) for i in (0, 1)]
    operands = f"{register('v', 4, 2 * count)}, v2" if verb == "read" else f"v2, {data[0]}, {data[1]}"

    @case(name, f"{name} {operands} offset0:3 offset1:1" + WAIT, rounds=1)
    def effect(state, _):
        state["v"][2] = np.arange(64) * count * (4 if stride > 1 else 16)
        yield
        for v in state["v"].T:
            for i, offset in enumerate((3, 1)):
                cell = state["lds"][int(v[2]) + offset * stride * 4 * count :][: 4 * count]
                at = 4 + count * i
                put(v, at, number_in(cell), count) if verb == "read" else write(cell, get(v, at, count))


@case("ds_write2_b32", "ds_write2_b32 v101, v4, v5 offset0:2 offset1:2" + WAIT)
def _(state, _rng):
    """With equal offsets only the first value is written."""
    yield
    state["lds"][:1024].view("u4")[2::4] = state["v"][4]


for verb in ("read", "write"):
    for count in (1, 2):
        pairs(verb, count, 1)
        pairs(verb, count, 64)


def halves(kind):
    def add(old, x, _):
        return sum(encode(kind, decode(kind, old >> at) + decode(kind, x >> at)) << at for at in (0, 16))

    return add


# The name in the vector and scalar families, that in LDS, the type, and the new value from (old, data, expected).
ATOMICS = [
    ("", f"{verb}_f32", "f32", lambda a, b, _, f=f: f(a, b)) for verb, f in (("min", least), ("max", most))
]
for verb, t, f in (
    ("add", "f32", operator.add),
    ("add", "f64", operator.add),
    ("min", "f64", least),
    ("max", "f64", most),
):
    ATOMICS.append((f"{verb}_{t}", f"{verb}_{t}", t, lambda a, b, _, f=f: f(a, b)))
ATOMICS += [(f"pk_add_{t}", f"pk_add_{t}", "u32", halves(t)) for t in ("f16", "bf16")]
for n, x2 in ((32, ""), (64, "_x2")):
    for name, shared, formula in (
        ("swap", "wrxchg_b", lambda old, x, _: x),
        ("cmpswap", "cmpst_b", lambda old, x, expected: x if old == expected else old),
        ("add", "add_u", lambda old, x, _: old + x),
        ("sub", "sub_u", lambda old, x, _: old - x),
        ("and", "and_b", lambda old, x, _: old & x),
        ("or", "or_b", lambda old, x, _: old | x),
        ("xor", "xor_b", lambda old, x, _: old ^ x),
        ("inc", "inc_u", lambda old, x, _: 0 if old >= x else old + 1),
        ("dec", "dec_u", lambda old, x, _: x if old == 0 or old > x else old - 1),
        ("umin", "min_u", lambda old, x, _: min(old, x)),
        ("umax", "max_u", lambda old, x, _: max(old, x)),
        ("smin", "min_i", lambda old, x, _: min(old, x)),
        ("smax", "max_i", lambda old, x, _: max(old, x)),
    ):
        ATOMICS.append((name + x2, f"{shared}{n}", f"{'i' if shared[-1] == 'i' else 'u'}{n}", formula))


def prepare_atomic(name, kind, file, cell, rng):
    """The data is in register 4 of the file, and the expected value after it."""

    def draw():
        return rng.getrandbits(32) & 0xBFFFBFFF if "pk_" in name else sample(kind, rng)

    write(cell, draw())
    put(file, 4, draw(), words(kind))
    put(file, 4 + words(kind), rng.choice((number_in(cell), draw())), words(kind))


def apply_atomic(kind, formula, file, cell, seen, result):
    old, count = number_in(cell), words(kind)
    new = formula(
        decode(kind, old), decode(kind, get(file, 4, count)), decode(kind, get(file, 4 + count, count))
    )
    write(cell, agree(kind, encode(kind, new), number_in(seen)))
    if result:
        put(file, result, old, count)


def vector_atomic(name, way, text, kind, formula, result):
    @case(name, text + WAIT, rounds=1)
    def effect(state, rng):
        way.point(state, rng)
        size = width(kind) // 8
        for n, v in enumerate(state["v"].T):
            prepare_atomic(name, kind, v, way.cell(state, n, size), rng)
        found = yield
        for n in active(state):
            apply_atomic(
                kind, formula, state["v"][:, n], way.cell(state, n, size), way.cell(found, n, size), result
            )


def scalar_atomic(name, data, kind, formula, returns):
    @case(name, f"{name} {data}, s[40:41], 8 {'glc' * returns}" + WAIT, rounds=8)
    def effect(state, rng):
        cell = slice(8, 8 + width(kind) // 8)
        prepare_atomic(name, kind, state["s"], state["memory"][cell], rng)
        found = yield
        apply_atomic(kind, formula, state["s"], state["memory"][cell], found["memory"][cell], 4 * returns)


for name, shared, kind, formula in ATOMICS:
    count, compares = words(kind), "cmp" in name
    both, result = register("v", 4, count * (1 + compares)), register("v", 8, count)
    data = f"{register('v', 4 + count, count)}, " * compares + register("v", 4, count)
    returning = "_rtn_".join(f"ds_{shared}".rsplit("_", 1))
    vector_atomic(returning, DS, DS.text(returning, f"{result}, v2, {data}"), kind, formula, 8)
    if "wrxchg" not in shared:
        vector_atomic(f"ds_{shared}", DS, DS.text(f"ds_{shared}", f"v2, {data}"), kind, formula, None)
    for way in (WAYS[1], WAYS[2], WAYS[-1]):
        full, in_place = f"{way.family}_atomic_{name}", way.family == "buffer"
        if name and full != "buffer_atomic_pk_add_bf16":
            vector_atomic(full, way, way.text(full, way.store, both), kind, formula, None)
            text = way.text(full, f"{result}, " * (not in_place) + way.store, both) + " sc0"
            vector_atomic(full, way, text, kind, formula, 4 if in_place else 8)
    for returns in (False, True) if "_f" not in shared and "_bf" not in shared else ():
        scalar_atomic(f"s_atomic_{name}", both.replace("v", "s"), kind, formula, returns)

# In LDS, the mode says whether subnormals are flushed. A maximum flushes only to compare.
for name, formula in (
    ("ds_add_f32", lambda old, x: flush(flush(old) + flush(x))),
    ("ds_max_f32", lambda old, x: max(old, x, key=lambda v: (flush(v), not np.signbit(v)))),
):

    @case(name, in_mode("4, 2", 0, f"{name} v100, v4") + WAIT)
    def _(state, rng, formula=formula):
        cells, data = state["lds"][:256].view("f4"), state["v"][4].view("f4")
        cells[:], data[:] = ([rng.gauss(0, 2.0**-126) for _ in range(64)] for _ in range(2))
        yield
        cells[:] = list(map(formula, cells, data))


for count in (1, 2, 4, 8, 16):
    for verb in ("load", "store")[: 2 if count <= 4 else 1]:
        name = f"s_{verb}_dword" + f"x{count}" * (count > 1)

        @case(name, f"{name} {register('s', 16, count)}, s[40:41], s2 offset:-5" + WAIT)
        def _(state, _rng, count=count, verb=verb):
            state["s"][2] = 111  # Each part loses its last two bits.
            yield
            cell = state["memory"][100:][: 4 * count]
            put(state["s"], 16, number_in(cell), count) if verb == "load" else write(
                cell, get(state["s"], 16, count)
            )


# A buffer of 1,000 bytes, whose range is checked for each word, with both offsets counted, unlike in the manual.
RESOURCE = "s_mov_b32 s46, 1000; "


RANGED = "v[8:11], v101, s[44:47], 32 offen offset:16"


@case("buffer_load_dwordx4", f"{RESOURCE}buffer_load_dwordx4 {RANGED}{WAIT}")
def _(state, _rng):
    yield
    state["v"][8:12] = np.pad(state["memory"][48:1000].view("u4"), (0, 18)).reshape(64, 4).T


@case("buffer_store_dwordx4", f"{RESOURCE}buffer_store_dwordx4 {RANGED}{WAIT}")
def _(state, _rng):
    yield
    state["memory"][48:1000] = state["v"][8:12].T.flatten().view("u1")[:952]


# 40 records of 24 bytes.
STRIDED = "s_mov_b32 s46, 40; s_bitset1_b32 s45, 20; s_bitset1_b32 s45, 19; "


@case("buffer_load_dword", f"{STRIDED}buffer_load_dword v8, v[2:3], s[44:47], 0 idxen offen{WAIT}")
def _(state, _rng):
    state["v"][2], state["v"][3] = np.arange(64), 4
    yield
    state["v"][8] = np.pad(state["memory"][:960].view("u4")[1::6], (0, 24))


@case("buffer_load_dword", f"buffer_load_dword v101, s[44:47], 0 offen offset:8 lds{WAIT}")
@case("global_load_lds_dword", f"global_load_lds_dword v101, s[40:41] offset:8{WAIT}")
def _(state, rng):
    state["m0"], state["exec"] = 400, some_lanes(rng)
    yield
    for n in active(state):
        state["lds"][408 + 4 * n :][:4] = state["memory"][8 + 16 * n :][:4]


@case("ds_read_b32", f"ds_write_b32 v2, v4; ds_read_b32 v8, v2{WAIT}")
def _(state, _rng):
    """Past the workgroup's LDS, writes are dropped and reads give 0."""
    state["v"][2] = 4096 + 4 * np.arange(64)
    yield
    state["v"][8] = 0
