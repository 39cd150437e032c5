"""Turns GCC's compile commands in BUILD into clang-tidy's, in BUILD/lint. tools/lint calls this.

    tidy_commands.py BUILD CLANG

Most of clang-tidy's time goes to parsing. So if CLANG, the compiler of clang-tidy's version, is installed, the
sources that use the reference library share one precompiled header.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HEADER = Path(__file__).parents[1] / "cmake/precompiled.h"
# They change only the code that is made. clang lacks some, and a precompiled header must agree on the others.
DROPPED = re.compile(r"-(O.?|f(?!openmp).*|pthread)")


def main(build: Path, clang: str) -> None:
    folder = build / "lint"
    folder.mkdir(exist_ok=True)
    gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    # clang does not know the malloc attribute of GCC's omp.h.
    added = ["-w", f"-idirafter{gcc_headers}", "-D__malloc__(deallocator)=__malloc__"]
    entries = json.loads((build / "compile_commands.json").read_text())
    for entry in entries:
        words = shlex.split(entry.pop("command"))
        entry["arguments"] = [word for word in words if not DROPPED.fullmatch(word)] + added

    if shutil.which(clang):
        model = next(entry for entry in entries if entry["file"].endswith("/reference/catalogue.cpp"))
        flags = model["arguments"][1 : model["arguments"].index("-o")] + added
        flags = [flag for flag in flags if not flag.startswith("-DEIGEN")]
        precompiled = str(folder / "precompiled.pch")
        command = [
            clang,
            *flags,
            "-fpch-instantiate-templates",
            "-x",
            "c++-header",
            HEADER,
            "-o",
            precompiled,
        ]
        subprocess.run(command, cwd=model["directory"], check=True)
        shared = [flag for flag in flags if flag.startswith(("-march", "-fopenmp"))]
        for entry in entries:
            if entry["file"].endswith(".cpp") and f"-I{build}/include/reference" in entry["arguments"]:
                entry["arguments"] += [*shared, "-include-pch", precompiled]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
