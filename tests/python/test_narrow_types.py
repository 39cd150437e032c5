"""e2m1, which is stored two to a byte, and e8m0, as NumPy holds them."""

import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from captures import verdicts, verify

import kassay

FP4, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
X = np.random.default_rng(0).normal(size=(2, 3, 64)).astype(ml_dtypes.bfloat16)
DENSE, SPREAD = (f"quant_group/bf16-e2m1-e8m0/m=3,n=64{more}/normal" for more in ("", ",pad=3,offset=1"))


def mxfp4(x):
    groups = x.astype("f4").reshape(*x.shape[:-1], -1, 32)
    scale = np.exp2(np.floor(np.log2(np.abs(groups).max(-1))) - 2)
    return np.clip(groups / scale[..., None], -6, 6).reshape(x.shape).astype(FP4), scale.astype(E8M0)


def pairs(codes):
    return codes.view("u1")[..., 0::2] | codes.view("u1")[..., 1::2] << 4


def in_bytes(x):
    codes, scale = mxfp4(x)
    return pairs(codes), scale.view("u1")


def writes_in_place(x, q, scale):
    codes, scale[:] = mxfp4(x)
    q[:] = pairs(codes)


def run(kernel, *cases):
    return kassay.verify(list(cases), kernel, device="cpu", tensors="numpy")


@pytest.mark.parametrize("quantise", [mxfp4, in_bytes])
def test_check_takes_ml_dtypes_and_bytes(quantise):
    q, scale = quantise(X)
    assert kassay.check("quant_group", {"x": X}, {"q": q, "scale": scale}).ok
    assert kassay.check("quant_group", {"x": X[:, ::2]}, {"q": q[:, ::2], "scale": scale[:, ::2]}).ok
    q.view("u1")[1, 2, -1] ^= 4 if q.dtype == FP4 else 0x40
    assert "q[5, 63]" in str(kassay.check("quant_group", {"x": X}, {"q": q, "scale": scale}))


def test_an_odd_row_is_refused():
    q, scale = mxfp4(X)
    with pytest.raises(kassay.InputError, match="output q: .* must be even"):
        kassay.check("quant_group", {"x": X[..., 1:]}, {"q": q[..., 1:], "scale": scale})


def test_reference_gives_pairs_and_a_bound_for_each_element():
    expected = kassay.reference("quant_group", {"x": X}, dtypes={"q": FP4, "scale": E8M0})
    q, scale = mxfp4(X)
    assert np.array_equal(expected["q"].value, pairs(q))
    assert np.array_equal(expected["q"].lo, q.astype("f4"))
    assert expected["scale"].value.dtype == E8M0 and np.array_equal(expected["scale"].value, scale)


@pytest.mark.parametrize("kernel", [mxfp4, in_bytes, writes_in_place])
def test_verify_takes_each_form_at_any_stride(kernel):
    assert [case.status for case in run(kernel, DENSE, SPREAD).cases] == ["pass", "pass"]


@pytest.mark.parametrize("kernel", [mxfp4, in_bytes])
def test_a_kernel_that_returns_one_format_skips_the_others_unless_they_are_asked_for(kernel):
    def statuses(dtype):
        with np.errstate(all="ignore"):
            report = kassay.verify("quant_group", kernel, device="cpu", tensors="numpy", dtype=dtype)
        return {case.status for case in report.cases if "it return" in case.reason}

    assert statuses("f16") == statuses("f32") == {"skip"}
    assert statuses("e4m3fn-e8m0") == {"fail"}
    assert run(kernel, DENSE.replace("e2m1", "e4m3fn")).failed


def test_bytes_that_are_no_pairs_get_a_note():
    q, scale = mxfp4(X)
    with pytest.raises(kassay.InputError, match="q is read as e2m1, two to a byte"):
        kassay.check("quant_group", {"x": X}, {"q": q.view("u1"), "scale": scale})


@pytest.mark.parametrize(("block", "dtype"), [(16, ml_dtypes.float8_e4m3fn), (32, E8M0)])
def test_a_gemm_takes_codes_and_scales_as_bytes(block, dtype):
    a, b = mxfp4(X)[0]
    scale = np.exp2(np.arange(3 * 64 // block).reshape(3, -1) % 3).astype(dtype)
    left, right = (codes.astype("f4") * scale.astype("f4").repeat(block, -1) for codes in (a, b))
    inputs = {"a": pairs(a), "b": pairs(b), "a_scale": scale.view("u1"), "b_scale": scale.view("u1")}
    blocks = {"a_block_k": block, "b_block_n": 1, "b_block_k": block}
    assert kassay.check("gemm_scaled", inputs, {"y": left @ right.T}, **blocks).ok


def test_one_unwritten_half_of_a_byte_is_seen():
    def kernel(x, q, scale):
        old = q[1, 4] & 0xF0
        writes_in_place(x, q, scale)
        q[1, 4] = q[1, 4] & 0x0F | old

    assert "q[1, 9] was never written; 1 of 192" in run(kernel, SPREAD).cases[0].reason


def dense_rows(x, q, scale):
    writes_in_place(x, np.lib.stride_tricks.as_strided(q, strides=(q.shape[1], 1)), scale)


def command(kernel, folder, *arguments):
    """The status and the reason of the one case."""
    source = f"import kassay, {Path(__file__).stem} as kernels\nmine = kassay.kernel('quant_group', tensors='numpy')"
    (folder / "mine.py").write_text(f"{source}(kernels.{kernel.__name__})\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    (verdict,) = verdicts(
        "--kernel=mine:mine", "--device=cpu", *arguments, cwd=folder, env=environment
    ).values()
    return verdict[:2]


def test_a_failure_is_saved_with_its_strides_and_replayed(tmp_path):
    saved = tmp_path / "failures.h5"
    status, reason = command(dense_rows, tmp_path, "--case", SPREAD, "--save-failures", saved)
    assert status == "fail" and "the gap after q[0, 62]" in reason
    assert verdicts("check", saved)[SPREAD][0] == "fail"
    assert command(dense_rows, tmp_path, "--golden", saved) == (status, reason)
    assert command(writes_in_place, tmp_path, "--golden", saved)[0] == "pass"


def test_npz_files(tmp_path):
    assert verify("golden", "--case", SPREAD, "--out", golden := tmp_path / "g.npz").returncode == 0
    assert verdicts("check", golden, "--audit")[SPREAD][0] == "pass"
    assert command(mxfp4, tmp_path, "--golden", golden)[0] == "pass"
    for q, scale in (mxfp4(X), in_bytes(X)):
        np.savez(capture := tmp_path / "c.npz", x=X, q=q, scale=scale)
        types = ("--set", "dtype.q=e2m1", "--set", "dtype.scale=e8m0")
        assert verdicts("check", capture, "--op", "quant_group", *types)["c"][0] == "pass"
    assert verdicts("check", capture, "--op", "quant_group", *types[:2])["c"][0] == "pass"
