"""The program as a user meets it."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

VERIFY = os.environ["KASSAY_VERIFY"]
ROOT = Path(__file__).parents[2]
EMULATOR = ("--device", "emu:gfx942")


def verify(*arguments, **options):
    return subprocess.run(
        [VERIFY, *map(str, arguments)], capture_output=True, text=True, **options
    )


def report_of(*arguments, **options):
    return json.loads(verify(*arguments, "--json", "-", **options).stdout)


def test_a_run_prints_a_line_an_op_and_writes_its_report(tmp_path):
    result = verify(
        "--op", "silu,gelu", *EMULATOR, "--seed", 3, "--json", tmp_path / "report.json"
    )
    assert result.returncode == 0
    assert re.findall(r"^pass +(\w+) +\d+ passed", result.stdout, re.MULTILINE) == [
        "silu",
        "gelu",
    ]
    assert "emulated" in result.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["schema"], report["seed"], report["complete"]) == (1, 3, True)
    assert (report["device"]["name"], report["device"]["emulated"]) == (
        "emu:gfx942",
        True,
    )
    assert report["summary"] == {
        "passed": len(report["cases"]),
        "failed": 0,
        "skipped": 0,
        "regressed": 0,
    }
    assert {
        "id",
        "op",
        "status",
        "reason",
        "convention",
        "diagnosis",
        "repro",
    } <= report["cases"][0].keys()
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]


def test_a_failure_names_the_element_and_its_command_gives_it_again():
    # The built-in kernel rounds once, and vLLM twice.
    result = verify(
        "--op",
        "silu_and_mul",
        "--dtype",
        "f16",
        *EMULATOR,
        "--convention",
        "vllm",
        "--seed",
        5,
    )
    assert result.returncode == 1
    finding = re.search(
        r"interval: y\[\d+, \d+\] = \S+, but .* legal.* \d+ of \d+ elements",
        result.stdout,
    )
    again = verify(*shlex.split(re.search(r"rerun: verify (.*)", result.stdout)[1]))
    assert again.returncode == 1
    assert finding[0] in again.stdout


def test_the_thread_count_changes_nothing():
    arguments = (
        "--case",
        "gelu_and_mul/f16/m=300,n=1001/magnitudes",
        "--convention",
        "vllm",
        *EMULATOR,
    )
    one, five = (
        report_of(*arguments, env=os.environ | {"OMP_NUM_THREADS": n})["cases"][0]
        for n in "15"
    )
    assert (one["reason"], one["outputs"]) == (five["reason"], five["outputs"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--op gleu", "did you mean 'gelu'"),
        ("--device gfx924", "did you mean 'gfx942'"),
        ("--device emu:sm90", "did you mean 'emu:sm_90'"),
        ("--dtype bf61", "did you mean 'bf16'"),
        ("--suite smok", "did you mean 'smoke'"),
        ("--skip edges", "did you mean 'edge'"),
        ("--allow truncat", "did you mean 'truncate'"),
        ("--set qmxa=224", "did you mean 'qmax'"),
        ("--set qmax=big", "must be a number"),
        ("--set qmax=224 eps=1", "with commas"),
        ("--seed -1", "--seed must be from 0"),
        ("--dtpye f16", "did you mean '--dtype'"),
        ("lsit", "did you mean 'list'"),
        ("list devics", "did you mean 'devices'"),
        ("--json /no/such/folder/report.json", "cannot write"),
        ("--case gelu/m=99999999999", "TiB of host memory"),
        ("--case gelu/n=8,stride.x=4", "rows would overlap"),
    ],
)
def test_bad_usage_exits_2_with_one_line(arguments, message):
    result = verify(*arguments.split(), timeout=20)
    assert result.returncode == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_missing_gpu_exits_3_and_never_falls_back():
    if "gfx942" in {
        d["architecture"]
        for d in report_of("list", "devices")["devices"]
        if not d["emulated"]
    }:
        pytest.skip("this machine has one")
    result = verify("--op", "all", "--device", "gfx942")
    assert (result.returncode, result.stdout) == (3, "")
    assert "emu:gfx942" in result.stderr


def test_a_run_that_verifies_nothing_or_skips_too_much_exits_3():
    assert verify("--op", "gelu", "--dtype", "i8", *EMULATOR).returncode == 3
    # 448 is past the end of e4m3fnuz.
    skipping = ("--op", "scaled_silu_and_mul", "--set", "qmax=448", *EMULATOR)
    result = verify(*skipping)
    assert result.returncode == 0
    assert re.search(r"Skipped \d+ cases: .*ends at 240", result.stdout)
    assert verify(*skipping, "--max-skipped", 0).returncode == 3


def test_a_plain_tolerance_is_declared():
    result = verify("--case", "gelu", "--atol", "1e-2", *EMULATOR)
    assert result.returncode == 0
    assert "plain tolerance" in result.stdout


def test_an_interrupted_run_leaves_an_incomplete_report(tmp_path):
    command = [
        VERIFY,
        "--op",
        "all",
        "--suite",
        "standard",
        *EMULATOR,
        "-v",
        "--json",
        tmp_path / "report.json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not process.stdout.readline().startswith("pass"):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=20)
    assert process.returncode == 130
    assert json.loads((tmp_path / "report.json").read_text())["complete"] is False


def test_the_lists_agree_with_the_selection():
    smoke = verify(
        "list", "cases", "--op", "gelu", "--skip", "specials,range"
    ).stdout.split()
    ran = report_of("--op", "gelu", "--skip", "specials,range", *EMULATOR)["cases"]
    assert smoke == [case["id"] for case in ran[: len(smoke)]]
    # The built-in kernel also declares a form, which no list has.
    assert {"dtype.x=f32" in case["id"] for case in ran[len(smoke) :]} == {True}
    assert not any("specials" in case["tags"] for case in ran)


def test_the_catalogue_is_whole():
    families = [op["family"] for op in report_of("list", "ops")["ops"]]
    for family, released in {"activation": 10, "norm": 7, "mla": 4, "ssm": 7, "allreduce": 3}.items():
        assert families.count(family) >= released
    assert len(report_of("list", "cases", "--suite", "standard")["cases"]) >= 2000


def test_the_op_reference_is_current():
    assert (
        verify("list", "ops", "--manual").stdout == (ROOT / "docs/ops.md").read_text()
    ), "run: verify list ops --manual > docs/ops.md"


def test_the_width_of_the_vectors_changes_no_input_and_no_count():
    def figures(setting):
        ops = "scaled_silu_and_mul,add_rmsnorm_smoothquant,ssm_scan,all_reduce"
        report = report_of("--op", ops, *EMULATOR, "--shard", "1/3", env=os.environ | {"KASSAY_AVX512": setting})
        assert report["summary"]["failed"] == 0
        return [
            (case["conventions"], output["digest"], output["misrounded"], output["single_legal"])
            for case in report["cases"]
            for output in case["outputs"]
        ]

    assert figures("0") == figures("1") != []
