"""Whatever looks like part of a case is used, or refused by name."""

import errno
import os
import shlex
import shutil

import h5py
import numpy as np
import pytest
from case_files import (
    BUILD,
    copy_values,
    put,
    refusal,
    report,
    rmsnorm_tensors,
    verify,
    write_capture,
    write_golden,
)
from safetensors.numpy import save_file

TENSORS = rmsnorm_tensors()
BARE = {name.split("/")[1]: array for name, array in TENSORS.items()}
METADATA = {"op": "rmsnorm", "eps": "1e-5"}
SMALL = "rmsnorm/bf16/m=3,n=40/normal"
EMULATED = ("--device", "emu:gfx942")


def setting(path, value):
    return lambda case: case.__setitem__(path, value)


def attribute(path, **values):
    def change(case):
        (case[path] if path in case else case.create_group(path)).attrs.update(values)

    return change


def second_case(**attributes):
    def change(case):
        case.file.copy(case, "other")
        del case.file["other"].attrs["op"]
        case.file["other"].attrs.update(attributes)

    return change


def flat_neighbour(case):
    for name in ("x", "y"):
        put(case.parent, f"flat/{name}", np.ones(3))


def link_to_a_pipe(case):
    os.mkfifo(pipe := case.file.filename + ".pipe")
    case.file["rank1"] = h5py.ExternalLink(pipe, "/")


def unwritten(rows, **options):
    def change(case):
        del case["outputs/y"]
        dataset = case.create_dataset("outputs/y", (6, 40), "u2", **options)
        dataset.attrs["dtype"] = "bf16"
        if rows:
            dataset[:rows] = 1

    return change


def misspelt_dtype(case):
    put(case, "outputs/y", BARE["y"].astype("f4")).attrs["Dtype"] = "bf16"


