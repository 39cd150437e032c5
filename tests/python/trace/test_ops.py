"""Each op both ways: PyTorch's own result and a more accurate one pass, and a slightly wrong one does not."""

import math

import kassay
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def written_through_views(x, y):
    out = torch.empty_like(x)
    out[:, ::2] = x[:, ::2] * y[:, 1::2]
    out.T[1::2] = (x + y).T[1::2]
    out[3].mul_(3).add_(out[4])
    out[5:7].fill_(0.3)
    return out


def rope(x, _):
    angles = torch.arange(len(x), device=x.device)[:, None] / 100 ** (
        torch.arange(0, 64, 2, device=x.device) / 64
    )
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([x[:, :32] * cos - x[:, 32:] * sin, x[:, 32:] * cos + x[:, :32] * sin], -1)


def solved(x, y):
    wide = torch.promote_types(x.dtype, torch.float32)
    a, b = x[:, :32].to(wide) / 8 + 2 * torch.eye(32, device=x.device), y.to(wide).view(2, 32, 32)
    lower = torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True)
    return torch.cat([lower, torch.linalg.solve_triangular(a, b, upper=True, left=False)]).to(x.dtype)


def images(x):
    return x.view(2, 4, 16, 16)


def heads(x):
    return x.view(2, 2, 16, 32)


def positions(x, count, high):
    return torch.arange(count, device=x.device) * 7 % high


def attention(backend, **options):
    def run(x, y):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(heads(x), heads(y), heads(y.flip(0)), **options)

    return run


