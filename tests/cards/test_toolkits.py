"""How CMake finds toolkits and cards, on a mock machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODULES = Path(__file__).parents[2] / "cmake"
CACHE = (Path(os.environ["KASSAY_BUILD_DIR"]) / "CMakeCache.txt").read_text()
CMAKE = re.search(r"^CMAKE_COMMAND:\w+=(.*)$", CACHE, re.MULTILINE)[1]

# enable_language and check_language would need a real compiler. These find one where CMake's own do.
PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(mock NONE)
include(CheckLanguage)
macro(check_language language)
  if(NOT DEFINED CMAKE_${{language}}_COMPILER)
    set(found "$ENV{{CUDACXX}}")
    if(${{language}} STREQUAL HIP)
      execute_process(COMMAND hipconfig --hipclangpath OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
    endif()
    set(CMAKE_${{language}}_COMPILER "${{found}}" CACHE FILEPATH "")
  endif()
endmacro()
macro(enable_language)
endmacro()
set(KASSAY_CUDA AUTO)
set(KASSAY_HIP AUTO)
include("{MODULES}/Platforms.cmake")
"""


class Machine:
    def __init__(self, root):
        self.root = root
        (root / "path").mkdir(parents=True)
        (root / "CMakeLists.txt").write_text(PROJECT)
        for tool in ("cat", "uname", "ninja", "make"):
            if shutil.which(tool):
                (root / "path" / tool).symlink_to(shutil.which(tool))

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        (self.root / path).chmod(0o755)

    def add_nvcc(self, folder, release="12.8", codes="sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120"):
        body = f'[ "$1" = --version ] && echo "tools, release {release}, V1" || printf "%s\\n" {codes}'
        self.write(f"{folder}/nvcc", f"#!/bin/sh\n{body}\n")

    def add_rocm(self, folder):
        self.write(f"{folder}/bin/hipconfig", f"#!/bin/sh\necho '{self.root / folder}'\n")

    def set_nvidia_cards(self, capabilities):
        self.write("path/nvidia-smi", f"#!/bin/sh\nprintf '%s\\n' {capabilities}\n")

    def set_amd_cards(self, *versions):
        for node, version in enumerate((0, *versions)):  # The first node is the CPU.
            text = f"simd_count 4\ngfx_target_version {version}\nvendor_id 4098\n"
            self.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", text)

    def configure(self, *options, **variables):
        """For CUDA and HIP: the compiler, and the architectures."""
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        command = [CMAKE, "-S", self.root, "-B", self.root / "build", f"-DKASSAY_SYSTEM_ROOT={self.root}"]
        environment = {"PATH": str(self.root / "path")} | {name: str(v) for name, v in variables.items()}
        text = subprocess.check_output([*command, *generator, *options], env=environment, text=True)
        found = re.findall(rf"kassay: (CUDA|HIP): {re.escape(str(self.root))}/(.*), for (.*)", text)
        return {language: (compiler, architectures) for language, compiler, architectures in found}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "a machine")


def test_toolkits_are_found_where_vendors_put_them_even_after_a_miss(machine):
    assert machine.configure() == {}
    machine.add_nvcc("usr/local/cuda/bin")
    machine.add_rocm("opt/rocm")
    assert machine.configure() == {
        "CUDA": ("usr/local/cuda/bin/nvcc", "90a-real;90-virtual"),
        "HIP": ("opt/rocm", "gfx942"),
    }


def test_the_newest_version_is_taken_and_an_old_nvcc_is_passed_over(machine):
    machine.add_nvcc("path", "11.5")
    for version in ("12.9", "12.10"):
        machine.add_nvcc(f"usr/local/cuda-{version}/bin")
        machine.add_rocm(f"opt/rocm-{version}")
    found = machine.configure()
    assert (found["CUDA"][0], found["HIP"][0]) == ("usr/local/cuda-12.10/bin/nvcc", "opt/rocm-12.10")


def test_the_environment_comes_before_the_usual_places(machine):
    for folder in ("usr/local/cuda", "opt/rocm", "mine"):
        machine.add_nvcc(f"{folder}/bin")
        machine.add_rocm(folder)
    found = machine.configure(CUDA_HOME=machine.root / "mine", ROCM_PATH=machine.root / "mine")
    assert (found["CUDA"][0], found["HIP"][0]) == ("mine/bin/nvcc", "mine")


@pytest.mark.parametrize(
    ("capabilities", "architectures"),
    [
        ("8.0 8.0", "80"),
        ("8.9 9.0 7.5", "89;90a-real;90-virtual"),
        ("12.0", "120"),
        ("12.1", "90-virtual"),
        ("7.5", "90a-real;90-virtual"),
        ("'Failed to initialize NVML: version 550.1'", "90a-real;90-virtual"),
    ],
)
def test_the_build_is_for_the_nvidia_cards_here(machine, capabilities, architectures):
    machine.add_nvcc("path")
    machine.set_nvidia_cards(capabilities)
    assert machine.configure()["CUDA"][1] == architectures


@pytest.mark.parametrize(
    ("versions", "architectures"),
    [((90010, 90010), "gfx90a"), ((100300, 90500), "gfx950"), ((90402,), "gfx942"), ((110000,), "gfx942")],
)
def test_the_build_is_for_the_amd_cards_here(machine, versions, architectures):
    machine.add_rocm("opt/rocm")
    machine.set_amd_cards(*versions)
    assert machine.configure()["HIP"][1] == architectures


def test_another_node_adds_its_cards_and_the_users_choice_stays(machine):
    machine.add_nvcc("path")
    machine.configure()
    machine.set_nvidia_cards("8.0")
    assert machine.configure()["CUDA"][1] == "80"
    machine.set_nvidia_cards("8.6")
    assert machine.configure()["CUDA"][1] == "80;86"
    machine.configure("-DCMAKE_CUDA_ARCHITECTURES=100")
    assert machine.configure()["CUDA"][1] == "100"
