"""Prints the units that clang-tidy must check to see FILE..., and writes their commands to BUILD/lint.

    tidy_units.py BUILD FILE...

Most sources are compiled through a generated file that includes them: a kernel as the emulator compiles it, and
the others together with their neighbours. tools/lint calls this.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

# They change only the code that is made, and clang lacks some.
DROPPED = re.compile(r"-(O.?|f(?!openmp).*|pthread)")


def sources_of(unit: Path) -> list[Path]:
    if unit.parent.suffix != ".stubs":
        return [unit.resolve()]
    return [(unit.parent / name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def main(build: Path, files: list[str]) -> None:
    gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    # clang does not know the malloc attribute of GCC's omp.h.
    added = ["-w", f"-idirafter{gcc_headers}", "-D__malloc__(deallocator)=__malloc__"]
    entries = {}
    unit_of: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = entry["file"]
        if unit in entries or not unit.endswith((".c", ".cpp")):
            continue
        words = shlex.split(entry.pop("command"))
        entries[unit] = {**entry, "arguments": [word for word in words if not DROPPED.fullmatch(word)] + added}
        for source in sources_of(Path(unit)):
            unit_of.setdefault(source, unit)
    (build / "lint").mkdir(exist_ok=True)
    (build / "lint/compile_commands.json").write_text(json.dumps(list(entries.values())))

    units = {file: unit_of.get(Path(file).resolve()) for file in files}
    for file in (file for file, found in units.items() if found is None):
        print(f"clang-tidy leaves out {file}, which this configuration does not build for the CPU", file=sys.stderr)
    print("".join(f"{unit}\n" for unit in dict.fromkeys(units.values()) if unit), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
