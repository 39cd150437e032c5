"""--golden and --save-failures."""

import json
import resource
import shlex
import signal
import subprocess

import h5py
import numpy as np
import pytest
from case_files import (
    BUILD,
    VERIFY,
    cases_of,
    refusal,
    report,
    verify,
    write_capture,
    write_golden,
)

FAULTY = ("--device", "cpu", "--plugin", BUILD / "tests/golden/libgolden_faulty.so")
DENSE = "silu/f32/m=3,n=8/normal"
STRIDED = "silu/f32/m=3,n=8,stride.x=11,offset.y=3/normal"
CRASHING = "silu/f32/m=3,n=13,pad=2/normal"
HANGING = "silu/f32/m=3,n=17/normal"


def verdicts(outcome):
    status, cases = outcome
    return status, {name: (c["status"], c["reason"], c["convention"]) for name, c in cases.items()}


def chosen(*ids):
    return [word for case in ids for word in ("--case", case)]


def test_a_replay_of_a_golden_file_is_the_run_itself(tmp_path):
    for target, ids, status in (
        (FAULTY, (DENSE, STRIDED), 1),
        (
            ("--device", "emu:gfx942"),
            ("gelu/bf16/m=3,n=9,inplace=1", "silu_and_mul/f16/m=3,n=9,pad=1"),
            0,
        ),
    ):
        golden = write_golden(tmp_path / "g.h5", *ids, flags=("--seed", 5))
        run = verdicts(report(*target, *chosen(*ids), "--seed", 5))
        assert run[0] == status
        assert verdicts(report(*target, "--golden", golden)) == run


def test_saved_failures_give_the_same_verdicts_again(tmp_path):
    path = tmp_path / "failures.h5"
    status, run = verdicts(report(*FAULTY, *chosen(CRASHING, DENSE, STRIDED), "--save-failures", path))
    assert (status, run.pop(DENSE)[0]) == (1, "pass")
    assert list(tmp_path.iterdir()) == [path]
    with h5py.File(path) as file:
        assert set(cases_of(file)) == {STRIDED, CRASHING}
        case = file[STRIDED]
        assert (case.attrs["status"], case.attrs["reason"]) == run[STRIDED][:2]
        assert list(case["inputs/x"].attrs["strides"]) == [11, 1]
        assert case["outputs/y"].attrs["offset"] == 3
        assert "outputs" not in file[CRASHING]
        assert "signal" in file[CRASHING].attrs["reason"]

    replay = report(*FAULTY, "--golden", path, "--save-failures", tmp_path / "again.h5")
    assert verdicts(replay) == (1, run)
    assert verdicts(report(*FAULTY, "--golden", tmp_path / "again.h5")) == (1, run)
    assert verdicts(report(*shlex.split(replay[1][STRIDED]["repro"])[1:])) == (
        1,
        {STRIDED: run[STRIDED]},
    )
    # What the numbers show, a check shows too.
    assert report("check", path)[1][STRIDED]["reason"] in run[STRIDED][1]
    assert verify("--device", "emu:gfx942", "--golden", path).returncode == 0


def test_a_replay_takes_the_stored_strides_if_they_are_sound(tmp_path):
    path = tmp_path / "failures.h5"
    verify(*FAULTY, "--case", STRIDED, "--save-failures", path)
    for strides, status in (
        ([8, 1], 0),
        ([9, 1], 1),
        ([7, 1], 2),
        ([-8, 1], 2),
        ([8], 2),
        ([2**62, 1], 2),
    ):
        with h5py.File(path, "a") as file:
            file[STRIDED]["inputs/x"].attrs["strides"] = strides
        assert verify(*FAULTY, "--golden", path).returncode == status


def test_a_run_with_no_failure_writes_no_file(tmp_path):
    assert verify(*FAULTY, "--case", DENSE, "--save-failures", tmp_path / "f.h5").returncode == 0
    assert not list(tmp_path.iterdir())
    assert "cannot write" in refusal(*FAULTY, "--case", DENSE, "--save-failures", tmp_path / "no/f.h5")


def test_a_capture_can_be_replayed(tmp_path):
    def as_silu(case):
        case.attrs["op"] = "silu"
        del case["inputs/weight"]

    status, cases = report("--device", "emu:gfx942", "--golden", write_capture(tmp_path / "c.h5", as_silu))
    assert (status, cases["layer3/norm"]["status"]) == (0, "pass")


def test_a_wrong_kernel_on_a_capture_is_reported(tmp_path):
    with h5py.File(path := tmp_path / "c.h5", "w") as file:
        file.create_group("layer0/act").attrs["op"] = "silu"
        file["layer0/act/inputs/x"] = np.ones((2, 13), "f4")
    status, cases = report(*FAULTY, "--golden", path)
    assert (status, cases["layer0/act"]["status"]) == (1, "fail")


def test_a_report_that_cannot_be_written_costs_nothing_else(tmp_path):
    failures, xml = tmp_path / "f.h5", tmp_path / "r.xml"
    result = verify(
        *FAULTY, "--case", STRIDED, "--json", "/dev/full", "--junit", xml, "--save-failures", failures
    )
    assert result.returncode == 1 and "1 failed" in result.stdout and "No space left" in result.stderr
    assert 'failures="1"' in xml.read_text()
    assert report("check", failures)[0] == 1
    assert verify(*FAULTY, "--case", DENSE, "--json", "/dev/full").returncode == 2


def test_failures_that_cannot_be_saved_cost_no_verdict(tmp_path):
    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    large = "silu/f32/m=64,n=1000,stride.x=1008/normal"
    path = tmp_path / "r.json"
    files = ("--json", path, "--save-failures", tmp_path / "f.h5")
    result = verify(*FAULTY, *chosen(large, DENSE), *files, "--shrink", 0, preexec_fn=leave_little_room)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert [case["status"] for case in json.loads(path.read_text())["cases"]] == ["fail", "pass"]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("reader_dies", [False, True])
def test_ctrl_c_keeps_the_failures_so_far(reader_dies, tmp_path):
    path = tmp_path / "f.h5"
    command = [VERIFY, *FAULTY, *chosen(STRIDED, HANGING), "--save-failures", path, "-v"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        next(line for line in process.stdout if line.startswith("FAIL"))
        if reader_dies:  # as that of `2>&1 | tee log` does
            process.stdout.close()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    with h5py.File(path) as file:
        assert list(cases_of(file)) == [STRIDED] and "outputs" in file[STRIDED]
