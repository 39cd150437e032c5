"""Installs the build, moves the tree, and uses it from another folder."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["KASSAY_BUILD_DIR"])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
CMAKE = CACHE["CMAKE_COMMAND"]
C_LIBRARY = re.compile(r"ld-linux|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so")


def run(*command, cwd="/"):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run(CMAKE, "--install", BUILD, "--prefix", "first", cwd=folder)
    return (folder / "first").rename(folder / "moved here")


def test_the_program_verifies_with_its_own_modules(tree):
    if not (BUILD / "lib/kassay/libkassay_backend_emu.so").exists():
        pytest.skip("the emulator is not built")
    assert "gelu" in run(tree / "bin/verify", "--op", "gelu", "--device", "emu:gfx942")


def test_every_module_is_installed_and_nothing_points_at_the_build(tree):
    modules = list(tree.glob("lib/kassay/*.so"))
    assert {path.name for path in modules} == {path.name for path in BUILD.glob("lib/kassay/*.so")}
    for binary in [*tree.glob("bin/*"), *modules]:
        assert str(BUILD) not in run("ldd", binary)
    for script in tree.glob("lib/cmake/kassay/*.cmake"):
        assert CACHE["CMAKE_HOME_DIRECTORY"] not in script.read_text()


@pytest.mark.skipif(CACHE["KASSAY_BUNDLE"] != "ON", reason="KASSAY_BUNDLE is off")
def test_a_bundle_takes_only_the_c_library_from_the_system(tree):
    for binary in [tree / "bin/verify", *tree.glob("lib/kassay/*emu*.so")]:
        libraries = re.findall(r"(\S+) => (.*)", run("ldd", binary))
        assert libraries
        for name, location in libraries:
            assert location.startswith(str(tree)) != bool(C_LIBRARY.search(name)), f"{name} => {location}"


@pytest.mark.parametrize("components", ["", "plugin"])
def test_a_project_builds_against_the_package(tree, tmp_path, components):
    prefixes = f"{tree};{CACHE.get('CMAKE_PREFIX_PATH', '')}"
    run(CMAKE, "-S", Path(__file__).parent / "consumer", "-B", tmp_path, "-G", CACHE["CMAKE_GENERATOR"],
        f"-DCMAKE_CXX_COMPILER={CACHE['CMAKE_CXX_COMPILER']}", f"-DCMAKE_PREFIX_PATH={prefixes}",
        f"-DCOMPONENTS={components}")
    run(CMAKE, "--build", tmp_path)
    assert (tmp_path / "libempty.so").exists()
    if not components:
        assert "cpu" in run(tmp_path / "consumer", tree / "lib/kassay").split()
