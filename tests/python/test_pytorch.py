"""PyTorch's tensors, its kernels on the CPU, and a collective over gloo."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import kassay

torch = pytest.importorskip("torch")
ADAPTERS = Path(__file__).parents[2] / "examples/third_party"


def python(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_strided_tensors_with_gradients_and_fp8():
    x = torch.randn(64, 6, dtype=torch.bfloat16, requires_grad=True).T
    kassay.assert_correct("silu", {"x": x}, {"y": torch.nn.functional.silu(x)})
    inputs = {"x": x, "scale": torch.tensor(0.5)}
    y = kassay.reference("scaled_silu_and_mul", inputs, dtypes={"y": torch.float8_e4m3fn})["y"].value
    assert y.dtype == torch.float8_e4m3fn and kassay.check("scaled_silu_and_mul", inputs, {"y": y})


def test_the_tanh_form_is_not_gelu():
    report = kassay.verify(
        "gelu/bf16/m=8,n=512/normal", lambda x: torch.nn.functional.gelu(x, approximate="tanh")
    )
    assert "tanh" in report.failed[0].diagnosis


def test_the_verdict_does_not_depend_on_the_callers_flush_to_zero():
    def silu(x):
        return torch.nn.functional.silu(x.float()).to(x.dtype)

    case = kassay.Case("silu/f16/m=16,n=4096/every")
    inputs = case.inputs()
    assert torch.set_flush_denormal(True)
    try:
        assert case.inputs()["x"].view(torch.int16).equal(inputs["x"].view(torch.int16))
        assert kassay.check("silu", inputs, {"y": silu(**inputs)})
        assert kassay.verify(case, silu).ok
        assert torch.tensor(1e-40) * 1 == 0
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_the_textbook_sigmoid_in_16_bits_needs_stepwise_and_passes_with_it(dtype):
    for op, kernel in [
        ("silu", lambda x: x / (1 + torch.exp(-x))),
        ("silu", lambda x: x * (1 / (1 + torch.exp(-x)))),
        ("gelu_quick", lambda x: x / (1 + torch.exp(-1.702 * x))),
    ]:
        assert not kassay.verify(op, kernel, dtype=dtype).ok
        report = kassay.verify(op, kernel, dtype=dtype, allow="stepwise")
        assert report.ok, report


def verify_adapter(adapter, *selection):
    command = [sys.executable, "-m", "kassay", "--device=cpu", "--json=-", "--kernel", ADAPTERS / adapter]
    result = subprocess.run([*command, *selection], capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def test_pytorchs_products_pass_or_are_declined():
    report = verify_adapter("pytorch_gemm.py:FP32_REDUCTION")
    assert report["summary"]["failed"] == 0
    passed = {case["op"] for case in report["cases"] if case["status"] == "pass"}
    assert passed == {"gemm", "gemm_scaled", "gemm_grouped"}


def test_eager_pytorch_passes_but_for_its_gelu_near_infinity():
    report = verify_adapter("pytorch_eager.py")
    findings = {(case["op"], finding["test"]) for case in report["cases"] for finding in case["findings"]}
    assert findings <= {("gelu", "nonfinite")}
    assert report["summary"]["passed"] > 50 * report["summary"]["skipped"]


def test_the_stages_in_pytorch_pass():
    summary = verify_adapter("pytorch_stages.py")["summary"]
    assert summary["failed"] == 0
    assert summary["passed"] > 20 * summary["skipped"]


def test_compiled_pytorch_passes():
    cases = [f"--case={op}/bf16/m=5,n=264/normal" for op in ("silu_and_mul", "add_rmsnorm")]
    cases.append("--case=ssm_state_passing/bf16/len=130,heads=2,n=8,p=4,chunk=64/normal")
    assert verify_adapter("pytorch_compile.py", *cases)["summary"]["passed"] == 3


def test_gloo_passes_with_one_process_for_each_rank(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    python(
        *launch, ADAPTERS / "pytorch_distributed.py", "--op=all_reduce", "--json", tmp_path / "report.json"
    )
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["passed"] > 10
