"""Each kind of regression is caught, and a right kernel raises no alarm."""

import pytest
from gate_runs import NORM, ONE, rules, run, save

ATTENTION = ("--case", "mla_decode/bf16/heads=16,q=1x8,kv=24x8,page=1,without=lse")


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return save(tmp_path_factory.mktemp("gate") / "main.json", *NORM)


def test_an_unchanged_kernel_passes_bit_for_bit(baseline):
    status, report, _ = run(*NORM, "--baseline", baseline, "--bitwise")
    assert (status, report["summary"]["regressed"]) == (0, 0)
    assert report["gate"]["compared"] == report["summary"]["passed"] > 20


@pytest.mark.parametrize(
    ("change", "rule", "still_legal"),
    [
        ("wrong", "failed", False),
        ("declines", "declined", True),
        ("round-norm", "conventions", True),
        ("sloppy", "rounding", True),
    ],
)
def test_a_regression_is_caught_and_named(baseline, change, rule, still_legal):
    status, report, text = run(*NORM, "--baseline", baseline, change=change)
    assert status == 1 and rule in rules(report)
    assert (report["summary"]["failed"] == 0) == still_legal
    assert report["summary"]["regressed"] > 0 and f"REGRESSED ({rule})" in text


@pytest.mark.parametrize(("change", "rule"), [("noisy", "noise"), ("biased", "bias")])
def test_more_noise_or_bias_is_caught(tmp_path, change, rule):
    cases = [
        word
        for keys in range(20, 44)
        for word in (
            "--case",
            f"mla_decode/bf16/heads=4,q=1x2,kv={keys}x2,page=1,without=lse",
        )
    ]
    old = save(tmp_path / "main.json", *cases)
    status, report, _ = run(*cases, "--baseline", old, change=change)
    assert (status, report["summary"]["failed"]) == (1, 0)
    assert rule in rules(report)


def test_changed_bits_count_only_with_bitwise(tmp_path):
    case = ("--case", "rmsnorm/f32/m=2,n=300")
    old = save(tmp_path / "main.json", *case)
    assert run(*case, "--baseline", old, change="one-ulp")[0] == 0
    status, report, _ = run(*case, "--baseline", old, "--bitwise", change="one-ulp")
    assert (status, rules(report)) == (1, {"bits"})


def test_a_case_is_missing_only_if_it_was_selected(tmp_path):
    both = ("--op", "silu*,rmsnorm", "--dtype", "f32")
    old = save(tmp_path / "main.json", *both)
    for selection in (both, (*both, "--skip", "specials")):
        status, report, _ = run(*selection, "--baseline", old, change="no-silu")
        assert (status, rules(report)) == (1, {"missing"})
    status, _, text = run(*NORM, "--dtype", "f32", "--baseline", old, change="no-silu")
    assert status == 0 and "which this run does not select" in text


def test_twenty_runs_in_another_order_raise_no_alarm(tmp_path):
    for selection in (NORM, ATTENTION):
        old = save(tmp_path / "main.json", *selection, change="shuffled")
        digests = set()
        for _ in range(20):
            status, report, text = run(*selection, "--baseline", old, change="shuffled")
            assert status == 0, text
            digests.add(
                tuple(o["digest"] for c in report["cases"] for o in c["outputs"])
            )
        assert len(digests) == 20


def test_improvements_and_new_cases_are_listed(tmp_path):
    old = save(
        tmp_path / "main.json", *NORM, change="sloppy", edit=lambda r: r["cases"].pop(0)
    )
    status, report, text = run(*NORM, "--baseline", old)
    assert (status, rules(report, "improvements")) == (0, {"rounding"})
    assert report["gate"]["added"] == [report["cases"][0]["id"]]
    assert "improved (rounding)" in text


def test_an_old_failure_fails_unless_it_is_known_with_a_reason(tmp_path):
    cases = (*ONE, "--case", "rmsnorm/f32/m=2,n=300")
    old = save(tmp_path / "main.json", *cases, change="wrong")
    assert run(*cases, "--baseline", old, change="wrong")[0] == 1
    known = tmp_path / "known.txt"
    gate = (*cases, "--baseline", old, "--known-failures", known)
    known.write_bytes(
        b"\xef\xbb\xbf# Ours\r\n\r\nrmsnorm/f32/*\tthe scale is 1% off\r\n"
    )
    status, report, text = run(*gate, change="wrong")
    assert status == 0 and "the scale is 1% off" in text
    assert report["cases"][1]["known_failure"] == "the scale is 1% off"
    status, report, text = run(*gate)
    assert (status, report["fixed"]) == (0, ["rmsnorm/f32/*"]) and "now passes" in text
    known.write_text("\nrmsnorm/f32/*\n")
    status, _, text = run(*gate)
    assert status == 2 and "line 2 gives no reason" in text
    known.write_text("rmsnorm/f32/* <reason>\n")
    status, _, text = run(*gate)
    assert status == 2 and "line 1 still has <reason>" in text


def test_a_slower_kernel_fails_a_benchmark_and_a_faster_one_does_not(tmp_path):
    # A margin this wide holds on a busy machine.
    bench = ("bench", *ONE)
    quick = save(tmp_path / "quick.json", *bench, edit=steady)
    status, report, _ = run(*bench, "--baseline", quick, change="slow")
    assert (status, report["gate"]["speeds"][0]["answer"]) == (1, "slower")
    slow = save(tmp_path / "slow.json", *bench, change="slow")
    assert run(*bench, "--baseline", slow)[0] == 0


def steady(report):
    """Drops the samples that another program interrupted."""
    timing = report["cases"][0]["timing"]
    timing["seconds"] = [min(timing["seconds"])] * len(timing["seconds"])


def test_a_benchmark_checks_the_calls_that_it_timed():
    assert run("bench", *ONE, change="lazy")[0] == 1
