"""e2m1, which is stored two to a byte, and e8m0, in golden files and captures."""

import json

import h5py
import ml_dtypes
import numpy as np
import pytest
from case_files import copy_values, put, refusal, report, write_golden
from safetensors.numpy import load_file, save_file

MX = "quant_group/bf16-e2m1-e8m0/m=3,n=70,pad=1,offset=1/zeros"
IDS = (
    MX,
    "quant_group/f16-e4m3fn-e8m0/m=3,n=192,scale_rule=round-up,scale_layout=32x8/thresholds",
    "quant_group/bf16-e2m1-e8m0/m=2,n=160/specials",
    "quant_nvfp4/bf16-e2m1/m=3,n=176,scale_layout=128x4/zeros",
    "rmsnorm_quant_group/bf16-e2m1-e8m0/m=2,n=64,with=residual+residual_out/normal",
)
FP4 = ml_dtypes.float4_e2m1fn

# Under the floor rule, 5 and 20 give the scales 1 and 4.
X = np.float32([[5, -0.5, 1.5, 3] * 8, [20, 2, -6, 0] * 8])
CODES = np.float32([[4, -0.5, 1.5, 3] * 8, [4, 0.5, -1.5, 0] * 8])
PAIRS = np.uint8([[0x96, 0x53] * 8, [0x16, 0x0B] * 8])
EXPONENTS = np.uint8([[127], [129]])


def statuses(*arguments):
    return [case["status"] for case in report(*arguments)[1].values()]


@pytest.mark.parametrize("suffix", ["h5", "safetensors"])
def test_a_golden_file_passes_its_audit_and_replays(tmp_path, suffix):
    golden = write_golden(tmp_path / f"g.{suffix}", *IDS)
    assert statuses("check", golden, "--audit") == ["pass"] * len(IDS)
    assert statuses("--device", "emu:gfx942", "--golden", golden) == ["pass"] * len(IDS)


def test_golden_values_are_pairs_beside_a_bound_for_each_element(tmp_path):
    golden = write_golden(tmp_path / "g.h5", *IDS)
    with h5py.File(golden) as file:
        q, scale = (file[MX]["expected"][name] for name in ("q", "scale"))
        assert (q["value"].attrs["dtype"], scale["value"].attrs["dtype"]) == ("e2m1", "e8m0")
        pairs = q["value"][()]
        assert (pairs.dtype, pairs.shape, q["lo"].shape) == (np.uint8, (3, 35), (3, 70))
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(3, 70).view(FP4).astype("f4")
        assert np.all((q["lo"][()] <= codes) & (codes <= q["hi"][()])) and len(np.unique(codes)) > 10
    assert statuses("check", golden, copy_values(golden, tmp_path / "o.h5")) == ["pass"] * len(IDS)
    flat = load_file(write_golden(tmp_path / "g.safetensors", MX))
    assert np.array_equal(flat[f"{MX}/expected/q/value"], pairs)


def test_an_audit_sees_one_changed_half_of_a_byte(tmp_path):
    golden = write_golden(tmp_path / "g.h5", MX)
    with h5py.File(golden, "r+") as file:
        file[MX]["expected/q/value"][0, 2] ^= 0x40
    assert "expected/q/value[0, 5]" in report("check", golden, "--audit")[1][MX]["reason"]


def hdf5_capture(path, q, scale):
    with h5py.File(path, "w") as file:
        case = file.create_group("c")
        case.attrs["op"] = "quant_group"
        put(case, "inputs/x", X)
        put(case, "outputs/q", q, "e2m1")
        put(case, "outputs/scale", scale, "e8m0")
    return path


def test_a_capture_holds_bytes_or_values(tmp_path):
    for q, scale in ((PAIRS, EXPONENTS), (CODES, np.float32([[1], [4]]))):
        assert statuses("check", hdf5_capture(tmp_path / "c.h5", q, scale)) == ["pass"]
    wrong = PAIRS.copy()
    wrong[1, 3] ^= 0x10
    assert (
        "q[1, 7] = 0.5"
        in report("check", hdf5_capture(tmp_path / "c.h5", wrong, EXPONENTS))[1]["c"]["reason"]
    )
    assert "does not fit e8m0" in refusal(
        "check", hdf5_capture(tmp_path / "c.h5", PAIRS, np.float32([[1], [3]]))
    )
    unpacked = CODES.astype(FP4).view("u1")
    assert "q [2, 64] gives n = 64" in refusal("check", hdf5_capture(tmp_path / "c.h5", unpacked, EXPONENTS))


def test_safetensors_have_types_of_their_own_or_bytes(tmp_path):
    header, data = {"__metadata__": {"op": "quant_group"}}, b""
    for name, dtype, shape, array in (
        ("x", "F32", X.shape, X),
        ("q", "F4", X.shape, PAIRS),
        ("scale", "F8_E8M0", EXPONENTS.shape, EXPONENTS),
    ):
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (path := tmp_path / "c.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    assert statuses("check", path) == ["pass"]

    save_file({"x": X, "q": PAIRS, "scale": EXPONENTS}, path, {"op": "quant_group"})
    assert "--set dtype.q=DTYPE" in refusal("check", path)
    assert statuses("check", path, "--set", "dtype.q=e2m1", "--set", "dtype.scale=e8m0") == ["pass"]
