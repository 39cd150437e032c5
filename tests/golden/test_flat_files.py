"""Files of named tensors: many cases by prefix, other names, and golden files in other formats."""

import re
import shlex
import subprocess
import sys

import h5py
import numpy as np
import pytest
from case_files import (
    BF16,
    BUILD,
    HERE,
    cases_of,
    put,
    refusal,
    report,
    rmsnorm_tensors,
    verify,
    write_capture,
    write_golden,
)
from safetensors.numpy import load_file, save_file

X, WEIGHT, Y = rmsnorm_tensors().values()
NORM = ("--op", "rmsnorm", "--set", "eps=1e-5")
SMALL = "rmsnorm/bf16/m=3,n=40,eps=1e-5/normal"
IDS = (
    SMALL,
    "scaled_silu_and_mul/f16-e4m3fnuz/m=2,n=32/normal",
    "mla_decode/bf16/heads=4,q=1,kv=9,softmax_scale=0.25/normal",
)


def layer(prefix, rows=6, x="x", y="y"):
    """Right with 4 rows, and wrong with 6."""
    return {prefix + x: X[:rows], prefix + "weight": WEIGHT, prefix + y: Y[:rows]}


@pytest.fixture
def saved(tmp_path):
    def save(tensors, metadata=None, name="c"):
        save_file(tensors, path := tmp_path / f"{name}.safetensors", metadata)
        return path

    return save


def statuses(*arguments):
    return {name: case["status"] for name, case in report(*arguments)[1].items()}


def test_tensors_that_share_a_prefix_are_a_case(saved):
    rest = {"lm_head.weight": X, "step": np.array(3), "layers.3.mask": np.ones(3, bool)}
    path = saved(
        layer("layers.3.") | layer("layers.10.", 4) | layer("final/", 4, "inputs/x", "outputs.y") | rest
    )
    assert statuses("check", path, *NORM) == {"layers.3": "fail", "layers.10": "pass", "final": "pass"}


def test_a_glob_chooses_the_norms_of_a_whole_model(saved):
    product = {"0.mlp.x": X, "0.mlp.weight": X, "0.mlp.y": Y[:, :6]}
    path = saved(layer("0.norm.", 4) | layer("1.norm.") | layer("[1].norm.", 4) | product)
    assert "case 0.mlp" in refusal("check", path, *NORM)
    chosen = statuses("check", path, *NORM, "--case", "?.norm", "--case", "0.n*")
    assert chosen == {"0.norm": "pass", "1.norm": "fail"}
    assert statuses("check", path, *NORM, "--case", "[1].norm") == {"[1].norm": "pass"}
    assert list(statuses("--golden", path, *NORM, "--device", "emu:gfx942", "--case", "?.norm")) == list(
        chosen
    )
    assert "unknown case '*.attn'" in refusal("check", path, *NORM, "--case", "*.attn")


def test_the_remedy_that_a_message_gives_works_in_a_file_with_no_attributes(saved):
    path = saved({name: array.astype("f4") for name, array in layer("", 4).items()})
    assert "give --set eps=VALUE" in refusal("check", path, "--op", "rmsnorm")
    remedy = re.search(r"give (--set \S+)\.$", verify("check", path, *NORM).stdout, re.M)[1]
    assert statuses("check", path, *NORM, *remedy.split()) == {"c": "pass"}


def test_a_convention_is_explained_in_a_captures_own_dtype(saved):
    x = X.astype("f4")
    normalised = (x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))).astype(BF16)
    path = saved({"x": X, "weight": WEIGHT, "y": normalised * WEIGHT})
    assert "rounds to bf16: the normalised row before the weight" in verify("check", path, *NORM).stdout


def test_the_nearest_op_and_parameters_hold(saved):
    silu = {"b.act.x": np.zeros((2, 4), "f4"), "b.act.y": np.zeros((2, 4), "f4")}
    tensors = (
        layer("a.0.", 4) | layer("a.1.", 4) | silu | {"a.eps": np.array(1e-5, "f4"), "a.1.eps": np.ones(1)}
    )
    path = saved(tensors, {"op": "rmsnorm", "b.act.op": "silu"})
    assert statuses("check", path) == {"a.0": "pass", "a.1": "fail", "b.act": "pass"}


