"""Runs gfx942 assembly and code objects through the stand-in HIP runtime, with no harness between."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

BUILD = Path(os.environ["KASSAY_BUILD_DIR"])
CLANG = os.environ["KASSAY_HIP_COMPILER"]
ALL = 2**64 - 1
TARGET = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-Wno-unused-command-line-argument"]

hip = ctypes.CDLL(str(BUILD / "lib/kassay/libkassay_isa.so"))
hip.hipGetErrorString.restype = hip.kassay_isa_instructions.restype = ctypes.c_char_p


class Stopped(Exception):
    pass


def call(name, *arguments):
    if status := getattr(hip, name)(*arguments):
        message = hip.hipGetErrorString(status).decode()
        hip.kassay_isa_take_trouble(ctypes.create_string_buffer(256))  # An empty std::optional.
        raise Stopped(message)


def implemented():
    return hip.kassay_isa_instructions().decode().split()


def compile_text(text, suffix, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source" + suffix), Path(folder, "result.co")
        source.write_text(text)
        subprocess.run([CLANG, *TARGET, *flags, source, "-o", result], check=True)
        return result.read_bytes()


def allocate(dtype, *shape):
    """An array in device memory, which is the host's."""
    address, size = ctypes.c_void_p(), np.dtype(dtype).itemsize * int(np.prod(shape))
    call("hipMalloc", ctypes.byref(address), ctypes.c_size_t(size))
    return np.frombuffer((ctypes.c_char * size).from_address(address.value), dtype).reshape(shape)


