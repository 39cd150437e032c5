"""A bad file exits 2 with one line that names the file, the case and the cause."""

import random
import re

import h5py
import numpy as np
import pytest
from case_files import (
    LONG,
    copy_values,
    put,
    refusal,
    rmsnorm_tensors,
    verify,
    write_capture,
    write_golden,
)
from safetensors.numpy import save_file

TENSORS = rmsnorm_tensors()
X, Y = TENSORS["inputs/x"].view(np.uint16), TENSORS["outputs/y"]
SMALL = "rmsnorm/bf16/m=3,n=40/normal"


def replace_x(make):
    def change(case):
        del case["inputs/x"]
        make(case, "inputs/x")

    return change


def other_file(case):
    path = case.file.filename + ".other"
    with h5py.File(path, "w") as file:
        put(file, "inputs/x", X, "bf16")
    return path


def external_link(case, name):
    case[name] = h5py.ExternalLink(other_file(case), name)


def soft_link_to_outside(case, name):
    case.file["outside"] = h5py.ExternalLink(other_file(case), "/")
    case[name] = h5py.SoftLink("/outside/" + name)


def external_storage(case, name):
    put(case, name, X, "bf16", external=case.file.filename + ".raw")


def virtual_storage(case, name):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[...] = h5py.VirtualSource(other_file(case), name, X.shape)
    case.create_virtual_dataset(name, layout).attrs["dtype"] = "bf16"


def declared(shape):
    return replace_x(lambda case, name: case.create_dataset(name, shape, "f4", chunks=(1, 8)))


