"""Baselines that are damaged or foreign, interrupted runs, JUnit, Markdown and shards."""

import json
import os
import re
import signal
import subprocess
import time
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from gate_runs import NORM, ONE, PLUGIN, VERIFY, rules, run, save, verify


def test_a_baseline_of_schema_1_keeps_opening():
    old = Path(__file__).with_name("baseline-schema-1.json")
    cases = [word for case in json.loads(old.read_text())["cases"] for word in ("--case", case["id"])]
    status, report, _ = run(*cases, "--baseline", old)
    assert (status, report["gate"]["compared"]) == (0, 2)
    assert "failed" in rules(run(*cases, "--baseline", old, change="wrong")[1])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2].encode(), "not a whole kassay report"),
        (lambda text: b"", "not a whole kassay report"),
        (lambda text: b"[" * 100000, "not a whole kassay report"),
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: text.replace('"pass"', '"fine"').encode(), "unknown status"),
        (lambda text: text.replace('"schema": 1', '"schema": 9').encode(), "schema 9"),
        (
            lambda text: text.replace('"complete": true', '"complete": false').encode(),
            "incomplete",
        ),
    ],
)
def test_a_damaged_baseline_is_refused_before_the_run(tmp_path, damage, cause):
    old = save(tmp_path / "main.json", *ONE)
    old.write_bytes(damage(old.read_text()))
    status, report, text = run(*ONE, "--baseline", old)
    assert (status, report) == (2, None) and cause in text and "main.json" in text


def test_a_baseline_saved_on_windows_is_the_same(tmp_path):
    old = save(tmp_path / "main.json", *ONE)
    old.write_text(json.dumps(json.loads(old.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    assert run(*ONE, "--baseline", old, "--bitwise")[0] == 0


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda r: r.update(seed=5), "seed 5, not 0"),
        (lambda r: r.update(oracle_version=0, inputs_version=0), "oracle version 0"),
        (
            lambda r: r["device"].update(architecture="sm_90", model="H100"),
            "another device, H100",
        ),
    ],
)
def test_a_foreign_baseline_is_compared_as_far_as_it_can_be(tmp_path, edit, cause):
    case = ("--case", "silu/f32/m=1,n=50")
    old = save(tmp_path / "main.json", *case, edit=edit)
    status, _, text = run(*case, "--baseline", old)
    assert status == 0 and re.search(f"Left out: .*bits.*{cause}", text)
    assert run(*case, "--baseline", old, change="declines")[0] == 1
    status, _, text = run(*case, "--baseline", old, "--bitwise")
    assert status == 3 and "Nothing could be compared" in text


def test_a_baseline_with_nothing_in_common_is_no_pass(tmp_path):
    old = save(tmp_path / "main.json", *ONE)
    assert run("--case", "silu/f32/m=1,n=9", "--baseline", old)[0] == 3
    assert run("bench", *ONE, "--baseline", old)[0] == 3


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_pass_behind(tmp_path, how):
    path, xml = save(tmp_path / "report.json", *ONE), tmp_path / "junit.xml"
    process = subprocess.Popen(
        [VERIFY, *ONE, "--plugin", PLUGIN, "--json", path, "--junit", xml],
        env=os.environ | {"CHANGE": "hangs"},
        stdout=subprocess.DEVNULL,
    )
    while not xml.exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(how)
    assert process.wait(30) != 0
    assert json.loads(path.read_text())["complete"] is False
    assert check_junit(xml).get("errors") == "1"
    assert run(*ONE, "--baseline", path)[0] == 2


# Element: its required attributes, its optional ones and its children, as Jenkins and GitLab read them.
JUNIT = {
    "testsuites": (set(), {"name", "tests", "failures", "errors"}, {"testsuite"}),
    "testsuite": (
        {"name", "tests", "failures", "errors"},
        {"skipped", "time"},
        {"properties", "testcase"},
    ),
    "properties": (set(), set(), {"property"}),
    "property": ({"name", "value"}, set(), set()),
    "testcase": ({"name", "classname"}, {"time"}, {"failure", "error", "skipped", "system-out"}),
    "system-out": (set(), set(), set()),
    "failure": ({"type"}, {"message"}, set()),
    "error": ({"type"}, {"message"}, set()),
    "skipped": (set(), {"message"}, set()),
}


