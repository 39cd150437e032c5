"""Draws a reference, and a right kernel for it that shares no code with the tracer.

The kernel works in fp32. It takes or skips each rounding of the reference at each use, sums in an order of its
own, and picks among the usual spellings.

    python random_references.py FIRST_SEED COUNT    # a long run
"""

import collections
import math
import random
import sys

import kassay
import numpy as np
import torch
import torch.nn.functional as F
from both_ways import short_cut_checked


def draw_data(rng, shape, dtype, kind):
    if kind == "mixed":
        kind = rng.choice(["normal", "uniform", "constant", "few", "rows", "narrow"])
    x = torch.randn(shape)
    if kind == "uniform":
        x = torch.rand(shape)
    elif kind == "constant":
        x = torch.full(shape, rng.uniform(-2, 2))
    elif kind == "few":
        x = torch.randn(3)[torch.randint(3, shape)]
    elif kind == "rows":
        x = x[:1].expand(shape)
    elif kind == "narrow":
        x = 1 + x / 64
    return x.to(dtype).contiguous()


def add_up(rng, x):
    """Along the last axis, which stays: in a tree, or in 1 to 32 chains from either end."""
    chains = rng.choice([0, 1, 1, 4, 32])
    if chains == 0:
        return x.sum(-1, keepdim=True)
    x = F.pad(x.flip(-1) if rng.random() < 0.5 else x, [0, -x.shape[-1] % chains]).unflatten(-1, (-1, chains))
    # NumPy's running sum stays in fp32, and PyTorch's does not.
    return torch.from_numpy(np.cumsum(x.numpy(), -2, np.float32)[..., -1, :]).sum(-1, keepdim=True)


def multiply(rng, a, b):
    return a @ b if rng.random() < 0.5 else add_up(rng, a[:, None, :] * b.T[None])[..., 0]


def divide(rng, a, b):
    return a / b if rng.random() < 0.5 else a * (1 / torch.as_tensor(b))


def softmax(rng, x):
    e = torch.exp2((x - x.amax(-1, keepdim=True)) * math.log2(math.e))
    return divide(rng, e, add_up(rng, e))


def layer_norm(rng, x):
    mean = divide(rng, add_up(rng, x), x.shape[-1])
    r = torch.rsqrt(divide(rng, add_up(rng, (x - mean) ** 2), x.shape[-1]) + 1e-5)
    return (x - mean) * r if rng.random() < 0.5 else x * r - mean * r


# For each op: the reference's form, and the kernel's.
UNARY = {
    "neg": (torch.neg, lambda _, x: -x),
    "abs": (torch.abs, lambda _, x: x.abs()),
    "relu": (torch.relu, lambda _, x: x.clamp(min=0)),
    "clamp": (lambda x: x.clamp(-0.75, 1.5), lambda _, x: x.clamp(-0.75, 1.5)),
    "square": (torch.square, lambda _, x: x * x),
    "scale": (lambda x: x * 0.37, lambda _, x: x * 0.37),
    "shift": (lambda x: x + 0.75, lambda _, x: x + 0.75),
    "third": (lambda x: x / 3, lambda rng, x: divide(rng, x, 3.0)),
    "sigmoid": (torch.sigmoid, lambda rng, x: divide(rng, 1, 1 + torch.exp(-x))),
    "tanh": (torch.tanh, lambda _, x: 1 - 2 / (1 + torch.exp(2 * x))),
    "silu": (F.silu, lambda rng, x: divide(rng, x, 1 + torch.exp(-x))),
    "gelu": (F.gelu, lambda _, x: x / 2 * (1 + torch.erf(x * 0.5**0.5))),
    "leaky": (lambda x: F.leaky_relu(x, 0.1), lambda _, x: torch.maximum(x, 0.1 * x)),
    "sin": (torch.sin, lambda _, x: x.sin()),
    "softplus": (F.softplus, lambda _, x: torch.where(x > 20, x, torch.log(1 + x.exp()))),
    "softmax": (lambda x: x.softmax(-1), softmax),
    "log_softmax": (lambda x: x.log_softmax(-1), lambda _, x: x - x.logsumexp(-1, keepdim=True)),
    "layer_norm": (lambda x: F.layer_norm(x, x.shape[-1:]), layer_norm),
    "cumsum": (lambda x: x.cumsum(-1), lambda _, x: torch.from_numpy(np.cumsum(x.numpy(), -1, np.float32))),
    "cumprod": (
        lambda x: (1 + x.tanh() / 16).cumprod(-1),
        lambda _, x: torch.from_numpy(np.cumprod((1 + x.tanh() / 16).numpy(), -1, np.float32)),
    ),
    "sum": (lambda x: x.sum(-1, keepdim=True), add_up),
    "mean": (lambda x: x.mean(-1, keepdim=True), lambda rng, x: divide(rng, add_up(rng, x), x.shape[-1])),
    "column_sum": (lambda x: x.sum(0, keepdim=True), lambda rng, x: add_up(rng, x.T).T),
    "amax": (lambda x: x.amax(-1, keepdim=True), lambda _, x: x.amax(-1, keepdim=True)),
    "logsumexp": (lambda x: x.logsumexp(-1, keepdim=True), lambda _, x: x.logsumexp(-1, keepdim=True)),
}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "maximum": torch.maximum}
NAMES = [*UNARY, *BINARY, "add", "mul", "mul", "matmul", "matmul", "matmul", "rsqrt", "float", "half", "half"]