FAULTS = {
    "needs the input weight": lambda case: case.move("inputs/weight", "gamma"),
    "needs the input x": lambda case: case.pop("inputs"),
    "needs the parameter eps": lambda case: case.attrs.pop("eps"),
    "eps must be a number, not 'small'": lambda case: case.attrs.update(eps="small"),
    "eps must be a number, not '1+2'": lambda case: case.attrs.update(eps=[1, 2]),
    "did you mean 'rmsnorm'": lambda case: case.attrs.update(op="rms_norm"),
    r"\x1b[2J\x0a": lambda case: case.attrs.update(op="\x1b[2J\nx"),
    "did you mean 'weight'": lambda case: case.move("inputs/weight", "inputs/weights"),
    "y must have shape [m, n]": lambda case: put(case, "outputs/y", Y.T),
    "weight must have shape [n]": lambda case: put(case, "inputs/weight", Y[0, :39]),
    'inputs/x: it is stored as uint16, which is ambiguous; add the attribute dtype = "bf16"': (
        lambda case: put(case, "inputs/x", X)
    ),
    'uint8, which is ambiguous; add the attribute dtype = "e4m3fn"': lambda case: put(
        case, "outputs/y", X.astype("u1"), "uint8"
    ),
    'widened, add the attribute dtype = "bf16"': lambda case: put(case, "outputs/y", Y.astype("f4")),
    "outputs/y: element [0, 0] is 0.1, which does not fit bf16": lambda case: put(
        case, "outputs/y", np.full(Y.shape, 0.1), "bf16"
    ),
    "stored as f16 with dtype bf16": lambda case: put(case, "outputs/y", Y.view("f2"), "bf16"),
    "unknown dtype 'bf17'": lambda case: put(case, "inputs/x", X, "bf17"),
    "elements must be integers, floats": lambda case: put(case, "inputs/x", ["a", "b"]),
    "it has no shape": lambda case: put(case, "inputs/x", h5py.Empty("f4")),
    "it must be a dataset": replace_x(h5py.Group.create_group),
    "outputs must be a group": lambda case: put(case, "outputs", Y),
    "filter 32001 (), which is not installed": lambda case: put(
        case, "inputs/x", X, "bf16", compression=32001, allow_unknown_filter=True
    ),
    "and the limit is 16.0 GiB; --max-size": declared((2**20, 2**20)),
    "is too large": declared((2**31, 2**31)),
    "inputs/x: an external link is not followed": replace_x(external_link),
    "external link is not followed": replace_x(soft_link_to_outside),
    "external or virtual storage": replace_x(external_storage),
    "virtual storage": replace_x(virtual_storage),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_case_is_named(cause, tmp_path):
    path = write_capture(tmp_path / "bad.h5", FAULTS[cause])
    line = refusal("check", path)
    assert line.startswith(f"verify: {path}: case layer3/norm: ") and cause in line


def test_a_file_that_holds_no_cases_is_named(tmp_path):
    path = tmp_path / "bad.h5"
    assert f"{path}: No such file" in refusal("check", path)
    assert "not a file" in refusal("check", tmp_path)
    h5py.File(path, "w").close()
    assert f"{path}: it has no cases" in refusal("check", path)
    for content, cause in (
        (b"", "empty"),
        (b"x,y\n1,2\n" * 9, "neither"),
        (b"PK\3\4...", "PyTorch"),
    ):
        path.write_bytes(content)
        assert cause in refusal("check", path)


def test_a_file_that_is_still_open_is_named(tmp_path):
    with h5py.File(write_capture(tmp_path / "c.h5"), "a"):
        assert "has not closed it" in refusal("check", tmp_path / "c.h5")


def test_the_size_limit_can_be_moved(tmp_path):
    path = write_capture(tmp_path / "c.h5")
    assert "is 480 B, and the limit is 479 B" in refusal("check", path, "--max-size", 479)
    assert verify("check", path, "--max-size", "1KiB").returncode == 1


def test_a_truncated_file_is_named(tmp_path):
    save_file(TENSORS, tmp_path / "c.safetensors", metadata={"op": "rmsnorm", "eps": "1e-5"})
    for path in (
        write_capture(tmp_path / "c.h5"),
        write_golden(tmp_path / "g.h5", SMALL),
        tmp_path / "c.safetensors",
    ):
        content = path.read_bytes()
        for size in (len(content) - 1, 150):
            path.write_bytes(content[:size])
            line = refusal("check", path)
            assert str(path) in line and "truncated" in line


def test_a_damaged_chunk_fails_its_checksum_in_a_check_and_in_a_replay(tmp_path):
    golden = write_golden(tmp_path / "g.h5", case := "silu/bf16/m=3,n=40/normal")
    outputs = copy_values(golden, tmp_path / "o.h5")
    with h5py.File(golden) as file:
        offset = file[case]["inputs/x"].id.get_chunk_info(0).byte_offset
    content = bytearray(golden.read_bytes())
    content[offset + 20] ^= 1
    golden.write_bytes(content)
    for command in (
        ("check", golden, outputs),
        ("--golden", golden, "--device", "emu:gfx942"),
    ):
        assert f"g.h5: case {case}: inputs/x: the file is corrupt" in refusal(*command)


def test_outputs_must_be_those_of_the_golden_case(tmp_path):
    golden = write_golden(tmp_path / "g.h5", SMALL)
    for data, cause in (
        (np.zeros((40, 3), Y.dtype), "y must have shape"),
        (np.zeros((3, 40), "f2"), "must be bf16"),
    ):
        with h5py.File(tmp_path / "o.h5", "w") as file:
            put(file, SMALL + "/outputs/y", data)
        line = refusal("check", golden, tmp_path / "o.h5")
        assert f"o.h5: case {SMALL}: " in line and cause in line


def lines_beside_hdf5s_own(stderr):
    """Leaves out what ASan says of a refused malloc, and of a crash in HDF5's code or in a memcpy of its."""
    crash = r"AddressSanitizer:DEADLYSIGNAL\n(?:(?! +#0 ).*\n)*(?: +#\d .* in \w*mem(?:cpy|move).*\n)* +#\d .*libhdf5"
    stderr = re.sub(crash + r"(?s:.*?)ABORTING\n", "", stderr)
    return [line for line in stderr.splitlines() if "Sanitizer failed to allocate" not in line]


def test_random_damage_never_crashes_the_program(tmp_path, monkeypatch):
    # By default h5py writes metadata with no checksums, so HDF5 itself acts on the damage. HDF5 1.10 then
    # leaks, and reads past its own buffers in decoding an attribute. The sanitizers still watch our code.
    for variable, rule in (("ASAN_OPTIONS", "interceptor_via_lib"), ("LSAN_OPTIONS", "leak")):
        (tmp_path / rule).write_text(f"{rule}:libhdf5\n")
        monkeypatch.setenv(variable, f"print_suppressions=0:suppressions={tmp_path / rule}", prepend=":")
    # It also asks for terabytes, and copes when malloc refuses.
    monkeypatch.setenv("ASAN_OPTIONS", "allocator_may_return_null=1", prepend=":")
    path = write_capture(tmp_path / "c.h5")
    content = path.read_bytes()
    used = [i for i in range(len(content)) if any(content[i // 8 * 8 : i // 8 * 8 + 8])]
    generator = random.Random(1)
    for _ in range(1000 if LONG else 40):
        damaged = bytearray(content)
        for at in generator.sample(used, 3):
            damaged[at] = generator.randrange(256)
        path.write_bytes(damaged)
        result = verify("check", path)
        if result.returncode == 3:  # The damage put the whole case outside the op's domain.
            assert "nothing was verified" in result.stdout
        elif result.returncode not in (0, 1):
            assert result.returncode == 2, result.stderr
            lines = lines_beside_hdf5s_own(result.stderr)
            assert len(lines) == 1 and str(path) in lines[0]
