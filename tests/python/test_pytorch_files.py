""".pt files, and the same tensors in every other format."""

import collections
import os

import numpy as np
import pytest
from captures import NORM, layers, refusal, verdicts

torch = pytest.importorskip("torch")
h5py = pytest.importorskip("h5py")
safetensors = pytest.importorskip("safetensors.numpy")


def as_torch(array):
    return torch.from_numpy(array.view("i2")).view(torch.bfloat16)


def test_the_same_tensors_give_the_same_verdict_in_every_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = layers()
    safetensors.save_file(arrays, "c.safetensors")
    np.savez("c.npz", **arrays)
    for name, options in {"old.h5": {}, "latest.h5": {"libver": "latest"}}.items():
        with h5py.File(name, "w", **options) as file:
            file.attrs["eps"] = 1e-5
            for key in list(arrays)[1:]:
                case, _, tensor = key.rpartition(".")
                path = f"{case}/{'outputs' if tensor == 'y' else 'inputs'}/{tensor}"
                file.create_dataset(path, data=arrays[key].view("u2"), compression="lzf").attrs["dtype"] = (
                    "bf16"
                )
                file[case].attrs["op"] = "rmsnorm"

    tensors = {key: as_torch(array) for key, array in list(arrays.items())[1:]}
    torch.save(tensors | {"eps": torch.tensor(1e-5)}, "legacy.pt", _use_new_zipfile_serialization=False)
    nested = [
        {
            "inputs": {
                "x": tensors[f"layers.{i}.x"].transpose(0, 2).contiguous().transpose(0, 2),
                "weight": torch.nn.Parameter(tensors[f"layers.{i}.weight"].repeat_interleave(2)[::2]),
                "eps": 1e-5,
            },
            "y": tensors[f"layers.{i}.y"],
            "bias": None,
        }
        for i in (0, 1)
    ]
    torch.save(
        {"layers": nested, "sparse": torch.eye(2).to_sparse(), "device": torch.device("cpu")}, "nested.pt"
    )
    singles = [f"{key}.pt" for key in tensors]
    for path, tensor in zip(singles, tensors.values()):
        torch.save(tensor, path)
    np.save("eps.npy", 1e-5)

    files = ["c.safetensors", "c.npz", "old.h5", "latest.h5", "legacy.pt", "nested.pt", "eps.npy"]
    found = verdicts("check", *files, *singles, *NORM)
    assert len(found) == 2 * len(files)
    for layer, status in (("layers.0", "pass"), ("layers.1", "fail")):
        first = found[f"c.safetensors:{layer}"]
        assert first[0] == status and all(found[f"{name}:{layer}"] == first for name in files)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def doubling(depth):
    value = ["leaf"]
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (Payload, "mkdir"),
        (lambda: torch.zeros(1).expand(2**20, 2**20), "the limit is 16.0 GiB"),
        (lambda: doubling(70), "limit of 64 levels"),
        (lambda: [dict.fromkeys(range(1000), 1.5)] * 600, "limit of 500,000 entries"),
    ],
)
def test_a_hostile_file_is_refused(make, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"x": make()}, "c.pt")
    assert words in refusal("check", "c.pt", *NORM) and not os.path.exists("ran")


@pytest.mark.parametrize(
    ("value", "options", "remedy"),
    [
        (collections.defaultdict(list), {}, "dict()"),
        (1 / np.sqrt(128), {}, ".item()"),
        (1.0, {"pickle_protocol": 4}, "default pickle_protocol"),
    ],
)
def test_what_weights_only_cannot_load_comes_with_its_remedy(value, options, remedy, tmp_path):
    torch.save({"x": torch.ones(2), "more": value}, tmp_path / "c.pt", **options)
    assert remedy in refusal("check", tmp_path / "c.pt", *NORM)


def test_pairs_of_e2m1_and_e8m0(tmp_path):
    x = torch.tensor([[5, -0.5, 1.5, 3] * 8, [20, 2, -6, 0] * 8])
    right = torch.tensor([[0x96, 0x53] * 8, [0x16, 0x0B] * 8], dtype=torch.uint8)
    scale = torch.tensor([[1.0], [4.0]]).to(torch.float8_e8m0fnu)
    cases = {
        name: {"x": x, "q": pairs.view(torch.float4_e2m1fn_x2), "scale": scale}
        for name, pairs in {"right": right, "wrong": right.flip(1)}.items()
    }
    torch.save(cases, tmp_path / "c.pt")
    found = verdicts("check", tmp_path / "c.pt", "--op", "quant_group")
    assert {name: verdict[0] for name, verdict in found.items()} == {"right": "pass", "wrong": "fail"}
