"""kassay.verify and the verify command on right and wrong NumPy kernels."""

import functools
import json
import pickle
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kassay

CASE = "silu/f32/m=3,n=40/normal"
VERIFY = Path(sys.executable).parent / "verify"


def silu(x):
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        return (wide / (1 + np.exp(-wide))).astype(x.dtype)


def verify(kernel, cases=CASE, **options):
    return kassay.verify(cases, kernel, tensors="numpy", **options)


def test_a_right_kernel_passes_its_suite(tmp_path):
    report = verify(silu, "silu", may_alias=True, graph=True)
    assert report.ok and [case.id for case in report.passed] == kassay.cases("silu")
    report.save(tmp_path / "report.json")
    report.save(tmp_path / "report.html")
    report.save(tmp_path / "report.xml")
    assert "<testsuite" in (tmp_path / "report.xml").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["passed"] == len(report.cases)
    assert "<html" in (tmp_path / "report.html").read_text()


def overwrites(x):
    y = silu(x)
    x[...] = y
    return y


def aliases(x):
    x[...] = silu(x)
    return x


def caches(x, cache={}):
    return cache.setdefault((x.ctypes.data, x.shape), silu(x))


def overruns(x, y):
    y[...] = silu(x)
    np.lib.stride_tricks.as_strided(y, (y.size + 1,), (y.itemsize,))[-1] = 0


def leaves_a_row(x, y):
    y[1:] = silu(x[1:])


def raises(x):
    return x.no_such_method()


def varies(x, calls=[]):
    calls.append(None)
    return np.nextafter(silu(x), np.float32(np.inf)) if len(calls) % 2 else silu(x)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (overwrites, "overwrote its input"),
        (aliases, "returned the memory of its input x"),
        (caches, "y["),
        (overruns, "past the end of y"),
        (leaves_a_row, "writ"),
        (raises, "return x.no_such_method()"),
        (varies, "y["),
        (lambda x: None, "neither returns y"),
        (lambda x: silu(x).astype(np.float64), "as float64 [3, 40], not float32"),
        (lambda x: silu(x).T, "[40, 3]"),
        (lambda x: sys.exit(0), "SystemExit"),
    ],
)
def test_a_shortcut_fails(kernel, reason):
    report = verify(kernel)
    assert not report and reason in report.failed[0].reason
    with pytest.raises(AssertionError, match="rerun: kassay.verify"):
        report.assert_ok()


def test_declarations_make_them_legal():
    assert verify(aliases, inplace={"y": "x"})
    assert verify(varies, deterministic=False)


@pytest.mark.parametrize("inplace", [True, "y=x", {"y": 0}])
def test_a_malformed_inplace_shows_the_right_form(inplace):
    with pytest.raises(kassay.InputError, match="as {'y': 'x'}"):
        verify(aliases, inplace=inplace)
    with pytest.raises(kassay.InputError, match="as {'y': 'x'}"):
        kassay.kernel("silu", inplace=inplace)(aliases)


def test_a_declared_kernel_is_still_a_function():
    @kassay.kernel("silu", convention=None)
    def tiled(x, tile=1):
        """Mine."""
        return silu(x)

    class Layer:
        @kassay.kernel("silu", inplace={"y": "x"})
        def apply(self, x):
            return aliases(x)

    assert (tiled.__name__, tiled.__doc__) == ("tiled", "Mine.") and tiled in {tiled}
    assert verify(functools.partial(tiled, tile=2))
    assert verify(kassay.kernel("silu", graph=True)(tiled))
    assert verify(Layer().apply) and Layer().apply(np.zeros(1)) == 0


def test_the_status_of_a_launch_is_not_taken_for_an_output():
    def launch(source, to):
        to[...] = silu(source)
        return 0

    assert verify(lambda x, y: launch(x, y))
    assert verify(lambda x: launch(x, x), inplace={"y": "x"})
    assert "never written" in verify(lambda x, y: 0).failed[0].reason
    assert "int for y, not a tensor" in verify(lambda x: 0).failed[0].reason


