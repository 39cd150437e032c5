"""Runs `verify` on the kernels of plugin/kernels.cpp."""

import json
import os
import subprocess
from pathlib import Path

VERIFY = os.environ["KASSAY_VERIFY"]
PLUGIN = Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/gate/libgate_kernels.so"
NORM = ("--op", "rmsnorm")
ONE = ("--case", "silu/f32/m=3,n=50")


def verify(*arguments, change=""):
    return subprocess.run(
        [VERIFY, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"CHANGE": change, "OMP_NUM_THREADS": "1"},
        timeout=120,
    )


def run(*arguments, change=""):
    """The exit status, the report and the text."""
    quick = () if "bench" in arguments else ("--shrink", 0)
    result = verify(
        *arguments, *quick, "--plugin", PLUGIN, "--json", "-", change=change
    )
    return result.returncode, json.loads(result.stdout or "null"), result.stderr


def save(path, *arguments, change="", edit=lambda report: None):
    _, report, _ = run(*arguments, change=change)
    edit(report)
    path.write_text(json.dumps(report))
    return path


def rules(report, kind="regressions"):
    return {change["rule"] for change in report["gate"][kind]}
