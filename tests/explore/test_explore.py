"""Cases beyond the lists: crossed ones, stand-ins for declined ones, and drawn ones."""

import itertools
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

VERIFY = os.environ["KASSAY_VERIFY"]
PICKY = ("--plugin", str(Path(os.environ["KASSAY_BUILD_DIR"]) / "tests/explore/libpicky_plugin.so"))
F32 = (*PICKY, "--dtype", "f32")


def verify(*arguments, picky=""):
    command = [VERIFY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PICKY": picky})


def run(*arguments, picky=""):
    result = verify(*arguments, "--json", "-", picky=picky)
    return result.returncode, json.loads(result.stdout), result.stderr


def ids(report, status=None, tag=None):
    return [
        case["id"]
        for case in report["cases"]
        if status in (None, case["status"]) and tag in (None, *case["tags"])
    ]


def test_every_two_axes_meet_in_the_standard_suite():
    listed = verify("list", "cases", "--op", "rmsnorm_dynamicquant", "--suite", "standard").stdout.split()
    cases = [set(id.replace("/", ",").replace("16-", "16,").split(",")) for id in listed if "m=9," in id]
    dtypes, codes = ["bf16", "f16"], ["i8", "e4m3fn", "e4m3fnuz", "e5m2"]
    patterns = ["near-eps", "outliers", "zeros", "specials", "ties"]
    options = [["dtype.weight=f32"], ["weight_offset=1"], ["pad=8", "offset=1", "inplace=1"]]
    meetings = [*itertools.combinations([dtypes, codes, patterns, *options], 2), (dtypes, *options[:2])]
    for axes in meetings:
        for levels in itertools.product(*axes):
            assert any(case >= set(levels) for case in cases), levels


@pytest.mark.parametrize(
    ("op", "axes"),
    [
        ("silu_and_mul", [["bf16", "f16"], [f"n={29568 // ranks}" for ranks in (1, 2, 4, 8)]]),
        ("add_rmsnorm", [["bf16"], ["n=2880", "n=4096", "n=7168"], ["m=513"]]),
        ("all_reduce_rmsnorm", [["bf16"], ["n=2880", "n=5120"], ["ranks=2", "ranks=4", "ranks=8"]]),
        ("gemm", [["bf16"], ["m=1", "m=48", "m=65"], ["k=2880", "k=7168"]]),
    ],
)
def test_real_sizes_meet_in_the_plain_layout(op, axes):
    listed = verify("list", "cases", "--op", op, "--suite=standard", "--skip=strided,unaligned").stdout.split()
    cases = [set(id.replace("/", ",").split(",")) for id in listed]
    for levels in itertools.product(*axes):
        assert any(case >= set(levels) for case in cases), levels


@pytest.mark.parametrize(
    "case",
    [
        "mla_decode_split/bf16/kv=9+7,dim=36,splits=2,empty_split=unwritten/specials",
        "ssm_scan/f16/len=257+17+64+35,heads=3,groups=3,n=256,p=127,chunk=32,without=dt_bias,spare=6/magnitudes",
    ],
)
def test_corners_that_unlisted_cases_found_raise_no_false_alarm(case):
    assert verify("--device=emu:gfx942", "--seed=237484394", "--case", case).returncode == 0


def test_a_suite_has_inner_strides_only_for_a_kernel_that_takes_them():
    for picky, expected in (("", False), ("inner", True)):
        _, report, _ = run(
            *PICKY, "--op=silu", "--dtype=bf16", "--suite=standard", "--skip=typical,range", picky=picky
        )
        assert any("inner_stride" in id for id in ids(report)) == expected


def test_a_collective_runs_on_one_rank():
    patterns = ("all_reduce/ranks=1,n=72/cancelling", "all_reduce_rmsnorm/ranks=1,n=72")
    status, report, _ = run("--device", "emu:gfx942", *(f"--case={id}" for id in patterns))
    assert (status, report["summary"]["passed"]) == (0, 2)
    assert "ranks=1," in verify("list", "cases", "--op", "all_reduce", "--suite", "standard").stdout


@pytest.mark.parametrize(("picky", "status"), [("", 3), ("inner", 0), ("inner dense-y", 1)])
def test_a_stride_on_the_last_axis_is_for_kernels_that_declare_it(picky, status):
    assert verify(*PICKY, "--case", "silu/f32/m=3,n=64,inner_stride=2", picky=picky).returncode == status


def test_a_declined_pattern_runs_at_the_nearest_shape(tmp_path):
    status, report, text = run(*F32, "--save-failures", tmp_path / "failures.h5", picky="drops-nan")
    assert status == 1 and "Saved 1 failing case" in text
    assert "silu/f32/m=3,n=515/specials" in ids(report, "skip")
    assert ids(report, "fail") == ids(report, "fail", "stand-in") == ["silu/f32/m=3,n=768/specials"]


def test_stand_ins_are_the_same_in_shards_and_leave_a_baseline_alone(tmp_path):
    whole = tmp_path / "whole.json"
    assert verify(*F32, "--json", whole).returncode == 0
    parts = [tmp_path / f"{i}.json" for i in (1, 2, 3)]
    for i, part in enumerate(parts, 1):
        assert verify(*F32, "--shard", f"{i}/3", "--json", part, "--baseline", whole).returncode in (0, 3)
    assert ids(run("merge", *parts)[1]) == ids(json.loads(whole.read_text()))
    assert verify(*F32, "--baseline", whole, picky="any-width").returncode == 0


def test_a_run_says_what_it_could_not_reach():
    text = verify(*PICKY, picky="declines-nan").stdout
    assert "Not reached in silu: no case with the pattern specials (NaN, infinities" in text
    assert "or bf16 or f16 ran: all were declined." in text
    assert "the pattern magnitudes" not in text


def test_exploring_learns_what_a_kernel_takes_and_finds_what_the_suite_misses():
    assert verify(*F32, picky="narrow").returncode == 0
    # It ends early, once it has failures enough.
    flags = ("--explore=600", "--seed=1", "--shrink=600", "--skip=specials")
    status, report, text = run(*PICKY, *flags, picky="narrow")
    assert status == 1 and "random cases, seed 1" in text
    assert not ids(report, tag="specials")
    later = report["cases"][len(report["cases"]) // 2 :]
    assert sum(case["status"] == "skip" for case in later) < len(later) / 3
    failure = next(case for case in report["cases"] if "smallest" in case)
    assert "m=11,n=64" in failure["smallest"]["id"]
    for repro in (failure["repro"], failure["smallest"]["repro"]):
        assert verify(*shlex.split(repro)[1:], picky="narrow").returncode == 1


def test_exploring_passes_right_kernels():
    status, report, text = run("--device=emu:gfx942", "--op=norm,all_reduce", "--explore=0.001", "--seed=2")
    assert status == 0, text
    assert len({case["op"] for case in report["cases"]}) == len(report["cases"]) >= 8


def test_a_seed_gives_the_same_draws_and_none_gives_others():
    first, second, fresh = (
        run(*F32, "--explore", 0.2, *seed)[1] for seed in (["--seed=5"], ["--seed=5"], [])
    )
    assert all(a == b for a, b in zip(ids(first), ids(second)))
    assert fresh["seed"] not in (0, 5)


def test_shards_draw_other_cases_and_merge(tmp_path):
    parts = [tmp_path / f"{i}.json" for i in (1, 2)]
    for i, part in enumerate(parts, 1):
        verify(*F32, "--explore", 0.5, "--shard", f"{i}/2", "--json", part)
    first, second = (set(ids(json.loads(part.read_text()))) for part in parts)
    status, merged, _ = run("merge", *parts)
    assert status in (0, 3) and first - second and sorted(ids(merged)) == sorted(first | second)


@pytest.mark.parametrize("flag", ["--case=silu", "--baseline=old.json", "--golden=golden.h5"])
def test_exploring_refuses_what_names_its_own_cases(flag):
    result = verify("--explore", 1, flag)
    assert result.returncode == 2 and "--explore draws" in result.stderr


def test_an_interrupted_exploration_keeps_its_cases(tmp_path):
    command = [VERIFY, *F32, "--explore", "600", "-v", "--json", tmp_path / "report.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not process.stdout.readline().startswith("pass"):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=20)
    report = json.loads((tmp_path / "report.json").read_text())
    assert process.returncode == 130 and not report["complete"] and ids(report, "pass")
