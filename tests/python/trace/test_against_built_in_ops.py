"""Traced references judge the specimens of tests/detection as the built-in ops do, on the same tensors."""

import ctypes
import itertools
import math
import os
import subprocess
from pathlib import Path

import h5py
import kassay
import numpy as np
import pytest
import torch

BUILD = Path(os.environ.get("KASSAY_BUILD_DIR", "absent"))
PLUGIN = BUILD / "tests/detection/libdetection_plugin.so"
pytestmark = pytest.mark.skipif(
    not PLUGIN.exists(), reason="KASSAY_BUILD_DIR must name a build with its tests"
)
DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "i8": torch.int8,
    "i32": torch.int32,
}
DTYPES |= {name: getattr(torch, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")}
QUICK = {"all_conventions": False, "resolution": False}


def normalised(x, weight, eps, weight_offset):
    """With the roundings of the built-in op's conventions."""
    h = x.float()
    h = (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)).to(x.dtype)
    return (h.float() * (weight.float() + weight_offset)).to(x.dtype)


def rmsnorm(x, weight, eps, weight_offset, **_):
    return {"y": normalised(x, weight, eps, weight_offset)}


def rmsnorm_dynamicquant(x, weight, eps, weight_offset, qmax, scale_floor, like, stores_divisor=False, **_):
    y = normalised(x, weight, eps, weight_offset)
    scale = (y.float().abs().amax(-1) / qmax).clamp(min=scale_floor)
    divisor = torch.where(scale == 0, 1, scale)
    z = (y.float() / divisor[:, None]).clamp(-qmax, qmax)
    codes = (z if like["q"].dtype.is_floating_point else z.round()).to(like["q"].dtype)
    return {"q": codes, "yscale": (divisor if stores_divisor else scale).to(like["yscale"].dtype), "y": y}


def mla_decode(
    q, kv, qo_indptr, kv_indptr, kv_page_indices, kv_last_page_lens, softmax_scale, causal, like, **more
):
    out, lse = torch.empty_like(like["out"]), torch.empty(q.shape[:2])
    for i, (first, end) in enumerate(itertools.pairwise(qo_indptr.tolist())):
        pages = kv[kv_page_indices[kv_indptr[i] : kv_indptr[i + 1]].long(), :, 0]
        keys = pages.flatten(0, 1)[: (len(pages) - 1) * kv.shape[1] + int(kv_last_page_lens[i])].float()
        for token in range(first, end):
            seen = keys[: max(len(keys) - (end - 1 - token if causal else 0), 0)]
            if len(seen) == 0:
                out[token] = 0
                if more["empty_row"] != "unwritten":
                    lse[token] = float(more["empty_row"])
                continue
            scores = q[token].float() @ seen.T * softmax_scale
            out[token] = scores.softmax(-1) @ seen[:, : out.shape[-1]]
            lse[token] = scores.logsumexp(-1) / (math.log(2) if more["lse_base"] == "2" else 1)
    return {"out": out, "lse": lse}


REFERENCES = {function.__name__: function for function in (rmsnorm, rmsnorm_dynamicquant, mla_decode)}


def titles(kind):
    if not PLUGIN.exists():
        return []
    title_of = ctypes.CDLL(PLUGIN).kassay_specimen_title
    title_of.restype = ctypes.c_char_p
    every = itertools.takewhile(bool, (title_of(ctypes.c_size_t(i)) for i in itertools.count()))
    return [
        title
        for title in map(bytes.decode, every)
        if title.startswith(kind) and title.split(":")[1] in REFERENCES
    ]


def tensors_of(group):
    def tensor(dataset):
        bits = np.ascontiguousarray(dataset[()]).view(f"i{dataset.dtype.itemsize}")
        return torch.from_numpy(bits).view(DTYPES[dataset.attrs["dtype"]])

    return {name: tensor(dataset) for name, dataset in group.items()}


def run(title, case, folder):
    """The specimen's inputs and outputs, which no tolerance of 0 fails to save; None if there are none."""
    path = folder / "case.h5"
    path.unlink(missing_ok=True)
    flags = ["--case", case, "--atol", "0", "--in-process", "--shrink", "0", "--save-failures", path]
    environment = os.environ | {"KASSAY_SPECIMEN": title}
    subprocess.run([BUILD / "bin/verify", "--plugin", PLUGIN, *flags], env=environment, capture_output=True)
    if not path.exists():
        return None
    with h5py.File(path) as file:
        if f"{case}/outputs" not in file:
            return None
        return tensors_of(file[case]["inputs"]), tensors_of(file[case]["outputs"])


def built_in(case, inputs, outputs):
    return kassay.check(case.op, inputs, outputs, **QUICK, **case.parameters)


def traced(case, inputs, outputs, **choices):
    def reference(**parameters):
        results = REFERENCES[case.op](**inputs, **parameters, **choices, like=outputs)
        return {name: results[name] for name in outputs}

    return kassay.check(reference, (), outputs, **QUICK, **case.parameters)


@pytest.fixture(autouse=True)
def without_causes(monkeypatch):
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])


@pytest.mark.parametrize("title", titles("fault"), ids=lambda title: title.removeprefix("fault:"))
def test_a_planted_fault(title, tmp_path):
    missed = []
    for case in kassay.cases(title.split(":")[1]):
        tensors = run(title, case, tmp_path)
        if tensors and built_in(case, *tensors).status == "fail":
            if traced(case, *tensors).status == "fail":
                return
            missed.append(case)
    assert missed == []
    pytest.skip("it shows only in a run, and not in its tensors")


@pytest.mark.parametrize("title", titles("right"), ids=lambda title: title.removeprefix("right:"))
def test_a_right_implementation(title, tmp_path):
    if "partials in 16 bits" in title:
        pytest.skip("it rounds where the reference does not")
    step = 1 if os.environ.get("KASSAY_LONG_TESTS") == "1" else 6
    # The built-in op takes any scale for a row of zeros, so the reference must choose as the kernel does.
    choices = {"stores_divisor": "a scale of 1 for a zero row" in title}
    ran = [(case, run(title, case, tmp_path)) for case in kassay.cases(title.split(":")[1])[::step]]
    verdicts = {
        case: traced(case, *tensors, **choices)
        for case, tensors in ran
        if tensors and built_in(case, *tensors)
    }
    assert len(verdicts) > 3
    assert not "\n".join(
        f"{case}: {verdict}" for case, verdict in verdicts.items() if verdict.status == "fail"
    )
    assert sum(verdict.ok for verdict in verdicts.values()) >= 0.9 * len(verdicts)
