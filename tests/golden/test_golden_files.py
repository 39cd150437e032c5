"""What `verify golden` writes, and what `verify check` makes of it."""

import json
import os
import resource
import runpy
import shutil
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from case_files import (
    CONSUMER,
    BUILD,
    HERE,
    LONG,
    VERIFY,
    cases_of,
    copy_values,
    objects_of,
    put,
    refusal,
    report,
    values_of,
    verify,
    write_golden,
)

fault = runpy.run_path(str(CONSUMER))["fault"]
LISTED = json.loads(verify("list", "cases", "--suite", "smoke", "--json", "-").stdout)[
    "cases"
]
SMALL = "rmsnorm/bf16/m=3,n=40/normal"
OTHER = "gelu/f16/m=2,n=9/normal"


def sample_of(op):
    """Its first case, and the last with each of two tags."""
    cases = [case for case in LISTED if case["op"] == op]
    tagged = {tag: case for case in cases for tag in case["tags"]}
    few = [cases[0], *(tagged[tag] for tag in ("edge", "specials") if tag in tagged)]
    return [case["id"] for case in (cases if LONG else few)]


def step_outside(parts):
    """The values with one element on the nearest value past its `hi`, and its index."""
    value, hi = values_of(parts["value"]), parts["hi"][()]
    is_paired = parts["value"].attrs["dtype"] == "e2m1"
    (candidates,) = np.nonzero(((np.abs(hi) > 0.01) & (np.abs(hi) < (6 if is_paired else 100))).ravel())
    if not candidates.size:
        return None
    index = np.unravel_index(candidates[len(candidates) // 2], value.shape)
    value[index] = hi[index]
    codes = value.view(f"i{value.itemsize}")
    codes[index] += 1 if hi[index] > 0 or value.dtype == np.int8 else -1
    assert value[index].astype(np.float64) > hi[index]
    bits = value.view(parts["value"].dtype)
    return bits[..., 0::2] | bits[..., 1::2] << 4 if is_paired else bits, [int(i) for i in index]


@pytest.mark.parametrize("op", sorted({case["op"] for case in LISTED}))
def test_values_pass_and_one_step_outside_fails(op, tmp_path):
    ids = sample_of(op)
    golden = write_golden(tmp_path / "golden.h5", *ids)
    outputs = copy_values(golden, tmp_path / "outputs.h5")
    status, cases = report("check", golden, outputs)
    assert status == 0, [c for c in cases.values() if c["status"] == "fail"][:1]
    assert set(cases) == set(ids)

    with h5py.File(golden) as file, np.errstate(all="ignore"):
        for case in cases_of(file).values():
            for parts in case["expected"].values():
                assert fault(parts, values_of(parts["value"])) == ""
        steps = {name: step for name, parts in file[ids[0]]["expected"].items() if (step := step_outside(parts))}
    assert steps
    # One at a time, since an output may be judged given another.
    for name, (bits, index) in steps.items():
        with h5py.File(copy_values(golden, outputs), "a") as target:
            target[ids[0]]["outputs"][name][...] = bits
        status, cases = report("check", golden, outputs, "--case", ids[0])
        assert status == 1 and f"{name}{index}" in cases[ids[0]]["reason"]


def test_a_file_describes_itself_and_is_checksummed(tmp_path):
    result = verify(
        "golden",
        "--case",
        SMALL,
        "--seed",
        7,
        "--set",
        "eps=1e-3",
        "--out",
        tmp_path / "g.h5",
    )
    assert result.stdout.startswith("1 case, at most ")
    with h5py.File(tmp_path / "g.h5") as file:
        assert (file.attrs["format"], file.attrs["version"], file.attrs["seed"]) == (
            "kassay",
            1,
            7,
        )
        assert file.attrs["oracle_version"] >= 1
        case = file[SMALL]
        assert (case.attrs["op"], case.attrs["eps"]) == ("rmsnorm", 1e-3)
        assert "eps" in case.attrs["formula"]
        assert "round-once" in case.attrs["conventions"].split(",")
        types = {name: data.dtype for name, data in case["expected/y"].items()}
        assert types == {"value": "u2", "exact": "f8", "lo": "f4", "hi": "f4"}
        for item in objects_of(file).values():
            if isinstance(item, h5py.Dataset):
                assert item.chunks and item.fletcher32 and item.compression == "gzip"
    dump = subprocess.run(
        ["h5dump", tmp_path / "g.h5"], capture_output=True, check=True
    )
    assert b'"bf16"' in dump.stdout and not dump.stderr


def test_datasets_do_not_depend_on_the_thread_count(tmp_path):
    contents = []
    for threads in ("1", "3"):
        ids = ("silu_and_mul/f16/m=37,n=3001", "all_reduce/bf16/m=5,n=2100")
        path = write_golden(
            tmp_path / "g.h5", *ids, env=os.environ | {"OMP_NUM_THREADS": threads}
        )
        with h5py.File(path) as file:
            datasets = {
                k: v for k, v in objects_of(file).items() if isinstance(v, h5py.Dataset)
            }
            contents.append(
                {k: (v[()].tobytes(), dict(v.attrs)) for k, v in datasets.items()}
            )
    assert contents[0] == contents[1]


def test_bounds_span_every_convention_unless_one_is_named(tmp_path):
    def bounds(*flags):
        with h5py.File(write_golden(tmp_path / "g.h5", SMALL, flags=flags)) as file:
            return file[SMALL]["expected/y/lo"][()], file[SMALL]["expected/y/hi"][()]

    lo, hi = bounds()
    for convention in ("round-once", "round-norm"):
        pinned_lo, pinned_hi = bounds("--convention", convention)
        assert (lo <= pinned_lo).all() and (pinned_hi <= hi).all()
        assert (pinned_hi - pinned_lo).sum() < (hi - lo).sum()
        # The file's convention is the default of a check.
        outputs = copy_values(tmp_path / "g.h5", tmp_path / "o.h5")
        assert (
            report("check", tmp_path / "g.h5", outputs)[1][SMALL]["convention"]
            == convention
        )
        assert verify("check", tmp_path / "g.h5", "--audit").returncode == 0
    assert (
        verify(
            "check", tmp_path / "g.h5", outputs, "--convention", "round-once"
        ).returncode
        == 1
    )


def test_sigma_catches_what_lies_inside_the_bounds(tmp_path):
    path = write_golden(tmp_path / "g.h5", "all_reduce/bf16/ranks=8,m=8,n=1024")
    with h5py.File(path) as file:
        (case,) = cases_of(file).values()
        assert "noise" in fault(case["expected/y"], case["expected/y/hi"][()])


def test_a_case_with_no_outputs_fails_unless_partial(tmp_path):
    golden = write_golden(tmp_path / "g.h5", SMALL, OTHER)
    assert verify("check", golden).returncode == 1
    assert verify("check", golden, "--partial").returncode == 3
    outputs = copy_values(golden, tmp_path / "o.h5")
    with h5py.File(outputs, "a") as file:
        del file["gelu"]
    for flags, expected in (((), (1, "fail")), (("--partial",), (0, "skip"))):
        status, cases = report("check", golden, outputs, *flags)
        assert (status, cases[OTHER]["status"]) == expected
        assert cases[SMALL]["status"] == "pass"
    for flags in (("--op", "norm"), ("--dtype", "bf16"), ("--case", SMALL)):
        assert list(report("check", golden, outputs, *flags)[1]) == [SMALL]


@pytest.mark.parametrize("part", ["value", "exact", "lo", "hi", "sigma", "owned"])
def test_an_audit_names_the_changed_element(part, tmp_path):
    golden = write_golden(tmp_path / "g.h5", "all_reduce/f16/ranks=3,m=2,n=16")
    assert verify("check", golden, "--audit").returncode == 0
    with h5py.File(golden, "a") as file:
        (case,) = cases_of(file).values()
        parts = case["expected/y"]
        if part == "owned":
            put(parts, part, np.ones((3, 2, 16), np.int8))
        parts[part][1, 0, 5] *= 0.99
    result = verify("check", golden, "--audit")
    assert result.returncode == 1
    assert f"expected/y/{part}[1, 0, 5]" in result.stdout


def test_the_version_1_file_still_passes_and_a_newer_one_is_refused(tmp_path):
    status, cases = report("check", HERE / "version1.h5")
    assert status == 0 and len(cases) == 4
    newer = shutil.copy(HERE / "version1.h5", tmp_path)
    with h5py.File(newer, "a") as file:
        file.attrs["version"] = 2
    assert "version1.h5: it has format version 2" in refusal("check", newer)


def test_what_the_disk_cannot_hold_is_refused_at_once(tmp_path):
    line = refusal(
        "golden",
        "--case",
        "silu/bf16/m=10000000,n=10000000",
        "--out",
        tmp_path / "g.h5",
        timeout=60,
    )
    assert "the disk has" in line and not list(tmp_path.iterdir())
    assert "No such file" in refusal(
        "golden", "--case", SMALL, "--out", tmp_path / "no/g.h5"
    )


@pytest.mark.parametrize("room", [100, 3000, 200_000])
def test_a_write_that_runs_out_of_room_leaves_the_old_file(room, tmp_path):
    (path := tmp_path / "g.h5").write_text("old")
    line = refusal(
        "golden",
        "--case",
        "silu/bf16/m=64,n=4096",
        "--out",
        path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert line == f"verify: cannot write {path}: File too large"
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "g.h5").write_text("old")
    command = [VERIFY, "golden", "--case", "silu/bf16/m=4096,n=4096", "--out", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and len(list(tmp_path.iterdir())) == 1:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_python_example_passes_right_kernels_only(tmp_path):
    dtype = () if LONG else ("--dtype", "f16")
    golden = write_golden(
        tmp_path / "g.h5", flags=("--op", "rmsnorm,all_reduce", *dtype)
    )
    command = [sys.executable, CONSUMER, golden]
    subprocess.run(command, check=True)
    with h5py.File(write_golden(golden, SMALL), "a") as file:
        file[SMALL].attrs["weight_offset"] = 1
    assert subprocess.run(command, check=False).returncode == 1


def test_the_c_example_passes_its_own_op_only(tmp_path):
    ids = (
        "silu/bf16/m=16,n=4096/every",
        "silu/bf16/m=2,n=64/specials",
        "gelu/bf16/m=2,n=64/normal",
    )
    golden = write_golden(tmp_path / "g.h5", *ids)
    statuses = [
        subprocess.call([BUILD / "bin/golden_consumer", golden, case]) for case in ids
    ]
    assert statuses == [0, 0, 1]


def test_a_file_from_another_processor_passes_the_audit(tmp_path):
    # Constant values put the exact result on a power of two, give or take the order of the sums.
    ids = ["mla_decode/bf16/q=1,kv=33+70+18,dim=72/constant", "ssm_scan/f16/len=70,heads=2,n=16,p=8/constant"]
    write_golden(tmp_path / "narrow.h5", *ids, env=os.environ | {"KASSAY_AVX512": "0"})
    assert report("check", tmp_path / "narrow.h5", "--audit")[0] == 0


def test_values_pass_where_a_row_may_be_flushed(tmp_path):
    golden = write_golden(tmp_path / "golden.h5", "add_rmsnorm_dynamicquant/bf16-i8/m=210,n=40/magnitudes")
    assert report("check", golden, copy_values(golden, tmp_path / "outputs.h5"))[0] == 0
