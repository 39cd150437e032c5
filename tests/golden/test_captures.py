"""Files as people really write them give the verdict of a clean one."""

import shlex

import h5py
import ml_dtypes
import numpy as np
import pytest
from case_files import (
    BF16,
    cases_of,
    copy_values,
    put,
    refusal,
    report,
    rmsnorm_tensors,
    values_of,
    verify,
    write_capture,
    write_golden,
)
from safetensors.numpy import save_file

TENSORS = rmsnorm_tensors()


def verdict_of(*arguments):
    status, cases = report("check", *arguments)
    (case,) = cases.values()
    return status, case["status"], case["reason"], case["convention"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    verdict = verdict_of(write_capture(tmp_path_factory.mktemp("clean") / "c.h5"))
    assert verdict[0] == 1 and "y[4, 7]" in verdict[2] and "1 of 240" in verdict[2]
    return verdict


def attributes(**values):
    return lambda case: case.attrs.update(values)


def tensors(convert, dtype, only=TENSORS, **options):
    return lambda case: [put(case, name, convert(TENSORS[name]), dtype, **options) for name in only]


def bits(array):
    return array.view(np.uint16)


def clutter(case):
    case.attrs.update(note="from layer 3", convention=3, shape=[6, 40])
    case["inputs/x"].attrs["strides"] = "(40, 1)"
    case["expected/y"] = np.zeros(3)
    case.file.attrs["version"] = "2.4.1"
    case.file["log/loss"] = np.arange(4.0)
    case.file["log/loss"].attrs["op"] = "mean"
    case.file["log/loop"] = case.file["log"]
    case.file["dangling"] = h5py.SoftLink("/nowhere")
    case.file["model/inputs/input_ids"] = np.arange(4)
    case.file.create_group("config").attrs.update(eps=1e-6, weight_offset=0, hidden_dim=40)
    case["y_before_the_fix"] = case["debug/x"] = np.zeros(3)


def shared_weight(case):
    case.file.move("layer3/norm/inputs/weight", "weight")
    case["inputs/weight"] = h5py.SoftLink("/weight")


def shared_inputs(case):
    case.file.move("layer3/norm/inputs", "shared/inputs")
    case["inputs"] = h5py.SoftLink("/shared/inputs")
    case.file["latest"] = h5py.SoftLink(case.name)
    case["top"] = case.file["/"]


def eps_on(path):
    def change(case):
        case.file.attrs["eps"] = 1.0
        case.file[path].attrs["eps"] = case.attrs.pop("eps")

    return change


FORMS = {
    "parameter on the root": eps_on("/"),
    "parameter on a parent, which wins over the root": eps_on("layer3"),
    "parameter repeated": lambda case: case["inputs"].attrs.update(eps=1e-5),
    "linked inputs": shared_inputs,
    "dtype on the case": lambda case: [
        put(case, "outputs/y", bits(TENSORS["outputs/y"])),
        case.attrs.update({"dtype.y": "bf16"}),
    ],
    "fixed strings": attributes(op=np.bytes_("rmsnorm")),
    "padded strings": attributes(op=np.array("rmsnorm", "S32")),
    "bytes": attributes(op=b"rmsnorm"),
    "opaque bytes": attributes(op=np.void(b"rmsnorm")),
    "arrays of one": attributes(op=["rmsnorm"], eps=[1e-5]),
    "fixed arrays of one": attributes(op=np.array([b"rmsnorm"]), eps=np.array([[1e-5]], ">f8")),
    "f32 parameter": attributes(eps=np.float32(1e-5)),
    "number as text": attributes(eps="1e-05", weight_offset=b"0.0"),
    "boolean": attributes(weight_offset=False),
    **{name: tensors(bits, name) for name in ("bfloat16", "torch.bfloat16", "BF16")},
    "dtype as an array": tensors(bits, np.array([b"bf16"])),
    "int16": tensors(lambda a: a.view(np.int16), "bf16"),
    "opaque": tensors(lambda a: a, None),
    "opaque with dtype": tensors(lambda a: a, "bfloat16"),
    "big-endian": tensors(lambda a: bits(a).astype(">u2"), "bf16"),
    "gzip": tensors(bits, "bf16", compression="gzip", shuffle=True),
    "chunked by column": tensors(bits, "bf16", only=["inputs/x"], chunks=(6, 1)),
    "weight [1, n]": tensors(lambda a: bits(a)[None], "bf16", only=["inputs/weight"]),
    "leading dimensions": tensors(
        lambda a: bits(a).reshape(1, 2, 3, 40), "bf16", only=["inputs/x", "outputs/y"]
    ),
    "widened to f32": tensors(lambda a: a.astype("f4"), "bf16"),
    "widened to big-endian f64": tensors(lambda a: a.astype(">f8"), "bf16", only=["outputs/y"]),
    "clutter": clutter,
    "soft link": shared_weight,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_changes_nothing(form, clean, tmp_path):
    assert verdict_of(write_capture(tmp_path / "c.h5", FORMS[form])) == clean


@pytest.mark.parametrize("name", ["/", "a b/it's"])
def test_the_id_is_the_path_and_the_repro_runs(name, tmp_path):
    path = write_capture(tmp_path / "my capture.h5", attributes(eps=1), name)
    status, cases = report("check", path, "--set", "eps=1e-5")
    assert status == 1 and list(cases) == [name.lstrip("/")]
    (case,) = cases.values()
    assert "1 of 240" in case["reason"]
    assert report(*shlex.split(case["repro"])[1:]) == (status, cases)


def test_safetensors_take_the_op_from_the_command_or_the_metadata(clean, tmp_path):
    path = tmp_path / "dump.safetensors"
    bare = {name.split("/")[1]: array for name, array in TENSORS.items()}
    save_file(bare | {"mask": np.ones(3, bool)}, path)
    assert verdict_of("--op", "rmsnorm", "--set", "eps=1e-5", path) == clean
    assert "--op" in refusal("check", path)
    assert "needs the parameter eps" in refusal("check", "--op", "rmsnorm", path)
    save_file(TENSORS, path, metadata={"op": "rmsnorm", "eps": "1e-5"})
    assert verdict_of(path) == clean
    save_file(bare | {"y": bare["y"].astype("f4")}, path, metadata={"eps": "1e-5"})
    assert "--set dtype.y=bf16" in refusal("check", "--op", "rmsnorm", path)
    assert verdict_of("--op", "rmsnorm", "--set", "dtype.y=bf16", path) == clean


def test_tensors_of_many_slabs_are_read_in_any_chunking(tmp_path):
    x = np.random.default_rng(1).normal(size=(2, 3, 70001)).astype(BF16)
    wide = x.astype("f8")
    y = (wide / (1 + np.exp(-wide))).astype("f4").astype(BF16)
    y[1, 2, 69999] = 77
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.attrs["op"] = "silu"
        put(file, "inputs/x", x, chunks=(2, 2, 999))
        put(file, "outputs/y", y.astype("f4").reshape(6, -1), "bf16")
    save_file({"x": x, "y": y}, tmp_path / "c.safetensors", metadata={"op": "silu"})
    for name in ("c.h5", "c.safetensors"):
        reason = verdict_of(tmp_path / name)[2]
        assert "y[5, 69999] = 77" in reason and "; 1 of 420006" in reason


def as_capture(case_id, change, folder):
    """A golden case's inputs and values as plain NumPy arrays, after change(tensors, attributes)."""
    with h5py.File(write_golden(folder / "g.h5", case_id)) as file:
        (case,) = cases_of(file).values()
        arrays = {f"inputs/{k}": values_of(v) for k, v in case["inputs"].items()}
        arrays |= {f"outputs/{k}": values_of(v["value"]) for k, v in case["expected"].items()}
        attrs = dict(case.attrs)
    change(arrays, attrs)
    with h5py.File(folder / "c.h5", "w") as file:
        case = file.create_group("case")
        case.attrs.update(attrs)
        for name, array in arrays.items():
            put(case, name, array, np.asarray(array).dtype.name)
    return folder / "c.h5"


def column_of_scales(arrays, attrs):
    arrays["outputs/yscale"] = arrays["outputs/yscale"][:, None]
    assert arrays["outputs/q"].dtype == ml_dtypes.float8_e4m3fn


def scalar_scale(arrays, attrs):
    arrays["inputs/scale"] = float(str(arrays["inputs/scale"][0]))


def float_head_dim(arrays, attrs):
    attrs["head_dim"] = float(attrs["head_dim"])


def torch_attention(arrays, attrs):
    arrays.update({k: v.astype(np.int64) for k, v in arrays.items() if v.dtype == np.int32})
    arrays["outputs/lse"] = arrays["outputs/lse"][..., None]
    attrs["causal"] = True


@pytest.mark.parametrize(
    ("case_id", "change"),
    [
        ("rmsnorm_dynamicquant/bf16-e4m3fn/m=3,n=64", column_of_scales),
        ("scaled_silu_and_mul/f16-e4m3fnuz/m=3,n=64", scalar_scale),
        ("head_rmsnorm/f32/m=3,n=64,head_dim=16", float_head_dim),
        ("mla_decode/bf16/heads=2,q=1+2,kv=5+40,page=16", torch_attention),
    ],
)
def test_other_ops_have_their_habits(case_id, change, tmp_path):
    result = verify("check", as_capture(case_id, change, tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_optional_output_may_be_missing_but_no_other(tmp_path):
    golden = write_golden(tmp_path / "g.h5", case := "rmsnorm_smoothquant/bf16-i8/m=2,n=32,with=y/normal")
    outputs = copy_values(golden, tmp_path / "o.h5")
    with h5py.File(outputs, "a") as file:
        del file[case]["outputs/y"]
    assert verify("check", golden, outputs).returncode == 0
    with h5py.File(outputs, "a") as file:
        del file[case]["outputs/yscale"]
    assert f"o.h5: case {case}: rmsnorm_smoothquant needs the output yscale" in refusal(
        "check", golden, outputs
    )


def test_a_cause_that_another_capture_contradicts_is_not_named(tmp_path):
    def diagnoses(*faults):
        random = np.random.default_rng(3)
        with h5py.File(path := tmp_path / "c.h5", "w") as file:
            for number, (n, divisor) in enumerate(faults):
                x, weight = (random.normal(size=shape).astype("f4") for shape in ((8, n), n))
                y = x / np.sqrt((x.astype("f8") ** 2).sum(1, keepdims=True) / divisor + 1e-5) * weight
                file.create_group(f"c{number}").attrs.update(op="rmsnorm", eps=1e-5)
                for name, tensor in {"inputs/x": x, "inputs/weight": weight, "outputs/y": y}.items():
                    file[f"c{number}/{name}"] = tensor.astype("f4")
        return [case["diagnosis"] for case in report("check", path)[1].values()]

    # The divisor is n rounded up to a power of two, which at 255 is also a whole number of vectors.
    assert "16-byte vectors" in diagnoses((255, 256))[0]
    assert "16-byte vectors" not in diagnoses((255, 256), (300, 512))[0]


@pytest.mark.parametrize("widened", ["x weight y", "x y", "y"])
def test_tensors_saved_through_float_are_recognised(widened, tmp_path):
    def widen(case):
        for key, array in rmsnorm_tensors().items():
            if key.split("/")[1] in widened.split():
                put(case, key, array.astype(np.float32))
        for key in ("inputs/x", "outputs/y"):  # The row after these is wrong.
            put(case, key, case[key][:4], case[key].attrs.get("dtype"))

    result = verify("check", write_capture(tmp_path / "c.h5", widen))
    assert result.returncode in (1, 2)
    assert "widened" in result.stdout + result.stderr and 'dtype = "bf16"' in result.stdout + result.stderr