class Module:
    def __init__(self, image):
        self.handle = ctypes.c_void_p()
        call("hipModuleLoadData", ctypes.byref(self.handle), image)

    def launch(self, name, *arguments, grid=(1, 1, 1), block=(64, 1, 1), shared=0):
        """Each argument is an array or a number of 64 bits."""
        function = ctypes.c_void_p()
        call("hipModuleGetFunction", ctypes.byref(function), self.handle, name.encode())
        values = [ctypes.c_uint64(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        call("hipModuleLaunchKernel", function, *grid, *block, shared, None, pointers, None)
        call("hipDeviceSynchronize")


STATE = np.dtype(
    [
        ("s", "u4", 32),
        ("vcc", "u8"),
        ("exec", "u8"),
        ("scc", "u4"),
        ("m0", "u4"),
        ("padding", "u1", 104),
        ("v", "u4", (72, 64)),
        ("lds", "u1", 4096),
        ("scratch", "u1", (64, 32)),
        ("memory", "u1", 4096),
    ]
)
SLOT_BYTES = 256


def move_state(loads):
    """v100 is 4 * lane, v101 16 * lane and v102 32 * lane."""
    lines = []

    def move(suffix, data, lane, offset):
        lines.append(f"s_add_u32 s42, s36, {offset}; s_addc_u32 s43, s37, 0")
        operands = f"{data}, {lane}" if loads else f"{lane}, {data}"
        lines.append(f"global_{'load' if loads else 'store'}_dword{suffix} {operands}, s[42:43]; s_waitcnt 0")

    def through_registers(write, read, lane, offset):
        if not loads:
            lines.append(f"{read}; s_waitcnt 0")
        move("x4", "v[104:107]", lane, offset)
        if loads:
            lines.append(write)

    for register in range(72):
        move("", f"v{register}", "v100", STATE.fields["v"][1] + 256 * register)
    for at in range(0, 4096, 1024):
        write, read = (
            f"ds_write_b128 v101, v[104:107] offset:{at}",
            f"ds_read_b128 v[104:107], v101 offset:{at}",
        )
        through_registers(write, read, "v101", STATE.fields["lds"][1] + at)
    for at in (0, 16):
        write = f"scratch_store_dwordx4 off, v[104:107], off offset:{at}"
        read = f"scratch_load_dwordx4 v[104:107], off, off offset:{at}"
        through_registers(write, read, "v102", STATE.fields["scratch"][1] + at)
    return "; ".join(lines)


def frame(snippets):
    """One kernel that loads a STATE, calls the snippet that its second argument numbers, and stores the state.

    A snippet finds the address of `memory` in s[40:41], and a buffer resource for it in s[44:47].
    """
    scalars = "; ".join(f"s_store_dwordx4 s[{i}:{i + 3}], s[36:37], {4 * i}" for i in range(0, 32, 4))
    slots = "".join(
        f".org slots + {SLOT_BYTES * i}; {text}; s_setpc_b64 s[50:51]; " for i, text in enumerate(snippets)
    )
    code = f"""s_load_dwordx4 s[36:39], s[0:1], 0
        v_lshlrev_b32 v100, 2, v0; v_lshlrev_b32 v101, 4, v0; v_lshlrev_b32 v102, 5, v0; s_waitcnt 0
        {move_state(loads=True)}
        s_add_u32 s40, s36, {STATE.fields["memory"][1]}; s_addc_u32 s41, s37, 0
        s_mov_b64 s[44:45], s[40:41]; s_mov_b32 s46, 4096; s_mov_b32 s47, 0x20000
        s_mul_i32 s38, s38, {SLOT_BYTES}; s_getpc_b64 s[48:49]; here: s_add_u32 s38, s38, slots - here
        s_add_u32 s48, s48, s38; s_addc_u32 s49, s49, 0
        s_load_dwordx16 s[0:15], s[36:37], 0; s_load_dwordx16 s[16:31], s[36:37], 64
        s_load_dwordx8 s[52:59], s[36:37], 128; s_waitcnt 0
        s_mov_b64 vcc, s[52:53]; s_mov_b64 exec, s[54:55]; s_mov_b32 m0, s57; s_cmp_lg_u32 s56, 0
        s_swappc_b64 s[50:51], s[48:49]
        s_waitcnt 0; s_mov_b64 s[52:53], vcc; s_mov_b64 s[54:55], exec; s_cselect_b32 s56, 1, 0; s_mov_b32 s57, m0
        s_store_dwordx4 s[52:55], s[36:37], 128; s_store_dwordx2 s[56:57], s[36:37], 144; {scalars}
        s_mov_b64 exec, -1; {move_state(loads=False)}; s_endpgm
        slots: {slots}"""
    return f""".text; .globl frame; .p2align 8; .type frame,@function; frame: {code}
        .rodata; .p2align 6; .amdhsa_kernel frame; .amdhsa_user_sgpr_kernarg_segment_ptr 1
        .amdhsa_next_free_vgpr 192; .amdhsa_accum_offset 128; .amdhsa_next_free_sgpr 96
        .amdhsa_group_segment_fixed_size 4096; .amdhsa_private_segment_fixed_size 32
        .amdhsa_float_denorm_mode_32 3; .end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
- {{.name: frame, .symbol: frame.kd, .kernarg_segment_size: 16, .kernarg_segment_align: 8, .wavefront_size: 64,
   .group_segment_fixed_size: 4096, .private_segment_fixed_size: 32, .sgpr_count: 96, .vgpr_count: 192,
   .max_flat_workgroup_size: 64,
   .args: [{{.offset: 0, .size: 8, .value_kind: by_value}}, {{.offset: 8, .size: 8, .value_kind: by_value}}]}}
.end_amdgpu_metadata
""".replace(";", "\n")


@functools.cache
def device_state():
    return allocate(STATE, 1)


def memory_address():
    return device_state().ctypes.data + STATE.fields["memory"][1]


def random_state(rng, lanes=ALL):
    state = np.frombuffer(bytearray(rng.randbytes(STATE.itemsize)), STATE)[0]
    state["exec"], state["scc"] = lanes, rng.getrandbits(1)
    return state


class Snippets:
    """Instructions with `;` between them, assembled all at once."""

    def __init__(self, texts):
        self.numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        self.module = Module(compile_text(frame(self.numbers), ".s"))

    def run(self, text, state):
        device_state()[0] = state
        self.module.launch("frame", device_state(), self.numbers[text])
        return device_state().copy()[0]
