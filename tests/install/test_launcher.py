"""The ./verify launcher, around a stand-in project that builds in a moment and installs nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(stand_in NONE)
if(KASSAY_EMULATOR AND EXISTS ${PROJECT_SOURCE_DIR}/no-boost OR EXISTS ${PROJECT_SOURCE_DIR}/no-eigen)
  message(FATAL_ERROR "a package is missing")
endif()
add_custom_command(OUTPUT bin/verify DEPENDS program VERBATIM
                   COMMAND sh -n ${PROJECT_SOURCE_DIR}/program
                   COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/program bin/verify)
add_custom_target(kassay_program DEPENDS bin/verify)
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
