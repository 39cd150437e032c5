"""An intended change gets through the gate, and nothing else does."""

import json

import pytest
from gate_runs import NORM, rules, run, save, verify


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return save(tmp_path_factory.mktemp("gate") / "main.json", *NORM)


@pytest.fixture
def gate(baseline, tmp_path):
    def with_list(text, change, *more):
        (tmp_path / "accept.txt").write_text(text)
        return run(*NORM, "--baseline", baseline, "--accept", tmp_path / "accept.txt", *more, change=change)

    return with_list


@pytest.mark.parametrize("change", ["round-norm", "sloppy", "declines"])
def test_the_lines_that_are_printed_accept_the_change(gate, change):
    status, report, text = gate("", change, "--bitwise")
    lines = text.split("with your reason:\n")[1].splitlines()[:-1]
    assert status == 1 and {line.strip() for line in lines} == {
        c["accept"] for c in report["gate"]["regressions"]
    }

    status, after, text = gate("\n".join(lines).replace("<reason>", "as vLLM does"), change, "--bitwise")
    assert (status, after["summary"]["regressed"], after["gate"]["unmatched"]) == (0, 0, [])
    assert len(after["gate"]["accepted"]) == len(report["gate"]["regressions"])
    assert "as vLLM does" in text


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("conventions rmsnorm why", {"bits"}),
        ("bits * why", {"conventions"}),
        ("conventions silu why\nbits rmsnrom why", {"conventions", "bits"}),
        ("rmsnorm/f32/* why", {"conventions", "bits"}),
        ("rmsnorm/bf16/* why", set()),
        ("- `rms*`: why", set()),
        ("| Conventions | rmsnorm | why |\r\n2. bits:\trmsnorm/* # why", set()),
    ],
)
def test_an_entry_accepts_only_its_rule_and_its_cases(gate, text, left):
    status, report, _ = gate(text, "round-norm", "--bitwise")
    assert (status, rules(report)) == (1 if left else 0, left)


def test_a_failure_is_never_accepted(gate):
    status, report, text = gate("*/* anything\nrmsnorm anything", "wrong")
    assert (status, rules(report)) == (1, {"failed"}) and "with your reason" not in text


def test_an_entry_that_matches_nothing_is_reported(gate, tmp_path):
    pages = [tmp_path / "page.html", tmp_path / "page.md"]
    status, report, text = gate("noise rmsnorm <b>gone", "", "--html", pages[0], "--markdown", pages[1])
    assert (status, report["gate"]["unmatched"]) == (0, ["noise rmsnorm <b>gone"])
    assert all("no longer matches" in form for form in (text, *(page.read_text() for page in pages)))
    assert "<b>" not in pages[0].read_text()


def test_in_a_merge_an_entry_must_match_in_some_shard(gate, tmp_path):
    one = gate("", "declines")[1]["gate"]["regressions"][0]["subject"]
    for shard in "12":
        text = f"declined {one} why\ndeclined rmsnorm why\nbits silu why"
        (tmp_path / shard).write_text(json.dumps(gate(text, "declines", "--shard", f"{shard}/2")[1]))
    merged = verify("merge", tmp_path / "1", tmp_path / "2")
    assert merged.returncode == 0 and merged.stdout.count("no longer matches") == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("failed rmsnorm why", "only --known-failures"),
        ("roundng rmsnorm why", "none of the rules"),
        ("rounding rmsnorm", "no reason"),
        ("rounding # why", "names no op"),
        ("* all of it", "none of the rules"),
    ],
)
def test_a_bad_line_is_named(gate, line, cause):
    status, _, text = gate("# Ours\n" + line, "")
    assert status == 2 and "accept.txt: line 2" in text and cause in text


@pytest.mark.parametrize("step", [-1, 1])
def test_another_oracle_version_leaves_bits_and_rounding_compared(tmp_path, step):
    old = save(
        tmp_path / "old.json", *NORM, edit=lambda r: r.update(oracle_version=r["oracle_version"] + step)
    )
    assert run(*NORM, "--baseline", old, "--bitwise")[0] == 0
    assert rules(run(*NORM, "--baseline", old, "--bitwise", change="sloppy")[1]) == {"bits", "rounding"}


def test_the_page_puts_a_regression_first_with_before_and_after(gate, tmp_path):
    gate("", "round-norm", "--html", tmp_path / "page.html")
    first, _, rest = (tmp_path / "page.html").read_text().partition("<h2>Ops by dtype")
    assert '<td>round-once</td><td class="fail">round-norm</td>' in first
    assert "conventions rmsnorm &lt;reason&gt;" in first
    assert '<td class="pass">' not in rest and ">regressed</a>" in rest
