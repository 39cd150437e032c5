"""What a first run on real cards meets, with mocks of the libraries that need them."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy_kernels import CASE, silu, verify

import kassay
from kassay._arrays import to_numpy

X = np.linspace(-3, 3, 24).reshape(3, 8)


class RocmCupy:
    """As CuPy 13 on ROCm: no __cuda_array_interface__, and no silent copy."""

    def __init__(self, host):
        self.get = host.copy

    def __dlpack__(self, **options):
        raise BufferError("it is on a GPU")

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


class OnlyDlpack:
    """Lends NumPy's capsule of the bits, with the type code of dlpack.h."""

    def __init__(self, host, code, device=1):
        self.bits, self.code, self.device = host.view(f"u{host.itemsize}"), code, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, stream=None, dl_device=None):
        if self.device != 1 and dl_device != (1, 0):
            raise BufferError("it is on a GPU")
        capsule = self.bits.__dlpack__()
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + 20).value = self.code
        return capsule


@pytest.mark.parametrize(
    "wrap", [RocmCupy, lambda host: OnlyDlpack(host, 4), lambda host: OnlyDlpack(host, 4, device=10)]
)
def test_other_libraries_arrays_are_judged(wrap):
    x = X.astype(ml_dtypes.bfloat16)
    assert kassay.check("silu", {"x": wrap(x)}, {"y": wrap(silu(x))}).ok
    assert not kassay.check("silu", {"x": wrap(x)}, {"y": wrap(x)}).ok


def test_a_dlpack_type_that_no_op_has_is_named_as_bad_input():
    x = X.astype(np.float32)
    with pytest.raises(kassay.InputError, match="input x: DLPack cannot bring this OnlyDlpack"):
        kassay.check("silu", {"x": OnlyDlpack(x, 3)}, {"y": x})


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
)
def test_pytorchs_own_capsules_keep_their_types_and_strides(name):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(X).to(getattr(torch, name))[:, ::2]
    lent = types.SimpleNamespace(__dlpack__=tensor.__dlpack__, __dlpack_device__=tensor.__dlpack_device__)
    host = to_numpy(lent)
    assert host.dtype.name == name and np.array_equal(host.astype(np.float32), tensor.float().numpy())


def test_a_kernel_with_no_code_for_the_card_fails_no_case():
    def kernel(x):
        raise RuntimeError("HIP error: invalid device function")

    report = verify(kernel)
    assert not report.ok and "has no code for this card" in str(report) and "FAIL" not in str(report)


MOCK_TORCH = """
import os, types
version = types.SimpleNamespace(hip="6.3")
def device(kind, index):
    return index
def Stream(index, priority):
    with open("used", "a") as used:
        print(os.environ["OMPI_COMM_WORLD_RANK"], index, file=used)
    raise RuntimeError("a mock runs nothing")
cuda = types.SimpleNamespace(
    is_available=lambda: True, device_count=lambda: 4, current_device=lambda: 0, Stream=Stream,
    memory_reserved=lambda index: 0, memory_allocated=lambda index: 0, mem_get_info=lambda index: (2**36, 2**36),
    get_device_properties=lambda i: types.SimpleNamespace(name="Mock", gcnArchName="gfx90a" if i == 1 else "gfx942"))
"""


@pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no MPI")
def test_under_mpi_python_kernels_take_the_gpus_in_turn(tmp_path):
    (tmp_path / "torch.py").write_text(MOCK_TORCH)
    (tmp_path / "mine.py").write_text("def silu(x):\n    return x\n")
    launcher = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 4".split()
    local = {"pml": "ob1", "btl": "self,vader", "oob_tcp_if_include": "lo", "plm": "isolated"}
    cases = [f"--case={CASE.replace('m=3', f'm={m}')}" for m in range(1, 9)]
    result = subprocess.run(
        [*launcher, sys.executable, "-m", "kassay", "--kernel=mine.py:silu", *cases],
        cwd=tmp_path,
        env=os.environ | {f"OMPI_MCA_{name}": value for name, value in local.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (tmp_path / "used").exists(), result.stdout + result.stderr
    assert set((tmp_path / "used").read_text().splitlines()) == {"0 0", "1 2", "2 3", "3 0"}


def test_tensors_on_gfx90a_get_its_allowance(monkeypatch):
    torch = pytest.importorskip("torch")
    b = torch.full((2, 1, 4), 2.0**-15, dtype=torch.float16)
    inputs = {"B": b, "C": torch.ones_like(b), "last_token_ids": torch.tensor([2], dtype=torch.int32)}
    flushed = {"CB": torch.zeros(1, 1, 64, 64)}
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    for card in ("gfx942", "gfx90a"):
        monkeypatch.setattr("kassay._torch_gpu.architecture_of", lambda index, card=card: card)
        assert (kassay.check("ssm_chunk_bmm", inputs, flushed).status == "fail") == (card == "gfx942")


@pytest.fixture
def aiter(monkeypatch):
    """The example's adapter, over an aiter that notes its calls."""
    torch = pytest.importorskip("torch")
    calls = []
    mock = types.SimpleNamespace(dtypes=types.SimpleNamespace(fp8=torch.float8_e4m3fnuz))
    mock.scaled_silu_and_mul = mock.rmsnorm2d_fwd_with_add_smoothquant = lambda *given: calls.append(given)
    mock.mla = types.SimpleNamespace(mla_decode_fwd=lambda *given, **_: calls.append(given))
    monkeypatch.setitem(sys.modules, "aiter", mock)
    monkeypatch.setitem(sys.modules, "aiter.mla", mock.mla)
    path = Path(__file__).parents[2] / "examples/third_party/amd_aiter.py"
    specification = importlib.util.spec_from_file_location("amd_aiter", path)
    adapter = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(adapter)
    return adapter, calls


@pytest.mark.parametrize(
    ("kernel", "taken", "declined"),
    [
        ("attention", "mla_decode/bf16/kv=5,page=1", ["v_dim=256"]),
        (
            "add_rmsnorm_smoothquant",
            "add_rmsnorm_smoothquant/bf16-i8/m=2,n=64",
            ["stride.q=128", "offset.xscale=1", "stride.yscale=2"],
        ),
    ],
)
def test_the_aiter_adapter_declines_what_aiter_does_not_take(aiter, kernel, taken, declined):
    adapter, calls = aiter
    for setting in declined:
        kassay.verify(f"{taken},{setting}", getattr(adapter, kernel), device="cpu")
        assert not calls, setting
    kassay.verify(taken, getattr(adapter, kernel), device="cpu")
    assert calls


def test_the_aiter_adapter_hands_over_the_scale_in_host_memory(aiter):
    import torch

    class OnCard:
        float = lambda self: self  # noqa: E731
        cpu = lambda self: "on the host"  # noqa: E731

    adapter, calls = aiter
    x, y = torch.zeros(2, 32, dtype=torch.bfloat16), torch.zeros(2, 16, dtype=torch.float8_e4m3fnuz)
    adapter.scaled_gated.function(x, OnCard(), 240, y)
    assert calls[0][2] == "on the host"