FORWARD = {
    "add": lambda x, y: torch.add(x, y, alpha=3) + 0.1,
    "rsub": lambda x, y: 1.3 - x * y,
    "div": lambda x, y: x / (y.abs() + 1),
    "pow": lambda x, y: x**3 + (y.abs() + 1) ** 1.7,
    "pow_of_scalar": lambda x, y: 2**x,
    "exp_log": lambda x, y: x.exp() * y.abs().log1p(),
    "expm1": lambda x, y: x.expm1(),
    "log2": lambda x, y: (x.abs() + 2).log2(),
    "roots": lambda x, y: x.abs().sqrt() * (y * y + 1).rsqrt(),
    "erf": lambda x, y: x.erf(),
    "rope": rope,
    "lerp": lambda x, y: torch.lerp(x, y, 0.25),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=0.5),
    "where": lambda x, y: torch.where(x * y > 0.1, x * 3, y.exp()),
    "masked_fill": lambda x, y: (x * y).masked_fill(y < 0, -math.inf).softmax(-1),
    "sign": lambda x, y: (x * y).sign() * y,
    "copysign": lambda x, y: torch.copysign(x.exp(), x * y) * y.copysign(x) * y.copysign(-1),
    "frexp": lambda x, y: (x.float() * y).frexp().mantissa.to(x.dtype),
    "searchsorted": lambda x, y: x.gather(
        1, torch.searchsorted((y * y).float().cumsum(1), x[:, :8].float() + 8)
    ),
    "solve_triangular": solved,
    "gelu_tanh": lambda x, y: F.gelu(x, approximate="tanh") * y,
    "glu": lambda x, y: F.glu(x),
    "prelu": lambda x, y: F.prelu(x, y[0]),
    **{
        name: lambda x, y, name=name: getattr(F, name)(x * y)
        for name in "relu relu6 gelu silu mish elu selu celu softplus hardswish hardsigmoid hardtanh leaky_relu "
        "logsigmoid softsign tanh sigmoid tanhshrink softshrink".split()
    },
    "sum": lambda x, y: (x * y).sum(0),
    "mean": lambda x, y: images(x * x).mean((1, 3)),
    "var": lambda x, y: x.var(1) + y.std(1, correction=0),
    "norm": lambda x, y: x / x.norm(dim=1, keepdim=True),
    "prod": lambda x, y: (1 + x / 8).view(8, 256).prod(0),
    "cumprod": lambda x, y: (1 + x / 8).cumprod(1),
    "cumsum": lambda x, y: (x * y).cumsum(0),
    "max": lambda x, y: (x * y).max(1).values - (x + y).amin(1),
    "softmax": lambda x, y: (x * y).softmax(0),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "logsumexp": lambda x, y: x.logsumexp(1),
    "cross_entropy": lambda x, y: F.cross_entropy(x, positions(x, 32, 64), reduction="none"),
    "mse": lambda x, y: F.mse_loss(x, y, reduction="none"),
    "layer_norm": lambda x, y: F.layer_norm(x, [64], y[0], y[1]),
    "rms_norm": lambda x, y: F.rms_norm(x, [64], y[0], 1e-6),
    "group_norm": lambda x, y: F.group_norm(images(x), 2, y[0, :4], y[1, :4]),
    "instance_norm": lambda x, y: F.instance_norm(images(x)),
    "batch_norm": lambda x, y: F.batch_norm(
        images(x), y[0, :4].detach(), y[1, :4].detach().abs(), y[2, :4], y[3, :4]
    ),
    "batch_norm_training": lambda x, y: F.batch_norm(
        images(x), None, None, y[2, :4], y[3, :4], training=True
    ),
    "remainder": lambda x, y: x % 0.75 + y.fmod(0.5),
    "hypot": lambda x, y: torch.hypot(x, y).asinh() + (y / 8).atanh(),
    "logcumsumexp": lambda x, y: x.logcumsumexp(1),
    "cummax": lambda x, y: (x * y).cummax(1).values,
    "kthvalue": lambda x, y: (x * y).kthvalue(3, 0).values + (x * y).median(0).values,
    "adaptive_max_pool": lambda x, y: F.adaptive_max_pool2d((x * y)[None], (11, 13)),
    "interpolate": lambda x, y: F.interpolate((x * y)[None, None], scale_factor=2, mode="bilinear"),
    "scatter_amax": lambda x, y: y.scatter_reduce(0, x.argsort(dim=0, stable=True) // 3, x * y, "amax"),
    "scatter_mean": lambda x, y: y.scatter_reduce(
        0, x.argsort(dim=0, stable=True) // 3, x, "mean", include_self=False
    ),
    "complex": lambda x, y: torch.view_as_real(
        torch.view_as_complex(x.float().view(32, 32, 2)) * torch.polar(*y.detach().float().chunk(2, 1))
    ).to(x.dtype),
    "addbmm": lambda x, y: torch.addbmm(x[0, :16], x.view(4, 16, 32), y.view(4, 32, 16), alpha=0.5),
    "mm": lambda x, y: x @ y.T,
    "linear": lambda x, y: F.linear(F.silu(x), y, y[0, :32]),
    "bmm": lambda x, y: heads(x) @ heads(y).mT,
    "einsum": lambda x, y: torch.einsum("ik,jk,j->ij", x, y, y[:, 0]),
    "conv1d": lambda x, y: F.conv1d(x[None], y[:, None, :4], padding=3, groups=32),
    "conv2d": lambda x, y: F.conv2d(images(x), y[:8, :36].reshape(8, 4, 3, 3), y[9, :8], 2, 1),
    "conv_transpose": lambda x, y: F.conv_transpose2d(images(x), y[:4, :18].reshape(4, 2, 3, 3), stride=2),
    "max_pool": lambda x, y: F.max_pool2d(images(x * y), 3, 2, 1, ceil_mode=True),
    "max_pool1d": lambda x, y: F.max_pool1d(x * y, 3, 2, dilation=2),
    "avg_pool": lambda x, y: F.avg_pool2d(images(x), 3, 2, 1, count_include_pad=False),
    "adaptive_pool": lambda x, y: F.adaptive_avg_pool2d(images(x), (5, 3)),
    "upsample": lambda x, y: F.interpolate(images(x * y), scale_factor=2),
    "pad": lambda x, y: F.pad(x * y, [1, 2], value=0.3) + F.pad((x + y)[None], [2, 1], mode="reflect")[0],
    "moves": lambda x, y: torch.stack([(x * y).roll(3, 1).tril(), y.flip(0)]).repeat(1, 2, 1),
    "index": lambda x, y: (x * y)[positions(x, 40, 32)][:, positions(x, 9, 64)],
    "embedding": lambda x, y: F.embedding(positions(x, 40, 32), x) * y[0],
    "gather": lambda x, y: (x * y).gather(1, positions(x, 64, 64).view(32, 2)),
    "index_add": lambda x, y: x.index_add(0, positions(x, 32, 8), y),
    "scatter": lambda x, y: (x * 3).scatter(1, positions(x, 64, 64).view(32, 2), y),
    "scatter_add": lambda x, y: x.scatter_add(1, positions(x, 128, 2).view(32, 4), y),
    "sort": lambda x, y: (x * y).sort(1).values,
    "topk": lambda x, y: (x * y).topk(4, 0, largest=False).values,
    "views": written_through_views,
    "flash_attention": attention(SDPBackend.FLASH_ATTENTION, is_causal=True),
    "math_attention": attention(SDPBackend.MATH, scale=0.1),
    "grouped_attention": lambda x, y: F.scaled_dot_product_attention(
        heads(x), heads(y)[:, :1], heads(y)[:, 1:], enable_gqa=True
    ),
    "masked_attention": lambda x, y: F.scaled_dot_product_attention(
        heads(x), heads(y), heads(x.flip(0)), x[:16, :16] > -1
    ),
    "efficient_attention": attention(SDPBackend.EFFICIENT_ATTENTION, is_causal=True),
    "cudnn_attention": attention(SDPBackend.CUDNN_ATTENTION),
}
BACKWARD = (
    "div pow gelu_tanh silu mish elu softplus hardswish sigmoid tanh relu mean var norm cumsum softmax log_softmax "
    "cross_entropy mse layer_norm rms_norm group_norm batch_norm_training linear conv2d conv_transpose avg_pool "
    "complex embedding index gather rope flash_attention math_attention grouped_attention efficient_attention cudnn_attention"
).split()


