""".npz and .npy files, through the command that the package brings."""

import io
import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
from captures import NORM, layers, refusal, verdicts, verify


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path)
    yield
    assert not os.listdir(tmp_path / "temporary")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_every_way_of_saving_gives_the_same_verdict(dtype):
    tensors = layers(dtype)
    np.savez("plain.npz", **tensors, op="rmsnorm")
    plain = verdicts("check", "plain.npz")
    assert [verdict[0] for verdict in plain.values()] == ["pass", "fail"]

    order = ">" if dtype == np.float16 else "="
    odd = {k: np.array(v, v.dtype.newbyteorder(order), order="F") for k, v in tensors.items()}
    np.savez_compressed("odd.npz", **odd, notes=np.array(["a", "b"]), phase=np.ones(2, complex))
    assert verdicts("check", "odd.npz", *NORM) == plain
    paths = [f"{key.replace('.x', '/x').replace('.w', '/w').replace('.y', '/y')}.npy" for key in odd]
    for path, array in zip(paths, odd.values()):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        np.save(path, array)
    assert verdicts("check", *paths, *NORM) == plain


def test_fp8_needs_its_type_named():
    x = np.ones((2, 8), "f2")
    y = np.full((2, 4), 0.75, ml_dtypes.float8_e4m3fn)
    np.savez("c.npz", x=x, y=y, scale=1.0, op="scaled_silu_and_mul")
    assert "--set dtype.y=" in refusal("check", "c.npz")
    assert verdicts("check", "c.npz", "--set", "dtype.y=e4m3fn")["c"][0] == "pass"
    np.savez("c.npz", x=x, y=y.astype(ml_dtypes.float8_e5m2), scale=1.0, op="scaled_silu_and_mul")
    assert "e5m2" in refusal("check", "c.npz")


def test_a_golden_npz_is_audited_checked_and_replayed():
    case = "silu/bf16/m=3,n=40/normal"
    assert verify("golden", "--case", case, "--out", "g.npz").returncode == 0
    np.save("y.npy", np.load("g.npz")[f"{case}/expected/y/value"].view(ml_dtypes.bfloat16))
    for command in (
        ("check", "g.npz", "--audit"),
        ("check", "g.npz", "y.npy"),
        ("--golden", "g.npz", "--device", "emu:gfx942"),
    ):
        assert verdicts(*command)[case][0] == "pass"


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_pickle_is_loaded():
    np.savez("c.npz", **layers(), extra=np.array([Payload()]))
    np.save("x.npy", np.array([Payload()]))
    assert all("no pickle" in refusal("check", path, *NORM) for path in ("c.npz", "x.npy"))
    assert not os.path.exists("ran")


def test_what_would_inflate_past_the_limit_is_refused_unread():
    np.savez_compressed("c.npz", x=np.zeros(2**20, "f2"))
    assert "is 2.0 MiB, and the limit is 1.0 MiB" in refusal("check", "c.npz", *NORM, "--max-size", "1MiB")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**20)}
    )
    with zipfile.ZipFile("c.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "is 4.0 TiB, and the limit is 16.0 GiB" in refusal("check", "c.npz", *NORM)


def test_a_truncated_or_damaged_file_is_named():
    np.savez("c.npz", **layers())
    np.save("x.npy", np.ones(99))
    with open("c.npz", "r+b") as file:
        file.seek(500)
        file.write(b"damage")
    assert "damaged or of another kind (Bad CRC" in refusal("check", "c.npz", *NORM)
    for path, size in (("c.npz", 700), ("x.npy", 200), ("x.npy", 30)):
        os.truncate(path, size)
        assert f"{path}: " in (line := refusal("check", path, *NORM)) and "truncated" in line
