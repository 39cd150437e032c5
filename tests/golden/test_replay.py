"""--golden and --save-failures."""

import shlex

import h5py
from case_files import (
    BUILD,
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


def verdicts(outcome):
    status, cases = outcome
    return status, {
        name: (c["status"], c["reason"], c["convention"]) for name, c in cases.items()
    }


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
    status, run = verdicts(
        report(*FAULTY, *chosen(CRASHING, DENSE, STRIDED), "--save-failures", path)
    )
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
    assert (
        verify(
            *FAULTY, "--case", DENSE, "--save-failures", tmp_path / "f.h5"
        ).returncode
        == 0
    )
    assert not list(tmp_path.iterdir())
    assert "cannot write" in refusal(
        *FAULTY, "--case", DENSE, "--save-failures", tmp_path / "no/f.h5"
    )


def test_a_capture_can_be_replayed(tmp_path):
    def as_silu(case):
        case.attrs["op"] = "silu"
        del case["inputs/weight"]

    status, cases = report(
        "--device", "emu:gfx942", "--golden", write_capture(tmp_path / "c.h5", as_silu)
    )
    assert (status, cases["layer3/norm"]["status"]) == (0, "pass")