def test_names_are_mapped_in_every_kind_of_file(saved, tmp_path):
    tensors = layer("l.0.", 6, "hidden_states", "norm.out") | {"l.0.x": Y, "config.epsilon": np.array(1e-5)}
    flags = ("--op", "rmsnorm", "--name", "x=hidden_states", "--name", "y=norm.out,eps=config.epsilon")
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file.update({key.replace("l.0.", "l.0/"): array for key, array in tensors.items()})
    for path in (saved(tensors), tmp_path / "flat.h5"):
        status, cases = report("check", path, *flags)
        assert status == 1 and "1 of 240" in cases["l.0"]["reason"]
        assert report(*shlex.split(cases["l.0"]["repro"])[1:]) == (status, cases)
    moved = write_capture(tmp_path / "c.h5", lambda case: case.move("inputs/x", "inputs/hidden"))
    assert "1 of 240" in verify("check", moved, "--name", "x=hidden").stdout


@pytest.mark.parametrize(
    ("tensors", "flags", "words"),
    [
        (layer("l.0.", 4, "h", "out"), (), "needs the input x [m, n]; it has l.0.h, l.0.out, l.0.weight"),
        (layer("l.0.", 4) | layer("l.1.", 4, "h", "out"), (), "case l.1: rmsnorm needs the input x"),
        (
            layer("a.", 4) | {"b.x": X, "b.y": Y, "b.w": X[0]},
            (),
            "case b: rmsnorm needs the input weight [n]; it has b.w, b.x, b.y",
        ),
        ({"a.x": X, "a.y": Y, "model.norm.gamma": X[0]}, (), "nothing like model.norm.gamma"),
        (layer("a.", 4) | layer("b.", 4, y="Y"), (), "'b.Y' looks like the tensor y"),
        (layer("a.", 4) | {"cfg.weight_offset": np.array(1.0)}, (), "looks like the parameter weight_offset"),
        (layer("", 4), ("--name", "y=out"), "no case has anything named out"),
        (layer("", 4, "h"), ("--name", "h=x"), "our name first: x=h"),
        (layer("", 4, "h", "out"), ("--name", "x=h", "y=out"), "with commas"),
        (layer("a." * 70), (), "limit of 64 levels"),
        (layer("a" * 1100 + "."), (), "limit of 1024 bytes"),
    ],
)
def test_no_case_is_passed_over(saved, tensors, flags, words):
    assert words in refusal("check", saved(tensors), *NORM, *flags)


def test_other_forms_are_read_and_their_names_alone_are_no_leftovers(saved):
    x = X.astype(np.float64)
    y = (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)).astype(np.float16)
    assert verify("check", saved({"x": x.astype(np.float32), "y": y, "y_ref": y}), *NORM).returncode == 0
    x = x.astype(np.float32)
    y = x * x / (1 + np.exp(-x))
    for tensors in ({"gate": x, "up": x}, {"x": np.hstack([x, x]), "gate_up_proj": x}):
        assert verify("check", saved(tensors | {"y": y}), "--op", "silu_and_mul").returncode == 0


def test_a_case_with_no_output_lists_what_it_has(saved):
    status, cases = report("check", saved(layer("", 4, y="out")), *NORM)
    assert status == 1 and "it has out, weight, x" in cases["c"]["reason"]


def test_outputs_may_lie_in_a_second_file(saved):
    inputs = saved({k: v for k, v in (layer("a.") | layer("b.", 4)).items() if k[-1] != "y"})
    outputs = {"a.y": Y, "b.y": Y[:4]}
    assert statuses("check", inputs, saved(outputs, name="o"), *NORM) == {"a": "fail", "b": "pass"}
    assert "d: it holds outputs, but" in refusal(
        "check", inputs, saved(outputs | {"d.y": Y}, name="o"), *NORM
    )


def test_several_files_are_replayed(saved, tmp_path):
    paths = saved(layer("l."), name="a"), saved(layer("l.") | layer("m."), name="b")
    status, cases = report("--golden", *paths, *NORM, "--device", "emu:gfx942")
    assert (status, list(cases)) == (0, [f"{paths[0]}:l", f"{paths[1]}:l", "m"])
    assert list(report(*shlex.split(cases["m"]["repro"])[1:])[1]) == ["m"]


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    return {kind: write_golden(folder / f"g.{kind}", *IDS) for kind in ("h5", "safetensors", "npz")}


def test_a_golden_file_holds_the_same_in_every_format(goldens):
    flat = np.load(goldens["npz"]), load_file(goldens["safetensors"])
    with h5py.File(goldens["h5"]) as file:
        keys = []
        file.visititems(lambda key, item: keys.append(key) if isinstance(item, h5py.Dataset) else None)
        assert set(keys) == set(flat[1]) and len(keys) > 20
        for key in keys:
            assert all(
                (one[key].shape, one[key].tobytes()) == (file[key].shape, file[key][()].tobytes())
                for one in flat
            )
        for name, case in cases_of(file).items():
            assert all(str(flat[0][f"{name}/{key}"]) == str(case.attrs[key]) for key in ("op", "formula"))
    assert flat[0][f"{SMALL}/eps"] == 1e-5 and flat[1][f"{SMALL}/inputs/x"].dtype == BF16