def gradient_of(function):
    def gradients(x, y):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        out = function(x, y)
        upstream = (torch.arange(out.numel(), device=x.device) * 37 % 17 - 5).to(out.dtype).view(
            out.shape
        ) / 8
        return [
            each for each in torch.autograd.grad(out, (x, y), upstream, allow_unused=True) if each is not None
        ]

    return gradients


def check_both_ways(name, function, dtype, device):
    if name in ("efficient_attention", "cudnn_attention") and device == "cpu":
        pytest.skip("only a GPU has this back end")
    if device == "cuda" and dtype == torch.float32 and name in ("flash_attention", "cudnn_attention"):
        pytest.skip("this back end has no fp32")
    torch.manual_seed(1)
    inputs = [torch.randn(32, 64).to(device, dtype) for _ in range(2)]
    own = function(*inputs)
    verdict = kassay.check(function, inputs, own, all_conventions=False, resolution=False)
    assert verdict.ok and verdict.convention != "same-bits", str(verdict)
    if "efficient" not in name and "cudnn" not in name:
        accurate = function(*(x.cpu().double() for x in inputs))
        kassay.assert_correct(function, inputs, tree_map(lambda x: x.to(dtype), accurate))
    error = {torch.bfloat16: 0.04, torch.float16: 0.005, torch.float32: 0.003}[dtype]
    assert kassay.check(function, inputs, tree_map(lambda x: x * (1 + error), own)).status == "fail"


@pytest.fixture(autouse=True)
def without_causes(monkeypatch):
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", FORWARD)
def test_forward(name, dtype, device):
    check_both_ways(name, FORWARD[name], dtype, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", BACKWARD)
def test_backward(name, dtype, device):
    check_both_ways(name, gradient_of(FORWARD[name]), dtype, device)
