"""What stops a kernel, and what must not."""

import random

import pytest
from machine import Snippets, Stopped, random_state

LOAD, READ, SCALAR = (
    "global_load_dword {}, v100, s[40:41]",
    "ds_read_b32 {}, v100",
    "s_load_dword {}, s[40:41], 0",
)
LOADS = f"{LOAD.format('v1')}; {LOAD.format('v2')}"
READS = f"{READ.format('v1')}; {READ.format('v2')}"
TO_LDS = "s_mov_b32 m0, 256; buffer_load_dword v100, s[44:47], 0 offen lds"
FLAG = "global_store_dword v100, v1, s[40:41] sc1"

STOPS = {
    f"{LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v3, v2": r"s_waitcnt vmcnt: it uses v2 before the load at 0x\w+ \(global",
    f"{LOADS}; s_waitcnt lgkmcnt(0); v_mov_b32 v3, v1": "vmcnt: it uses v1",
    f"{LOADS}; v_mov_b32 v1, 0": "vmcnt: it uses v1",
    f"{LOADS}; ds_write_b32 v100, v1": "vmcnt: it uses v1",
    f"{READS}; s_waitcnt lgkmcnt(1); v_mov_b32 v3, v2": "lgkmcnt: it uses v2",
    f"{READ.format('a7')}; v_mfma_f32_16x16x16_f16 a[4:7], v[0:1], v[2:3], a[4:7]": "lgkmcnt: it uses a7",
    "ds_bpermute_b32 v1, v2, v3; v_mov_b32 v3, v1": "lgkmcnt: it uses v1",
    # Scalar loads return in any order.
    f"{SCALAR.format('s1')}; {SCALAR.format('s2')}; s_waitcnt lgkmcnt(1); s_mov_b32 s3, s1": "lgkmcnt: it uses s1",
    f"{READ.format('v1')}; {SCALAR.format('s2')}; s_waitcnt lgkmcnt(1); v_mov_b32 v3, v1": "lgkmcnt: it uses v1",
    f"{TO_LDS}; ds_read_b32 v1, v100 offset:256": "vmcnt: it uses LDS at 0x100",
    f"buffer_wbl2 sc1; {FLAG}": "a release with no wait",
    "buffer_wbl2 sc0 sc1; s_waitcnt lgkmcnt(0); global_atomic_add v100, v1, s[40:41]": "a release with no wait",
    "v_mov_b32 v2, 16; v_mov_b32 v3, 0; global_load_dword v1, v[2:3], off": r"a wild access.*\(0x10\)",
    "scratch_load_dword v1, off, off offset:32": "a wild access: byte 32 of a lane's 32 bytes",
    "global_atomic_add v100, v1, s[40:41] offset:2": "a misaligned atomic",
    "s_mov_b64 s[0:1], 64; s_setpc_b64 s[0:1]": "it jumps out of its code",
    ".long 0x7e000200 + (200 << 17)": "a register that its descriptor does not ask for",  # v_mov_b32 v200, s0
    ".long 0xffffffff": "damaged: this is no gfx942 instruction",
    "v_cubeid_f32 v0, v1, v2, v3": r"kernel frame at 0x\w+ \(v_cubeid_f32 .*\): isa:gfx942 lacks the instruction",
    "v_add_f32 v0, v1, v2 mul:2": "lacks v_add_f32 with mul",
    "v_mad_u32_u24 v0, v1, v2, v3 clamp": "lacks this instruction with clamp",
    "s_mov_b32 s0, src_scc": "lacks this form of s_mov_b32",
    "v_mfma_f32_16x16x4_f32 v[0:3], v4, v5, 0 blgp:1": "lacks v_mfma_f32_16x16x4_f32 with blgp",
    "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0 cbsz:1": "lacks this form of v_mfma",
    "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 6, 2), 0; ds_pk_add_f16 v100, v1": "lacks the flushing of f16",
    "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 3; v_add_f32 v0, v1, v2": "lacks other rounding modes",
    "s_getreg_b32 s0, hwreg(HW_REG_HW_ID)": "lacks other hardware registers",
}
RUNS = [
    f"{LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v3, v1",
    f"{LOADS}; {LOADS}",
    # Stores count too.
    f"{LOADS}; global_store_dword v100, v3, s[40:41]; s_waitcnt vmcnt(1); v_mov_b32 v3, v2",
    f"s_mov_b64 exec, 1; {LOADS}; s_mov_b64 exec, 2; v_mov_b32 v1, 0",
    f"{READS}; {SCALAR.format('s2')}; s_waitcnt lgkmcnt(1); v_mov_b32 v3, v1",
    f"{TO_LDS}; ds_read_b32 v1, v100; s_waitcnt vmcnt(0); ds_read_b32 v2, v100 offset:256",
    f"buffer_wbl2 sc1; s_waitcnt vmcnt(0); {FLAG}",
    "s_branch 2; v_cubeid_f32 v0, v1, v2, v3",
    "s_mov_b32 s0, 3000000; 1: s_sub_u32 s0, s0, 1; s_cbranch_scc0 1b",
]


@pytest.fixture(scope="module")
def snippets():
    return Snippets(f"{text}; s_mov_b32 s9, 77" for text in [*STOPS, *RUNS])


def run(snippets, text):
    return snippets.run(f"{text}; s_mov_b32 s9, 77", random_state(random.Random(0)))


@pytest.mark.parametrize(("text", "message"), STOPS.items())
def test_it_stops(snippets, text, message):
    with pytest.raises(Stopped, match=message):
        run(snippets, text)


@pytest.mark.parametrize("text", RUNS)
def test_it_runs_to_the_end(snippets, text):
    assert run(snippets, text)["s"][9] == 77
