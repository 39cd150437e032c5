"""The recipe of examples/ci finds the commit that made a kernel less accurate."""

import subprocess
from pathlib import Path

from gate_runs import NORM, PLUGIN, VERIFY, save

RECIPE = Path(__file__).parents[2] / "examples/ci/bisect.sh"


def test_git_bisect_finds_the_commit(tmp_path):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(
            ["git", *identity, *arguments], cwd=tmp_path, text=True
        )

    good = save(tmp_path / "good.json", *NORM)
    git("init")
    for number, change in enumerate(
        ["none", "broken", "none", "none", "round-norm", "round-norm"]
    ):
        (tmp_path / "change").write_text(change)
        git("add", "change")
        git("commit", "--allow-empty", "-m", f"commit {number}")
    git("bisect", "start", "HEAD", "HEAD~5")
    with_change = ("bash", "-c", 'CHANGE=$(cat change) "$@"', "-")
    gate = (VERIFY, *NORM, "--plugin", PLUGIN, "--baseline", good)
    git("bisect", "run", RECIPE, "! grep -q broken change", *with_change, *gate)
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "commit 4\n"
