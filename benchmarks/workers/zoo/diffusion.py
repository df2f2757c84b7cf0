"""A denoising network, spelled as diffusers spells it."""

# mypy: disable-error-code="import-not-found, misc"

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.workers.cases import Feeds
from benchmarks.workers.zoo.tracing import (
    HEADS,
    IMAGE,
    TEXT,
    export,
    floats,
    plain,
)


class ResnetBlock(nn.Module):
    def __init__(self, c1: int, c2: int, time_width: int = 0) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(8, c1), nn.SiLU(), nn.Conv2d(c1, c2, 3, padding=1))
        self.second = nn.Sequential(nn.GroupNorm(8, c2), nn.SiLU(), nn.Conv2d(c2, c2, 3, padding=1))
        self.time = nn.Linear(time_width, c2) if time_width else nn.Identity()
        self.shortcut = nn.Identity() if c1 == c2 else nn.Conv2d(c1, c2, 1)

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        h = self.first(x)
        if embedding is not None:
            h = h + self.time(F.silu(embedding))[:, :, None, None]
        return (self.shortcut(x) + self.second(h)) / 1.0


class Attention(nn.Module):
    def __init__(self, c: int, context: int, heads: int, *, bias: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v = (nn.Linear(n, c, bias=bias) for n in (c, context, context))
        self.out = nn.Linear(c, c)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        batch = context.shape[0]
        parts = self.q(x), self.k(context), self.v(context)
        size = parts[1].shape[-1] // self.heads
        q, k, v = (part.view(batch, -1, self.heads, size).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, -1, self.heads * size)
        return self.out(mixed.to(q.dtype)) / 1.0


class SpatialTransformer(nn.Module):
    def __init__(self, c: int, context: int) -> None:
        super().__init__()
        self.enter, self.leave = nn.Sequential(nn.GroupNorm(8, c, 1e-6), nn.Conv2d(c, c, 1)), nn.Conv2d(c, c, 1)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(c) for _ in range(3))
        self.own, self.cross = Attention(c, c, HEADS), Attention(c, context, HEADS)
        self.up, self.down = nn.Linear(c, 4 * c), nn.Linear(2 * c, c)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        b, c, height, width = x.shape
        h = self.enter(x).permute(0, 2, 3, 1).reshape(b, height * width, c)
        normed = self.norm1(h)
        h = self.own(normed, normed) + h
        h = self.cross(self.norm2(h), context) + h
        value, gate = self.up(self.norm3(h)).chunk(2, dim=-1)
        h = self.down(value * F.gelu(gate)) + h
        return self.leave(h.reshape(b, height, width, c).permute(0, 3, 1, 2).contiguous()) + x


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 64))
        self.enter, self.down = nn.Conv2d(4, 32, 3, padding=1), nn.Conv2d(32, 32, 3, 2, 1)
        self.res1, self.res2, self.res3 = ResnetBlock(32, 32, 64), ResnetBlock(32, 64, 64), ResnetBlock(96, 32, 64)
        self.mix1, self.mix2 = SpatialTransformer(32, 48), SpatialTransformer(64, 48)
        self.up = nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(64, 64, 3, padding=1))
        self.leave = nn.Sequential(nn.GroupNorm(8, 32), nn.SiLU(), nn.Conv2d(32, 4, 3, padding=1))

    def forward(self, sample: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        rates = torch.exp(-math.log(10000) * torch.arange(16, dtype=torch.float32) / 16)
        angles = 1 * (timestep.expand(sample.shape[0])[:, None].float() * rates[None, :])
        waves = torch.cat([angles.sin(), angles.cos()], -1)
        embedding = self.time(torch.cat([waves[:, 16:], waves[:, :16]], -1))
        skip = self.mix1(self.res1(self.enter(sample), embedding), context)
        low = self.mix2(self.res2(self.down(skip), embedding), context)
        return self.leave(self.res3(torch.cat([self.up(low), skip], 1), embedding))


def unet(path: Path) -> list[Feeds]:
    feeds = [
        {"sample": floats(b, 4, h, w), "timestep": np.array([t]), "context": floats(b, n, 48)}
        for b, h, w, t, n in [(1, 8, 8, 981, 5), (2, 16, 12, 40, 9)]
    ]
    return export(path, UNet(), feeds, {"sample": IMAGE, "context": TEXT}, plain)
