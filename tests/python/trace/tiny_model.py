"""A small decoder, laid out as Hugging Face's are: keywords, a cache object, tied weights and two kinds of attention."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, VOCABULARY = 128, 4, 96


class Cache:
    def __init__(self):
        self.layers = {}

    def update(self, layer, keys, values):
        if layer in self.layers:
            keys, values = (torch.cat(pair, -2) for pair in zip(self.layers[layer], (keys, values)))
        self.layers[layer] = [keys, values]
        return keys, values

    def length(self):
        return self.layers[0][0].shape[-2] if self.layers else 0


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(1 + torch.randn(WIDTH) / 8), 1e-5

    def forward(self, x):
        h = x.float()
        return self.weight * (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + self.eps)).to(x.dtype)


def rotated(x, positions):
    half = x.shape[-1] // 2
    angles = positions[:, None] / 100 ** (torch.arange(half) / half)
    cos, sin = (torch.cat([each, each], -1).to(x.dtype) for each in (angles.cos(), angles.sin()))
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


class Attention(nn.Module):
    def __init__(self, index, fused):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.index, self.fused, self.scale, self.shift = index, fused, (WIDTH // HEADS) ** -0.5, 0

    def forward(self, x, positions, mask=None, cache=None):
        q, k, v = (each(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (self.q, self.k, self.v))
        q, k = rotated(2 * q, positions + self.shift), rotated(2 * k, positions + self.shift)
        if cache is not None:
            k, v = cache.update(self.index, k, v)
        if self.fused:
            out = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=self.scale)
            weights = None
        else:
            scores = q @ k.mT * self.scale
            weights = (scores if mask is None else scores + mask).softmax(-1, dtype=torch.float32).to(x.dtype)
            out = weights @ v
        return self.o(out.transpose(1, 2).flatten(2)), weights


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.act, self.down = nn.SiLU(inplace=True), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        gate = self.gate(x)
        self.act(gate)
        return self.down(gate * self.up(x))


class Layer(nn.Module):
    def __init__(self, index, fused):
        super().__init__()
        self.norm, self.attention, self.mlp_norm, self.mlp = Norm(), Attention(index, fused), Norm(), Mlp()

    def forward(self, x, **keywords):
        x = x + self.attention(x=self.norm(x), **keywords)[0]
        x += self.mlp(self.mlp_norm(x))
        return x


class Decoder(nn.Module):
    def __init__(self, fused=False, dtype=torch.bfloat16):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.fused = nn.Embedding(VOCABULARY, WIDTH), fused
        self.layers = nn.ModuleList(Layer(index, fused) for index in range(3))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.02)
        self.to(dtype)

    def forward(self, ids, cache=None):
        x, past = self.embed(ids), cache.length() if cache else 0
        positions = past + torch.arange(ids.shape[1])
        seen = positions[:, None] >= torch.arange(past + ids.shape[1])
        if self.fused:
            mask = seen if past else None
        else:
            mask = torch.zeros(seen.shape, dtype=x.dtype).masked_fill(~seen, torch.finfo(x.dtype).min)
        for layer in self.layers:
            x = layer(x, positions=positions, mask=mask, cache=cache)
        return {"logits": self.head(x), "cache": cache}
