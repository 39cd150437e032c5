"""Four ranks of Open MPI on this machine, over shared memory."""

import json
import os
import subprocess
from pathlib import Path

import pytest

VERIFY = os.environ["KASSAY_VERIFY"]
MINE = (
    "--plugin",
    Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/mpi/libmpi_kernels.so",
)
SUM = ("--case", "all_reduce/f32/ranks=2,m=3,n=100")
ROWS = [word for n in range(1, 9) for word in ("--case", f"silu/f32/m=1,n={n}")]
MPIRUN = (
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "-n",
    "4",
)
LOCAL = {
    "OMP_NUM_THREADS": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
}


@pytest.fixture
def run(tmp_path):
    def run(*arguments, launcher=MPIRUN, **variables):
        path = tmp_path / "report.json"
        path.unlink(missing_ok=True)
        result = subprocess.run(
            [*launcher, VERIFY, *map(str, arguments), "--json", path],
            env=os.environ | LOCAL | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        report = json.loads(path.read_text()) if path.exists() else None
        return result.returncode, report, result.stdout + result.stderr

    return run


def test_the_report_equals_that_of_one_process(run):
    selection = ("--op", "silu,all_reduce", "--dtype", "bf16", "--device", "emu:gfx942")
    status, report, text = run(*selection)
    assert (status, report) == (0, run(*selection, launcher=())[1])
    assert text.count("0 failed") == 1


def test_mpi_allreduce_passes(run):
    status, report, text = run("--plugin", "mpi", "--max-skipped", 0)
    ids = [case["id"] for case in report["cases"]]
    assert status == 0, text
    assert len(set(ids)) == len(ids) > 40 and all("ranks=4," in name for name in ids)
    assert "round-once" in report["conventions"]["all_reduce"]
    assert report["cases"][0]["repro"].startswith("mpirun -n 4 verify")


def test_ranks_explore_on_one_seed(run):
    for selection in (("--plugin", "mpi"), ("--op", "silu", "--device", "emu:gfx942")):
        status, report, text = run(*selection, "--explore", 0.5)
        # On a busy machine there may be time for just one case, which the kernel declines.
        assert status in (0, 3) and report["complete"] and report["cases"], text
        assert all(f"--seed {report['seed']} " in case["repro"] for case in report["cases"])


def test_mpi_allreduce_is_timed(run):
    status, report, _ = run("bench", "--plugin", "mpi", *SUM)
    assert status == 0 and report["cases"][0]["timing"]["gb_per_s"] > 0


def test_without_a_launcher_the_plugin_says_what_it_needs(run):
    status, _, text = run("--plugin", "mpi", *SUM, launcher=())
    assert status == 3 and "use mpirun" in text


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("", 0, ""),
        ("declines", 3, "on rank 2 the kernel declined: not today"),
        ("fails", 1, "on rank 2 the kernel failed: no link"),
        ("wrong", 1, "y[2, 0, 5]"),
        ("overruns", 1, "on rank 2 the kernel wrote just past the end of y"),
    ],
)
def test_what_one_rank_does_reaches_the_verdict(run, fault, status, reason):
    got, report, _ = run(*MINE, *SUM, *ROWS, FAULT=fault)
    assert (got, report["complete"], len(report["cases"])) == (status, True, 9)
    assert reason in report["cases"][0]["reason"]


def test_a_crash_outside_a_collective_costs_its_cases_only(run):
    status, report, _ = run(*MINE, *ROWS, FAULT="crashes")
    assert (status, report["complete"], report["summary"]["failed"]) == (1, True, 2)


@pytest.mark.parametrize(
    ("fault", "cases"),
    [("killed", ROWS), ("killed", SUM), ("crashes", SUM), ("hangs", SUM)],
)
def test_a_lost_rank_ends_the_run_with_an_error(run, fault, cases):
    status, report, _ = run(*MINE, *cases, "--timeout", 2, FAULT=fault)
    assert status != 0
    assert report is None or not report["complete"] or report["summary"]["failed"] > 0


def test_a_launcher_that_mpi_does_not_know_is_an_error(run):
    status, _, text = run(*MINE, *ROWS, launcher=(), SLURM_STEP_NUM_TASKS="4")
    assert status == 2 and "but MPI sees 1" in text
    assert run(*MINE, *ROWS, "--no-mpi", launcher=(), SLURM_STEP_NUM_TASKS="4")[0] == 0


def test_a_cause_is_held_against_the_cases_of_other_ranks(run):
    plugin = Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/detection/libpadded_norm.so"
    cases = [f"--case=rmsnorm/f32/m=4,n={n}/normal" for n in (255, 300)]
    status, _, text = run("--plugin", plugin, *cases)
    assert status == 1
    assert "Matches" not in text and "n=300/normal rules it out" in text