def test_a_golden_safetensors_file_is_audited_checked_and_replayed(goldens, saved):
    golden = goldens["safetensors"]
    values = {
        key.replace("expected/", "")[: -len("/value")]: v
        for key, v in load_file(golden).items()
        if key.endswith("/value")
    }
    outputs = saved(values, {f"{IDS[1]}/y/dtype": "e4m3fnuz"})
    for command in (
        ("check", golden, "--audit"),
        ("check", golden, outputs),
        ("--golden", golden, "--device", "emu:gfx942"),
    ):
        assert statuses(*command) == dict.fromkeys(IDS, "pass")


def test_failures_are_saved_in_the_format_of_their_name(tmp_path):
    faulty = ("--plugin", BUILD / "tests/golden/libgolden_faulty.so", "--shrink", 0)
    first = statuses(
        *faulty, "--case", "silu/f32/m=3,n=40,pad=8/normal", "--save-failures", tmp_path / "f.safetensors"
    )
    assert list(first.values()) == ["fail"] and len(load_file(tmp_path / "f.safetensors")) == 2
    assert statuses(*faulty, "--golden", tmp_path / "f.safetensors") == first


@pytest.mark.parametrize("name", ["g.pt", "g"])
def test_an_unknown_extension_is_refused(name, tmp_path):
    for command in (("golden", "--out"), ("--save-failures",)):
        assert "must end in" in refusal(*command, tmp_path / name, "--case", SMALL)
    assert not list(tmp_path.iterdir())


def test_the_plain_program_points_to_the_python_package(goldens):
    assert "pip install" in refusal("check", goldens["npz"])


def test_lzf_is_read(tmp_path):
    x = np.tile(np.random.default_rng(0).normal(size=(3, 700)).round(1), (9, 1)).astype("f4")
    x[5] = 0
    y = (x / (1 + np.exp(-x.astype("f8")))).astype("f4")
    y[26, 699] = 77
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.attrs["op"] = "silu"
        assert (
            put(file, "inputs/x", x, compression="lzf", chunks=(9, 700)).id.get_storage_size() < x.nbytes / 2
        )
        put(file, "outputs/y", y, compression="lzf", shuffle=True)
    assert "; 1 of 18900" in verify("check", tmp_path / "c.h5").stdout


@pytest.mark.parametrize("compression", [None, "lzf"])
def test_the_latest_hdf5_is_read_or_called_too_new(compression, tmp_path):
    with h5py.File(tmp_path / "c.h5", "w", libver="latest") as file:
        for key, array in rmsnorm_tensors().items():
            put(file, key, array, compression=compression)
        file.attrs.update(op="rmsnorm", eps=1e-5)
    result = verify("check", tmp_path / "c.h5")
    assert "1 of 240" in result.stdout or (compression and "is too old" in result.stderr)
    assert "corrupt" not in result.stderr


def test_the_example_writes_hex_vectors(goldens, tmp_path):
    script = HERE.parents[1] / "examples/golden/hex_vectors.py"
    subprocess.run([sys.executable, script, goldens["npz"], SMALL, tmp_path], check=True)
    x, value, lo, hi = (
        np.array([int(word, 16) for word in (tmp_path / f"{name}.hex").read_text().split()], "u2").view(BF16)
        for name in ("x", "y.value", "y.lo", "y.hi")
    )
    assert x.tobytes() == np.load(goldens["npz"])[f"{SMALL}/inputs/x"].tobytes()
    assert len(value) == 120 and ((lo <= value) & (value <= hi)).all()


def test_hex_vectors_have_one_e2m1_on_each_line(tmp_path):
    case = "quant_group/bf16-e2m1-e8m0/m=2,n=64/normal"
    golden = write_golden(tmp_path / "g.npz", case)
    script = HERE.parents[1] / "examples/golden/hex_vectors.py"
    subprocess.run([sys.executable, script, golden, case, tmp_path], check=True)
    codes, scales = (
        np.array([int(word, 16) for word in (tmp_path / f"{name}.value.hex").read_text().split()])
        for name in ("q", "scale")
    )
    stored = np.load(golden)
    assert (codes[0::2] | codes[1::2] << 4).tolist() == stored[f"{case}/expected/q/value"].ravel().tolist()
    assert scales.tolist() == stored[f"{case}/expected/scale/value"].ravel().tolist()
