"""Follows the manual's pages as a reader would, and holds their output against what they show.

A `python` block begins with the name of its file, and a `diff` block changes such a file. In a `console` block
each `$` line is run, and `...` stands for anything that the page leaves out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kassay

ROOT = Path(__file__).parents[3]
COMMANDS = f"""
python() {{ "{sys.executable}" "$@"; }}
verify() {{ python -m kassay "$@"; }}
"""


def apply_diff(diff, folder):
    header, *lines = diff.splitlines()
    file = folder / header.removeprefix("--- ")
    text = file.read_text()
    for old, new in zip(lines[0::2], lines[1::2], strict=True):
        assert (old[0], new[0], text.count(old[1:])) == ("-", "+", 1), old
        text = text.replace(old[1:], new[1:])
    file.write_text(text)


def pattern_of(shown):
    def of_line(line):
        return r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"

    return "".join(map(of_line, shown.splitlines()))


def run_session(session, folder, environment):
    """Gives the number of commands that it ran."""
    commands = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, flags=re.M)
    for command, shown in commands:
        if export := re.fullmatch(r"export (\w+)=(.*)", command):
            environment[export[1]] = export[2]
            continue
        result = subprocess.run(
            ["bash", "-c", COMMANDS + command], cwd=folder, env=environment, capture_output=True, text=True
        )
        seen = f"$ {command}\n{result.stdout}{result.stderr}"
        assert re.fullmatch(pattern_of(shown), result.stdout), seen
        assert result.returncode == (1 if re.search("^(FAIL|REGRESSED)", shown, flags=re.M) else 0), seen
    return len(commands)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/judging.md"])
def test_a_page_shows_what_its_code_prints(page, tmp_path):
    environment = dict(os.environ)
    ran = 0
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), flags=re.S | re.M):
        if language == "python":
            name = re.match(r"# (\w+\.py)\n", block)
            assert name, f"a block of {page} does not name its file"
            (tmp_path / name[1]).write_text(block)
        elif language == "diff":
            apply_diff(block, tmp_path)
        elif language == "console":
            ran += run_session(block, tmp_path, environment)
    assert ran > 0


def test_the_worked_element_has_the_oracles_numbers():
    def first_output(dtype):
        inputs = {"x": np.array([[1, 2, 3, 4]], dtype), "weight": np.ones(4, dtype)}
        y = kassay.reference("rmsnorm", inputs, eps=1e-5)["y"]
        return float(y.exact[0, 0]), float(y.lo[0, 0]), float(y.hi[0, 0])

    page = (ROOT / "docs/judging.md").read_text()
    exact, lo, hi = first_output(np.float32)
    assert f"is {exact:.7f}" in page
    assert f"{lo:.7f} to {hi:.7f}" in page
    _, least, most = first_output(ml_dtypes.bfloat16)
    step = 2**-9
    assert least == most
    assert re.search(f"{least - step:.6f} +{least:.6f} +{least + step:.6f}", page)