class Drawn:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        torch.manual_seed(seed)
        self.dtype = rng.choice([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
        m, n = rng.choice([(1, 1024), (3, 33), (8, 64), (16, 128), (64, 8), (4, 600)])
        kind = rng.choice(["normal", "normal", "uniform", "constant", "few", "rows", "mixed", "mixed"])
        self.inputs = [draw_data(rng, shape, self.dtype, kind) for shape in ((m, n), (m, n), (1, n))]
        width = min(n, 128)
        self.inputs.append((draw_data(rng, (n, width), torch.float32, kind) / n**0.5).to(self.dtype))
        # Each step names its op and its operands: inputs, or results of steps before it.
        self.steps, shapes, last = [], [x.shape for x in self.inputs], 0
        for _ in range(rng.randint(1, 6)):
            name = rng.choice(NAMES)
            fitting = [
                i
                for i, shape in enumerate(shapes)
                if i != 3 and (shape[1] in (1, shapes[last][1]) or shapes[last][1] == 1)
            ]
            if name == "matmul" and shapes[last][1] != n:
                continue
            self.steps.append((name, last, 3 if name == "matmul" else rng.choice(fitting)))
            shapes.append(self._all(*self.inputs)[-1].shape)
            last = len(shapes) - 1
        self.steps = self.steps or [("square", 0, 0)]

    def _all(self, *inputs):
        known = list(inputs)
        for name, i, j in self.steps:
            a, b = known[i], known[j]
            if name in UNARY:
                known.append(UNARY[name][0](a))
            elif name in BINARY:
                known.append(BINARY[name](a, b))
            elif name == "matmul":
                known.append(a @ b.to(a.dtype))
            elif name == "rsqrt":
                known.append(torch.rsqrt(a.float().square() + 0.5).to(a.dtype))
            else:
                known.append(a.float() if name == "float" else a.to(self.dtype))
        return known

    def reference(self, *inputs):
        return self._all(*inputs)[-1].to(self.dtype)

    def kernel(self):
        rng = self.rng
        dtypes = [x.dtype for x in self._all(*self.inputs)]
        known, rounded = [x.float() for x in self.inputs], [False] * len(self.inputs)
        chance = rng.choice([0, 1, 0.5])

        def use(i, may_round=False):
            takes = (rounded[i] or may_round) and rng.random() < chance
            return known[i].to(self.dtype).float() if takes else known[i]

        for name, i, j in self.steps:
            if name in UNARY:
                known.append(UNARY[name][1](rng, use(i)))
            elif name in BINARY:
                a = use(i)
                known.append(BINARY[name](a, a if known[i] is known[j] else use(j)))
            elif name == "matmul":
                known.append(multiply(rng, use(i, may_round=True), known[j]))
            elif name == "rsqrt":
                known.append(1 / torch.sqrt(use(i) ** 2 + 0.5))
            else:
                known.append(known[i])
            rounded.append(dtypes[len(rounded)] != torch.float32 or (name == "float" and rounded[i]))
        return known[-1].to(self.dtype, copy=True)


def outcomes(seeds):
    """The seeds of each status."""
    found = collections.defaultdict(list)
    for seed in seeds:
        drawn = Drawn(seed)
        verdict = kassay.check(
            drawn.reference, drawn.inputs, drawn.kernel(), all_conventions=False, resolution=False
        )
        found[verdict.status].append(seed)
    return found


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with short_cut_checked():
        by_status = outcomes(range(first, first + count))
    print({status: len(seeds) for status, seeds in by_status.items()}, "false alarms:", by_status["fail"])
    sys.exit(bool(by_status["fail"]))