def check_junit(path):
    root = ET.parse(path).getroot()
    for element in root.iter():
        required, optional, children = JUNIT[element.tag]
        assert required <= element.attrib.keys() <= required | optional
        assert {child.tag for child in element} <= children
    for suite in (root, *root):
        for count, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
        ):
            assert int(suite.get(count)) == len(list(suite.iter(tag)))
    return root


def test_junit_and_markdown_show_a_regression(tmp_path):
    old, xml, md = (
        save(tmp_path / "main.json", *NORM),
        tmp_path / "a.xml",
        tmp_path / "a.md",
    )
    files = ("--baseline", old, "--junit", xml, "--markdown", md)
    _, report, _ = run(*NORM, *files)
    root = check_junit(xml)
    assert (root.get("tests"), root.get("failures")) == (str(len(report["cases"])), "0")
    assert md.read_text().startswith("## kassay: passed")
    run(*NORM, *files, change="round-norm")
    assert "conventions" in {failure.get("type") for failure in check_junit(xml).iter("failure")}
    assert re.search(r"kassay: failed.*### Regressions.*round-norm", md.read_text(), re.DOTALL)


def test_a_kernels_words_stay_text(tmp_path):
    xml, md = tmp_path / "a.xml", tmp_path / "a.md"
    run(*ONE, "--junit", xml, "--markdown", md, change="hostile")
    assert '<b>&"]]>' in next(check_junit(xml).iter("failure")).text
    text = md.read_text()
    assert "@team" in text and "\x1b" not in text
    outside_code = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", text)
    assert not re.search(r"@team|<b>|\[x\]|title", outside_code)


@pytest.fixture
def shards(tmp_path):
    return [save(tmp_path / f"{i}.json", *NORM, "--shard", f"{i}/3") for i in (1, 2, 3)]


def test_merged_shards_equal_one_run(shards):
    merged = verify("merge", *reversed(shards), "--json", "-")
    assert (merged.returncode, json.loads(merged.stdout)) == run(*NORM)[:2]
    assert all(json.loads(shard.read_text())["cases"] for shard in shards)


def test_shards_are_split_by_cost():
    cases = [word for m in (1, 2, 3, 8000) for word in ("--case", f"silu/f32/m={m},n=100")]
    assert len(run(*cases, "--shard", "1/2")[1]["cases"]) == 1
    for bad in ("0/2", "3/2", "2", "a/b", "1/0"):
        assert run(*ONE, "--shard", bad)[0] == 2


def test_merge_refuses_what_is_not_one_whole_run(shards, tmp_path):
    other = save(tmp_path / "other.json", *NORM, "--shard", "3/3", "--seed", 1)
    for parts, cause in (
        (shards[:2], "shard 3/3 is missing"),
        ([*shards, shards[0]], "shard 1/3 is repeated"),
        ([*shards[:2], other], "another seed"),
        ([save(tmp_path / "whole.json", *ONE)], "not a shard"),
    ):
        result = verify("merge", *parts)
        assert result.returncode == 2 and cause in result.stderr


def test_a_shards_regression_survives_the_merge(tmp_path):
    old = save(tmp_path / "main.json", *NORM)
    for change, status in (("", 0), ("declines", 1)):
        parts = [
            save(
                tmp_path / f"{i}.json",
                *NORM,
                "--shard",
                f"{i}/2",
                "--baseline",
                old,
                change=change,
            )
            for i in (1, 2)
        ]
        assert verify("merge", *parts).returncode == status
        assert verify("merge", *parts, "--baseline", old).returncode == status