REFUSED = {
    "/rank1: an external link": link_to_a_pipe,
    "/gone: an external link": setting("/gone", h5py.ExternalLink("absent.h5", "/")),
    "/layer3/mlp: it is a link that leads nowhere": setting("/layer3/mlp", h5py.SoftLink("/nowhere")),
    "/layer4: it is a link that leads nowhere, or in a circle": setting("/layer4", h5py.SoftLink("/layer4")),
    "/layer3/norm/more: it is a link": setting("more", h5py.SoftLink("/nowhere")),
    "/other: it looks like a case, but has the attribute 'OP'": second_case(OP="rmsnorm"),
    "/other: it looks like a case, but has no attribute 'op'": second_case(kernel="rmsnorm"),
    "/layer3/flat: it looks like a case": flat_neighbour,
    "'weight_ofset' looks like the parameter weight_offset": attribute(".", weight_ofset=1),
    "'weightOffset' looks like": attribute(".", weight_offset=0, weightOffset=1),
    "'offset' looks like": attribute(".", offset=1),
    "'EPS' looks like the parameter eps": attribute(".", EPS=1e-3),
    "'Weight_Offset' of / looks like": attribute("/", Weight_Offset=1),
    "'weight_offset' of /layer3/norm/inputs looks like": attribute("inputs", weight_offset=1),
    "'eps' of /layer3/norm/inputs/x looks like": attribute("inputs/x", eps=1e-3),
    "'weight_offset' of /layer3/norm/params looks like": attribute("params", weight_offset=1),
    "'weight_offset' of /config looks like": attribute("/config", weight_offset=1),
    "dataset /layer3/norm/weight_offset looks like the parameter": setting("weight_offset", 1.0),
    "dataset /layer3/norm/params/eps looks like the parameter": setting("params/eps", 1.0),
    "dataset /weight_offset looks like the parameter": setting("/weight_offset", 1.0),
    "dataset /layer3/norm/Y looks like the tensor y": setting("Y", np.ones(3)),
    "unknown group 'outputs_rank1'": setting("outputs_rank1/y", np.ones(3)),
    "'params' looks like the parameter weight_offset": attribute(".", params='{"weight_offset": 1}'),
    "/layer3/y: it has the attribute 'op'": lambda case: put(case.parent, "y", [1]).attrs.update(op="silu"),
    "unknown group 'Output'": setting("Output/y", np.ones(3)),
    "rmsnorm: 'Y'; did you mean 'y'": lambda case: case.move("outputs/y", "outputs/Y"),
    "outputs/y: it was created, but never written": unwritten(0),
    "it was created, but never written": unwritten(0, chunks=(2, 40), fillvalue=1),
    "33.3% of its chunks were never written": unwritten(4, chunks=(2, 16), compression="gzip"),
    "unknown attribute 'Dtype'": misspelt_dtype,
    "'float8_e4m3': its bits mean other": lambda case: put(
        case, "outputs/y", np.ones((6, 40), "u1"), "float8_e4m3"
    ),
    "'float8_e4m3b11fnuz'": lambda case: put(case, "outputs/y", np.ones((6, 40), "u1"), "float8_e4m3b11fnuz"),
    "nested past the limit of 256": lambda case: case.file.create_group("/".join("d" * 300)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_read_is_named(cause, tmp_path):
    path = write_capture(tmp_path / "c.h5", REFUSED[cause])
    for command in (("check", path), ("--golden", path, *EMULATED)):
        line = refusal(*command, timeout=60)
        assert str(path) in line and cause in line


def test_naming_the_case_or_the_parameter_settles_it(tmp_path):
    path = write_capture(tmp_path / "c.h5", second_case())
    assert verify("check", path, "--case", "layer3/norm").returncode == 1
    write_capture(path, setting("weight_offset", 1.0))
    assert "1 of 240" in verify("check", path, "--set", "weight_offset=0").stdout


def test_a_parameter_on_the_root_is_used(tmp_path):
    path = write_capture(tmp_path / "c.h5", attribute("/", weight_offset=1))
    assert "240 of 240" in verify("check", path).stdout


def test_an_optional_tensor_beside_its_folder_is_named(tmp_path):
    case = "rmsnorm_smoothquant/bf16-i8/m=2,n=32,with=y/normal"
    golden = write_golden(tmp_path / "g.h5", case)
    for place in (f"{case}/y", f"{case}/extra/y", "y"):
        with h5py.File(copy_values(golden, tmp_path / "o.h5"), "a") as file:
            file.move(f"{case}/outputs/y", place)
        assert f"/{place} looks like the tensor y" in refusal("check", golden, tmp_path / "o.h5")


def test_outputs_of_no_case_are_named(tmp_path):
    golden = write_golden(tmp_path / "g.h5", SMALL)
    with h5py.File(copy_values(golden, tmp_path / "o.h5"), "a") as file:
        file.copy(SMALL, "typo")
    assert "/typo: it holds outputs, but" in refusal("check", golden, tmp_path / "o.h5", "--partial")


@pytest.mark.parametrize(
    ("cause", "tensors", "metadata"),
    [
        ("'layers.1.y' looks like the tensor y", {"layers.1.y": BARE["y"]}, {}),
        ("'Y' looks like the tensor y", {"Y": BARE["y"]}, {}),
        ("'y_1' looks like the tensor y", {"x_1": BARE["x"], "y_1": BARE["y"]}, {}),
        ("'y_b' looks like the tensor y", {"x_b": BARE["x"], "y_b": BARE["y"]}, {}),
        ("'y.1' looks like the tensor y", {"y.1": BARE["y"]}, {}),
        ("'rank1_y' looks like the tensor y", {"rank1_y": BARE["y"]}, {}),
        ("'config' looks like the parameter", {}, {"config": str({"weight_offset": 1})}),
        ("'weight_offset' looks like the parameter", {"weight_offset": np.ones(2, "f4")}, {}),
        ("'weight_offst' looks like the parameter", {}, {"weight_offst": "1"}),
        ("'norm.eps' looks like the parameter", {}, {"norm.eps": "1"}),
        ("unknown metadata 'Op'", {}, {"Op": "silu"}),
        ("unknown metadata 'dtype_y'", {}, {"dtype_y": "bf16"}),
    ],
)
def test_safetensors_too(cause, tensors, metadata, tmp_path):
    save_file(BARE | tensors, tmp_path / "c.safetensors", METADATA | metadata)
    assert cause in refusal("check", tmp_path / "c.safetensors")


def test_what_is_plainly_the_authors_own_is_ignored(tmp_path):
    own = {name: BARE["y"] for name in ("y_ref", "y_fp32", "key1", "entropy_2")}
    save_file(BARE | own, tmp_path / "c.safetensors", METADATA | {"config": '{"eps": 1, "layers": 2}'})
    assert "1 of 240" in verify("check", tmp_path / "c.safetensors").stdout


def test_a_deep_safetensors_header_is_refused(tmp_path):
    header = b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    (path := tmp_path / "c.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert "limit of 64 levels" in refusal("check", path)


def test_several_files_are_several_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(
        {"x": BARE["x"][:4], "weight": BARE["weight"], "y": BARE["y"][:4]}, "right.safetensors", METADATA
    )
    save_file(BARE, "wrong.safetensors", METADATA)
    files = ("right.safetensors", "wrong.safetensors", write_capture("a.h5"), write_capture("b.h5"))
    status, cases = report("check", *files)
    assert status == 1
    assert {name: case["status"] for name, case in cases.items()} == {
        "right": "pass",
        "wrong": "fail",
        "a.h5:layer3/norm": "fail",
        "b.h5:layer3/norm": "fail",
    }
    assert list(report("check", *files[:2])[1]) == ["right", "wrong"]
    assert list(report("check", *files, "--case", "b.h5:layer3/norm")[1]) == ["b.h5:layer3/norm"]
    assert report("check", *files, "--case", "right")[0] == 0
    assert report(*shlex.split(cases["b.h5:layer3/norm"]["repro"])[1:])[0] == 1
    assert "the same file" in refusal("check", "a.h5", "./a.h5")


def test_a_second_file_may_still_hold_the_outputs(tmp_path):
    inputs, outputs = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"x": BARE["x"], "weight": BARE["weight"]}, inputs, METADATA)
    save_file({"y": BARE["y"]}, outputs)
    assert "1 of 240" in report("check", inputs, outputs)[1]["in"]["reason"]

    golden = write_golden(tmp_path / "g.h5", SMALL)
    with h5py.File(copy := shutil.copy(golden, tmp_path / "copy.h5"), "a") as file:
        file.copy(f"{SMALL}/expected/y/value", f"{SMALL}/outputs/y")
    status, cases = report("check", golden, copy)
    assert (status, list(cases)) == (0, [SMALL])


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_a_file_system_without_locks_works(error, tmp_path):
    mock = {
        "LD_PRELOAD": str(BUILD / "tests/golden/libno_locks.so"),
        "FLOCK_ERROR": str(getattr(errno, error)),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    environment = os.environ | mock
    golden = write_golden(tmp_path / "g.h5", SMALL, env=environment)
    assert verify("check", golden, copy_values(golden, tmp_path / "o.h5"), env=environment).returncode == 0
    for path in (golden, write_capture(tmp_path / "c.h5")):
        with h5py.File(path, "a", locking=False) as file:
            file.flush()
            assert "has not closed it" in refusal("check", path, env=environment)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (setting("config", '{"weight_offset": 1}'), "looks like the parameter weight_offset"),
        (
            lambda case: case.attrs.update(params="n=4 weight_offset=1"),
            "looks like the parameter weight_offset",
        ),
        (lambda case: case.file.update(x=np.ones(3), y=np.ones(3)), "look like a case"),
    ],
)
def test_parameters_in_bulk_and_a_case_on_the_root(change, words, tmp_path):
    assert words in refusal("check", write_capture(tmp_path / "c.h5", change))


def test_a_file_of_outputs_must_be_of_the_same_case(tmp_path):
    def other_weights(case):
        case["inputs/weight"][0] += 1

    inputs = write_capture(tmp_path / "inputs.h5", lambda case: case.pop("outputs"))
    assert verify("check", inputs, write_capture(tmp_path / "same.h5")).stdout.count("1 of 240") == 1
    assert "input weight differs" in refusal("check", inputs, write_capture(tmp_path / "w.h5", other_weights))
    other_op = write_capture(tmp_path / "op.h5", lambda case: case.attrs.update(op="silu"))
    assert "its op is silu" in refusal("check", inputs, other_op)