def test_a_kernel_in_place_is_judged_on_the_callers_memory():
    def works_on_a_dense_copy(x):
        return aliases(np.ascontiguousarray(x))

    assert verify(works_on_a_dense_copy, inplace={"y": "x"})
    assert verify(works_on_a_dense_copy, "silu/f32/m=3,n=40,pad=8/normal", inplace={"y": "x"}).failed
    assert verify(lambda x: aliases(x).copy(), inplace={"y": "x"})


def test_a_result_may_lie_in_the_memory_of_another_output():
    def crosswise(x, residual, weight, eps, y, residual_out):
        y[...] = x + residual
        residual_out[...] = y / np.sqrt(np.mean(y * y, axis=1, keepdims=True) + np.float32(eps)) * weight
        return residual_out, y

    assert verify(crosswise, "add_rmsnorm/f32/m=3,n=40/normal")


def test_a_compiled_module_gets_the_arguments_of_its_forward():
    class Module:
        forward = staticmethod(silu)

        def __call__(self, *args, **kwargs):
            return self.forward(*args, **kwargs)

    compiled = Module()
    compiled._orig_mod, compiled.forward = Module(), lambda *args, **kwargs: silu(*args, **kwargs)
    assert verify(Module()) and verify(compiled)


def test_a_kernel_gets_the_strides_of_its_case():
    def ignores_strides(x):
        return silu(np.lib.stride_tricks.as_strided(x, x.shape, (x.shape[1] * x.itemsize, x.itemsize)))

    assert verify(ignores_strides)
    assert not verify(ignores_strides, "silu/f32/m=3,n=40,pad=8/normal")


def test_a_declined_run_is_not_a_pass():
    def declines(x):
        raise kassay.Unsupported("not today")

    report = verify(declines)
    assert not report.ok and "not today" in report.skipped[0].reason
    with pytest.raises(unittest.SkipTest):
        report.assert_ok()


def test_max_skipped_stops_a_kernel_that_declines_the_hard_cases():
    def picky(x):
        if x.shape[1] % 8:
            raise kassay.Unsupported("ragged")
        return silu(x)

    ragged = "silu/f32/m=3,n=41/normal"
    assert verify(picky, [CASE, ragged]) and verify(picky, [CASE, ragged], max_skipped=1)
    for cases in ([CASE, ragged], ragged):
        with pytest.raises(AssertionError, match="than max_skipped allows"):
            verify(picky, cases, max_skipped=0).assert_ok()


def test_a_lost_device_stops_the_run_and_leaves_a_report(monkeypatch, tmp_path):
    def fault(*_):
        raise RuntimeError("an illegal memory access")

    def kernel(x):
        if len(x) == 2:
            monkeypatch.setattr("kassay._devices.Host.synchronize", fault)
        return silu(x)

    cases = [f"silu/f32/m={m},n=8/normal" for m in (1, 2, 3)]
    with pytest.raises(kassay.DeviceLost, match="illegal memory access") as raised:
        verify(kernel, cases)
    lost = pickle.loads(pickle.dumps(raised.value))
    assert lost.case == cases[1] and not lost.report.complete
    lost.report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert [case["status"] for case in saved["cases"]] == ["pass", "fail"]


def test_a_case_that_changes_an_ignored_parameter_is_declined():
    case = "rmsnorm/f32/m=2,n=8,weight_offset=1/normal"
    assert "weight_offset" in verify(lambda x, **_: x * 2, case).skipped[0].reason
    assert verify(lambda x, **rest: x * 2, case).failed
    assert verify(lambda x, **_: x * 2, case, weight_offset=1).failed


def test_an_optional_output_is_judged_only_if_the_kernel_gives_it():
    def merged(split_out, split_lse):
        inputs = {"split_out": split_out, "split_lse": split_lse}
        return kassay.reference("mla_merge", inputs, dtypes={"out": "bf16"})["out"].value

    case = "mla_merge/bf16/tokens=2,heads=2,splits=3/normal"
    assert [output["name"] for output in verify(merged, case).passed[0].data["outputs"]] == ["out"]
    assert verify(
        lambda split_out, split_lse: (merged(split_out, split_lse), split_lse[:, 0] + 0), case
    ).failed


