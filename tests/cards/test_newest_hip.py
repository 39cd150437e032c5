"""Compiles the GPU code against HIP 7's headers, which Triton's wheel carries, and for gfx950."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

DEVICE = Path(__file__).parents[2] / "device"
BUILD = Path(os.environ["KASSAY_BUILD_DIR"])
TRITON = importlib.util.find_spec("triton")
# clang 19 does not know gfx950.
CLANG, NEWEST = ("clang++-22", "gfx950") if shutil.which("clang++-22") else ("clang++-19", "gfx942")

pytestmark = pytest.mark.skipif(
    not (TRITON and shutil.which(CLANG)) and os.environ.get("CI") != "true",
    reason="it needs Triton and clang",
)


def compile_hip(source, card, *flags):
    headers = Path(TRITON.origin).parent / "backends/amd/include"
    result = subprocess.run(
        [CLANG, "-x", "hip", "-std=c++20", f"--offload-arch={card}", "-nogpulib", "-nogpuinc"]
        + ["-isystem", headers, "-include", "__clang_hip_runtime_wrapper.h", "-I", BUILD / "include/device"]
        + ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", *flags, source],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def device_code(source, card, *flags):
    """The compiler refuses a kernel whose static shared memory is past the card's limit."""
    return compile_hip(source, card, "--offload-device-only", "-O3", "-S", "-o", "-", *flags)


@pytest.mark.parametrize("source", sorted(DEVICE.glob("kernels/*/*.cu")), ids=lambda path: path.name)
def test_each_kernel(source):
    assert f"amdgcn-amd-amdhsa--{NEWEST}" in device_code(source, NEWEST)


def test_the_back_end():
    compile_hip(DEVICE / "gpu/backend.cu", NEWEST, "-fsyntax-only", f'-DKASSAY_ARCHITECTURES="{NEWEST}"')


def test_the_rccl_plugin(tmp_path):
    """No package that we can install has rccl.h. It is nccl.h with HIP's names, so that stands in."""
    found = re.search(r"^NCCL_INCLUDE_DIR:PATH=(/.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    if not found:
        pytest.skip("NCCL was not found")
    header = (Path(found[1]) / "nccl.h").read_text()
    header = re.sub(r"#include <cuda_\w+\.h>", "#include <hip/hip_runtime.h>", header)
    (tmp_path / "rccl.h").write_text(header.replace("cudaStream_t", "hipStream_t"))
    names = ["-DKASSAY_PLUGIN_PLATFORM=KASSAY_PLATFORM_HIP", '-DKASSAY_PLUGIN_NAME="RCCL"']
    source = DEVICE / "kernels/allreduce/libraries/nccl.cu"
    compile_hip(source, NEWEST, "-fsyntax-only", "-isystem", tmp_path, *names)


@pytest.mark.parametrize(("card", "nanoseconds"), [("gfx90a", 40), ("gfx942", 10)])
def test_a_tick_of_the_clock(tmp_path, card, nanoseconds):
    (tmp_path / "clock.cu").write_text(
        '#include "kassay/device/portable/memory.h"\n'
        "__global__ void read(std::uint64_t* now) { *now = kassay::gpu::clock_nanoseconds(); }\n"
    )
    assert re.search(
        rf"mul i64 %\w+, {nanoseconds}\n", device_code(tmp_path / "clock.cu", card, "-emit-llvm")
    )
