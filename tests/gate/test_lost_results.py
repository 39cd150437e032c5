"""No run leaves an earlier pass behind, or overwrites what it reads."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
from gate_runs import ONE, PLUGIN, VERIFY, save, verify

RUN = (*ONE, "--plugin", PLUGIN)
NORM = ("--case", "rmsnorm/f32/m=2,n=300", "--plugin", PLUGIN, "--shrink", 0)
REPORTS = ("--json", "r.json", "--html=r.html", "--junit", "r.xml", "--markdown", "r.md")


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "dying",
    [
        (*ONE, "--plugin", "absent.so"),
        (*RUN, "--no-such-flag"),
        (*RUN, "--seed", "x"),
        (*RUN, "--baseline", "absent.json"),
        ("--op", "no_such_op"),
        ("--golden", "absent.h5"),
        ("bench", *ONE, "--device", "cuda:99"),
        ("check", "absent.h5"),
        ("merge", "absent.json"),
    ],
)
def test_a_run_that_dies_leaves_no_earlier_pass(dying, tmp_path):
    assert verify(*RUN, *REPORTS).returncode == 0
    assert verify(*dying, *REPORTS).returncode in (2, 3)
    assert json.loads((tmp_path / "r.json").read_text())["complete"] is False
    for name in ("r.html", "r.xml", "r.md"):
        assert "incomplete" in (tmp_path / name).read_text()


def test_a_full_disk_leaves_no_earlier_pass(tmp_path):
    def leave_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    old = save(tmp_path / "r.json", *ONE)
    result = subprocess.run(
        [VERIFY, *RUN, "--json", old], capture_output=True, text=True, preexec_fn=leave_no_room
    )
    assert result.returncode == 2 and "1 passed" in result.stdout
    assert not list(tmp_path.iterdir())


def test_bad_flags_touch_nothing_that_may_be_an_input(tmp_path):
    old = save(tmp_path / "b.json", *ONE)
    (notes := tmp_path / "capture.h5").write_text("mine")
    before = old.read_text()
    assert verify(*RUN, "--basline", "./b.json", "--json", old).returncode == 2
    assert verify("check", "--json", notes).returncode == 2
    assert (old.read_text(), notes.read_text()) == (before, "mine")


def test_only_a_whole_passing_run_replaces_its_baseline(tmp_path):
    assert verify(*NORM, *ONE, "--json", "b.json").returncode == 0
    before = (baseline := tmp_path / "b.json").read_text()
    gate = (*NORM, *ONE, "--baseline", baseline, "--json", "./b.json")
    failing = verify(*gate, change="wrong")
    assert failing.returncode == 1 and "stays as it was" in failing.stdout
    assert verify(*gate, "--shard", "1/2").returncode == 0
    command = [VERIFY, *map(str, gate)]
    for number in (signal.SIGINT, signal.SIGHUP):
        with subprocess.Popen(
            command,
            env=os.environ | {"CHANGE": "hangs"},
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        ) as process:
            process.stdout.readline()
            process.send_signal(number)
            assert process.wait(60) == 130
    for narrower in ((*NORM, *gate[-4:]), (*gate, "--atol", 1), (*gate, "--no-statistics")):
        result = verify(*narrower)
        assert result.returncode == 0 and "stays as it was" in result.stdout
    assert baseline.read_text() == before
    assert verify(*gate).returncode == 0
    assert json.loads(baseline.read_text())["gate"]["compared"] == 2


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    "command",
    [
        (*ONE, "--plugin", "./input", "--json"),
        (*ONE, "--kernel", "input:silu", "--html"),
        ("--golden", "input", "--save-failures"),
        ("check", "input", "--junit"),
        ("check", "other", "input", "--markdown"),
        (*RUN, "--known-failures", "input", "--json"),
        (*RUN, "--baseline", "input", "--junit"),
        ("merge", "input", "--json"),
        (*RUN, "--save-failures", "input", "--json"),
    ],
)
def test_no_output_overwrites_an_input_or_another_output(command, link, tmp_path):
    (tmp_path / "input").write_text("mine")
    link("input", "alias")
    result = verify(*command, "alias")
    assert result.returncode == 2 and "alias would overwrite" in result.stderr
    assert (tmp_path / "alias").read_text() == "mine"


def test_new_files_clash_too_and_code_is_never_overwritten(tmp_path):
    assert "would overwrite --json r" in verify(*RUN, "--json", "r", "--junit", "./r").stderr
    assert verify(*RUN, "--json", "/dev/null", "--junit", "/dev/null").returncode == 0
    (tmp_path / "module.py").write_text("mine")
    for code in ("module.py", shutil.copy(PLUGIN, "libhelper.so")):
        assert "would overwrite code" in verify("golden", *ONE, "--out", code).stderr


@pytest.mark.parametrize("command", [(*RUN, "--baseline"), ("merge",)])
def test_a_report_past_a_limit_is_refused(command, tmp_path):
    (path := tmp_path / "b.json").write_text('{"a":' + "[" * 10**5 + "]" * 10**5 + ',"schema":1}')
    assert "limit of 64 levels" in verify(*command, path).stderr
    path.write_text("[" + "0," * 20_000_000 + "0]")
    assert "limit of 20 million values" in verify(*command, path).stderr
    os.truncate(path, 2**30 + 1)
    assert "limit of 1.0 GiB" in verify(*command, path).stderr