def test_an_unknown_argument_is_refused_before_any_case():
    with pytest.raises(kassay.InputError, match="did you mean 'weight'"):
        verify(lambda x, weights: x, "rmsnorm")
    with pytest.raises(
        kassay.InputError, match=r"'input'\. Arguments are passed by name \(inputs x; outputs y\)"
    ):
        verify(lambda input: input)


def test_a_hidden_signature_is_named_as_the_cause():
    assert "wrap it in a function" in verify(lambda *args, **kwargs: silu(*args, **kwargs)).failed[0].reason
    assert "wrap it in a function" not in verify(raises).failed[0].reason


def test_a_null_in_a_message_does_not_cut_off_the_traceback():
    def kernel(x):
        raise ValueError("bad\0byte")

    assert "in kernel" in verify(kernel).failed[0].reason


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"suit": "smoke"}, "did you mean 'suite'"),
        ({"esp": 1}, "did you mean 'eps'"),
        ({"eps": np.ones(8)}, "eps is a tensor of shape"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(kassay.InputError, match=message):
        verify(lambda x: x, "rmsnorm", **keywords)


def test_a_list_of_tensors_has_one_for_each_rank():
    class OnDevice:
        """Like a tensor on a GPU, it does not become a NumPy array unasked."""

        __cuda_array_interface__, shape = None, (1, 4)

        def get(self):
            return np.ones(self.shape, np.float32)

    two = np.full((1, 4), 2, np.float32)
    assert kassay.check("all_reduce", {"x": [OnDevice(), OnDevice()]}, {"y": [two, two]})
    with pytest.raises(kassay.InputError, match="output y: .* differ in shape"):
        kassay.check("all_reduce", {"x": [two, two]}, {"y": (two, two[0])})


def test_ctrl_c_ends_the_run():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verify(interrupted, "silu")


class TwoRanks:
    """Stands in for torch.distributed, with a thread for each process."""

    CASE = "all_reduce/f32/ranks=2,m=2,n=8/normal"

    def __init__(self):
        self.group = SimpleNamespace(WORLD=object())
        self._own, self._met, self._slots = threading.local(), threading.Barrier(2, timeout=60), [None] * 2
        self.is_initialized, self.new_group = lambda: True, lambda backend: None
        self.get_rank, self.get_world_size = lambda: self._own.rank, lambda: 2

    def all_gather_object(self, gathered, data, group=None):
        self._slots[self._own.rank] = data
        self._met.wait()
        gathered[:] = self._slots
        self._met.wait()

    def all_reduce(self, x):
        self.all_gather_object(parts := [], x.copy())
        return parts[0] + parts[1]

    def verify(self, kernel, cases=(CASE, CASE), seeds=(0, 0)):
        def process(rank):
            self._own.rank = rank
            return verify(kernel, cases[rank], seed=seeds[rank], rank=rank, world=2)

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(process, (0, 1))
        assert str(first) == str(second)
        return first


@pytest.fixture
def ranks(monkeypatch):
    ranks = TwoRanks()
    torch = SimpleNamespace(__spec__=ModuleSpec("torch", None), Tensor=TwoRanks, distributed=ranks)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.distributed", ranks)
    return ranks


def test_the_line_that_reruns_a_collective_serves_every_rank(ranks):
    assert ranks.verify(ranks.all_reduce)
    report = ranks.verify(lambda x, rank: ranks.all_reduce(x) + rank)
    assert "rank=dist.get_rank(), world=2" in report.failed[0].repro


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"seeds": (0, 1)}, "ranks 0 and 1 differ in seed$"),
        ({"cases": (TwoRanks.CASE, "all_reduce")}, "differ in cases$"),
        ({"cases": (CASE, CASE)}, "silu is no collective"),
    ],
)
def test_ranks_that_would_not_judge_the_same_thing_are_refused(ranks, call, message):
    with pytest.raises(kassay.InputError, match=message):
        ranks.verify(ranks.all_reduce, **call)


