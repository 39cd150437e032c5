"""The ./verify launcher, around a stand-in project that builds in a moment and installs nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(stand_in NONE)
if(KASSAY_EMULATOR AND EXISTS ${PROJECT_SOURCE_DIR}/no-boost OR EXISTS ${PROJECT_SOURCE_DIR}/no-eigen)
  message(FATAL_ERROR "a package is missing")
endif()
add_custom_command(OUTPUT bin/verify DEPENDS program VERBATIM
                   COMMAND sh -n ${PROJECT_SOURCE_DIR}/program
                   COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/program bin/verify)
add_custom_target(verify DEPENDS ${PROJECT_BINARY_DIR}/bin/verify)
set(modules backend_emu backend_cuda backend_hip kernels_cuda kernels_hip kernels_emu_gfx942 kernels_emu_sm_90)
set(KASSAY_CUDA AUTO CACHE STRING "")
if(EXISTS ${PROJECT_SOURCE_DIR}/no-toolkit)
  list(FILTER modules EXCLUDE REGEX cuda)
endif()
list(TRANSFORM modules PREPEND kassay_)
set(KASSAY_MODULES "${modules}" CACHE INTERNAL "")
foreach(module IN LISTS modules)
  add_custom_command(OUTPUT ${module}.built COMMAND ${CMAKE_COMMAND} -E touch ${module}.built)
  add_custom_target(${module} DEPENDS ${module}.built)
endforeach()
"""


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def launch(launcher, *arguments, **options):
    return subprocess.run([launcher, *arguments], capture_output=True, text=True, timeout=120, **options)


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "a checkout"
    (root / "tools").mkdir(parents=True)
    shutil.copy(ROOT / "verify", root)
    shutil.copy(ROOT / "tools/setup-common.sh", root / "tools")
    (root / "CMakeLists.txt").write_text(PROJECT)
    write_script(root / "tools/setup", "echo setup was called; exit 3")
    write_script(root / "program", "echo first")
    return root


def test_the_program_gets_the_callers_folder_arguments_and_input(checkout, tmp_path):
    write_script(checkout / "program", 'pwd -P; printf "%s\\n" "$@"; cat; exit 1')
    (tmp_path / "link").symlink_to(checkout / "verify")
    result = launch("./link", "a b", "*", cwd=tmp_path, input="piped")
    assert result.stdout.splitlines() == [str(tmp_path.resolve()), "a b", "*", "piped"]
    assert result.returncode == 1
    assert "setup was called" not in result.stderr


def test_builds_only_what_is_stale(checkout):
    assert launch(checkout / "verify").stdout == "first\n"
    assert launch(checkout / "verify").stderr == ""
    write_script(checkout / "program", "echo second")
    os.utime(checkout / "build/bin/verify", (0, 0))
    assert launch(checkout / "verify").stdout == "second\n"


def test_a_copied_checkout_builds_its_own_sources(checkout, tmp_path):
    launch(checkout / "verify")
    copy = shutil.copytree(checkout, tmp_path / "copy")
    write_script(copy / "program", "echo copy")
    assert launch(copy / "verify").stdout == "copy\n"


def test_several_first_runs_at_once(checkout):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([checkout / "verify"], **pipes) for _ in range(3)]
    outputs, messages = zip(*(run.communicate(timeout=120) for run in runs))
    assert outputs == ("first\n",) * 3
    assert "".join(messages).count("kassay: configuring") == 1


def test_goes_on_without_an_optional_package_that_cannot_be_installed(checkout):
    (checkout / "no-boost").touch()
    result = launch(checkout / "verify")
    assert (result.returncode, result.stdout) == (0, "first\n")
    assert "setup was called" in result.stderr


def test_a_failed_set_up_is_not_a_wrong_kernel_and_can_be_retried(checkout):
    (checkout / "no-eigen").touch()
    result = launch(checkout / "verify")
    assert (result.returncode, result.stdout) == (3, "")
    (checkout / "no-eigen").unlink()
    assert launch(checkout / "verify").stdout == "first\n"


def test_a_failed_build_does_not_run_the_old_program(checkout):
    launch(checkout / "verify")
    write_script(checkout / "program", "if")
    os.utime(checkout / "build/bin/verify", (0, 0))
    result = launch(checkout / "verify")
    assert (result.returncode, result.stdout) == (3, "")
    assert "the build failed" in result.stderr


def built(checkout, kind):
    return {path.stem.removeprefix(f"kassay_{kind}_") for path in checkout.glob(f"build/kassay_{kind}_*.built")}


NVIDIA, AMD = "cuda:0 sm_90 H100", "hip:0 gfx942 MI300X"


@pytest.mark.parametrize(
    ("arguments", "card", "kernels"),
    [
        ("--op all", "", {"emu_gfx942"}),
        ("bench --device=emu:sm_90", "", {"emu_sm_90"}),
        ("--op all", NVIDIA, {"cuda"}),
        ("list devices", NVIDIA, {"cuda"}),
        ("--device cuda", NVIDIA, {"cuda"}),
        ("--device emu:gfx942", NVIDIA, {"emu_gfx942"}),
        ("--device gfx942", AMD, {"hip"}),
        ("--device gfx942", NVIDIA, set()),
        ("--device sm_90", "", set()),
        ("--plugin libmine.so", NVIDIA, set()),
        ("check outputs.h5", NVIDIA, set()),
        ("--help", "", set()),
    ],
)
def test_builds_only_the_kernels_that_will_run(checkout, arguments, card, kernels):
    write_script(checkout / "program", f"echo '{card}'; echo 'emu:gfx942 gfx942 emulator'")
    write_script(checkout / "tools/nvidia-smi", "true" if card == NVIDIA else "false")
    path = f"{checkout / 'tools'}:{os.environ['PATH']}"
    assert launch(checkout / "verify", *arguments.split(), env=os.environ | {"PATH": path}).returncode == 0
    assert built(checkout, "kernels") == kernels


def test_a_named_card_gets_its_back_end_which_can_then_say_that_it_is_absent(checkout):
    launch(checkout / "verify", "--device", "gfx942")
    assert "hip" in built(checkout, "backend")


def test_isa_gets_its_toolchain_and_a_folder_of_its_own(checkout):
    write_script(checkout / "tools/setup-hip", "echo -DKASSAY_HIP=OFF")
    assert launch(checkout / "verify", "--device", "isa:gfx942").returncode == 3
    write_script(checkout / "tools/setup-hip", "echo -DKASSAY_HIP=ON")
    assert launch(checkout / "verify", "--device", "isa:gfx942").stdout == "first\n"
    assert (checkout / "build-isa/kassay_kernels_hip.built").exists()
    assert "KASSAY_ISA:UNINITIALIZED=ON" in (checkout / "build-isa/CMakeCache.txt").read_text()
    assert not (checkout / "build").exists()


def test_a_toolkit_that_comes_later_is_found_and_its_card_is_built_for(checkout):
    write_script(checkout / "program", "echo 'cuda:0 sm_89 L40S'")
    write_script(checkout / "tools/nvidia-smi", "true")
    environment = os.environ | {"PATH": f"{checkout / 'tools'}:{os.environ['PATH']}"}
    (checkout / "no-toolkit").touch()
    assert "no working CUDA toolkit" in launch(checkout / "verify", env=environment).stderr
    (checkout / "no-toolkit").unlink()
    launch(checkout / "verify", env=environment)
    assert "cuda" in built(checkout, "kernels")
    assert "KASSAY_CARDS:UNINITIALIZED=sm_89\n" in (checkout / "build/CMakeCache.txt").read_text()