def test_a_rank_that_leaves_the_others_waiting_says_why(ranks, monkeypatch):
    said = []
    monkeypatch.setattr("kassay._ranks.PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=said.append, flush=lambda: None))

    def deserts(x, rank):
        if rank == 1:
            raise ValueError("only on this rank")
        deadline = time.monotonic() + 30
        while not said and time.monotonic() < deadline:
            time.sleep(0.01)
        raise TimeoutError

    assert ranks.verify(deserts).failed
    assert "rank 1 has left its kernel" in said[0] and "ValueError: only on this rank" in said[0]


def command(folder, *arguments):
    return subprocess.run([VERIFY, *arguments], cwd=folder, capture_output=True, text=True)


def test_in_the_command_a_crash_or_a_hang_costs_one_case(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import ctypes, time, kassay, numpy\n"
        "@kassay.kernel(tensors='numpy')\n"
        "def kernel(x):\n"
        "    print('chatter')\n"
        "    if len(x) == 1: ctypes.string_at(0)\n"
        "    if len(x) == 2: time.sleep(60)\n"
        "    return x / (1 + numpy.exp(-x))\n"
    )
    cases = [f"--case=silu/f32/m={m},n=8/normal" for m in (1, 2, 3)]
    result = command(tmp_path, "--kernel=mine:kernel", "--timeout=2", "--json=-", *cases)
    crash, hang, right = json.loads(result.stdout)["cases"]
    assert result.returncode == 1
    assert "signal 11" in crash["reason"] and "not finished" in hang["reason"] and right["status"] == "pass"
    assert command(tmp_path, "bench", "--kernel=mine.py:kernel", cases[2]).stdout.count("of copy") == 1


def test_the_command_has_baselines_shards_and_junit(tmp_path):
    source = "import kassay, numpy\nsilu = kassay.kernel('silu', tensors='numpy')(lambda x: {})\n"
    (tmp_path / "right.py").write_text(source.format("x / (1 + numpy.exp(-x))"))
    (tmp_path / "wrong.py").write_text(source.format("x / 2"))
    selection = ["--dtype=f32", "--skip=range,specials", "--shard=1/4"]
    assert command(tmp_path, "--kernel=right", *selection, "--json=base.json").returncode == 0
    result = command(tmp_path, "--kernel=wrong", *selection, "--baseline=base.json", "--junit=new.xml")
    assert result.returncode == 1 and "regressed" in result.stdout
    assert "<failure" in (tmp_path / "new.xml").read_text()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("absent:f", "there is no module absent"),
        ("json:lods", "did you mean 'loads'"),
        ("json:loads", "which op is loads"),
        ("broken:f", "ZeroDivisionError"),
        ("broken.py:f", "ZeroDivisionError"),
        ("absent.py:f", "there is no file absent.py"),
        ("json.loads", "takes MODULE:FUNCTION"),
        ("json:", "takes MODULE:FUNCTION"),
        ("sys:warnoptions", "is empty"),
    ],
)
def test_a_bad_kernel_exits_2(tmp_path, kernel, message):
    (tmp_path / "broken.py").write_text("1 / 0")
    result = command(tmp_path, "--kernel", kernel)
    assert result.returncode == 2 and message in result.stderr
    assert "importlib" not in result.stderr


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("my dir/my kernel-1.2.py", "from shared import silu"),
        ("run 12:30/mine.py", "from shared import silu"),
        ("mine.py", "import argparse\nargparse.ArgumentParser().parse_args()\nfrom shared import silu"),
        ("src/package/mine.py", "from shared import silu"),
        ("src/package/mine.py", "from .shared import silu"),
        ("src/package/mine.py", "from package.shared import silu"),
    ],
)
def test_a_kernel_file_loads_wherever_it_lies(tmp_path, file, source):
    folder = (tmp_path / file).parent
    folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(source)
    (folder / "shared.py").write_text(
        "import kassay, numpy\nsilu = kassay.kernel('silu', tensors='numpy')(lambda x: x / (1 + numpy.exp(-x)))"
    )
    if folder.name == "package":
        (folder / "__init__.py").touch()
    for label in (file, f"{file}:silu"):
        result = command(tmp_path, "--kernel", label, "--case", CASE)
        assert result.returncode == 0, result.stderr


def test_the_command_brings_the_built_in_kernels(tmp_path):
    assert command(tmp_path, "--device=emu:gfx942", "--case", CASE).returncode == 0
