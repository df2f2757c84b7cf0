"""A detector, spelled as ultralytics spells it."""

# mypy: disable-error-code="import-not-found, misc"

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.workers.cases import Feeds
from benchmarks.workers.zoo.tracing import IMAGE, export, images, plain


class ConvUnit(nn.Sequential):
    def __init__(self, c1: int, c2: int, k: int = 1, s: int = 1, groups: int = 1, *, act: bool = True) -> None:
        conv = nn.Conv2d(c1, c2, k, s, k // 2, groups=groups, bias=False)
        super().__init__(conv, nn.BatchNorm2d(c2), nn.SiLU() if act else nn.Identity())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class C2f(nn.Module):
    def __init__(self, c1: int, c2: int, shortcut: bool = True) -> None:
        super().__init__()
        c = c2 // 2
        self.cv1, self.cv2 = ConvUnit(c1, 2 * c), ConvUnit(3 * c, c2)
        self.m: nn.Module = (Residual if shortcut else nn.Sequential)(ConvUnit(c, c, 3), ConvUnit(c, c, 3))

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.cv1(x).chunk(2, 1)
        return self.cv2(torch.cat([a, b, self.m(b)], 1))


class SPPF(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = ConvUnit(c, c // 2), ConvUnit(2 * c, c)

    def forward(self, x: Tensor) -> Tensor:
        y = [self.cv1(x)]
        for _ in range(3):
            y.append(F.max_pool2d(y[-1], 5, 1, 2))
        return self.cv2(torch.cat(y, 1))


def head_branch(c: int, out: int) -> nn.Module:
    return nn.Sequential(ConvUnit(c, 32, 3), ConvUnit(32, 32, 3), nn.Conv2d(32, out, 1))


class Detect(nn.Module):
    BINS, CLASSES, STRIDES = 16, 10, (8.0, 16.0, 32.0)

    def __init__(self, widths: Sequence[int], classifier: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.box = nn.ModuleList(head_branch(c, 4 * self.BINS) for c in widths)
        self.cls = nn.ModuleList(classifier(c, self.CLASSES) for c in widths)
        self.dfl = nn.Conv2d(self.BINS, 1, 1, bias=False)
        self.dfl.weight.data[:] = torch.arange(self.BINS).view(1, -1, 1, 1)

    def anchors(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        points, strides = [], []
        for level, stride in zip(maps, self.STRIDES, strict=True):
            h, w = level.shape[2:]
            ys, xs = (torch.arange(end=n, dtype=level.dtype) + 0.5 for n in (h, w))
            ys, xs = torch.meshgrid(ys, xs, indexing="ij")
            points.append(torch.stack((xs, ys), -1).view(-1, 2))
            strides.append(torch.full((h * w, 1), stride, dtype=level.dtype))
        return torch.cat(points).transpose(0, 1), torch.cat(strides).transpose(0, 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        maps = [torch.cat((box(x), cls(x)), 1) for x, box, cls in zip(levels, self.box, self.cls, strict=True)]
        flat = torch.cat([m.view(maps[0].shape[0], 4 * self.BINS + self.CLASSES, -1) for m in maps], 2)
        points, strides = self.anchors(maps)
        box, cls = flat.split((4 * self.BINS, self.CLASSES), 1)
        b, _, a = box.shape
        near, far = self.dfl(box.view(b, 4, self.BINS, a).transpose(2, 1).softmax(1)).view(b, 4, a).chunk(2, 1)
        low, high = points.unsqueeze(0) - near, points.unsqueeze(0) + far
        return torch.cat((torch.cat(((low + high) / 2, high - low), 1) * strides, cls.sigmoid()), 1)


class Yolo(nn.Module):
    def __init__(
        self, block: Callable[..., nn.Module], top: nn.Module, classifier: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__()
        stem = [ConvUnit(3, 8, 3, 2), ConvUnit(8, 16, 3, 2), block(16, 16)]
        self.p3 = nn.Sequential(*stem, ConvUnit(16, 32, 3, 2), block(32, 32))
        self.p4 = nn.Sequential(ConvUnit(32, 48, 3, 2), block(48, 48))
        self.p5 = nn.Sequential(ConvUnit(48, 64, 3, 2), block(64, 64), top)
        self.up4, self.up3 = block(112, 48, False), block(80, 32, False)
        self.down3, self.out4 = ConvUnit(32, 32, 3, 2), block(80, 48, False)
        self.down4, self.out5 = ConvUnit(48, 48, 3, 2), block(112, 64, False)
        self.detect = Detect((32, 48, 64), classifier)

    def forward(self, x: Tensor) -> Tensor:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        p5 = self.p5(p4)
        n4 = self.up4(torch.cat([F.interpolate(p5, scale_factor=2.0), p4], 1))
        o3 = self.up3(torch.cat([F.interpolate(n4, scale_factor=2.0), p3], 1))
        o4 = self.out4(torch.cat([self.down3(o3), n4], 1))
        return self.detect([o3, o4, self.out5(torch.cat([self.down4(o4), p5], 1))])


def detector(path: Path, model: nn.Module) -> list[Feeds]:
    return export(path, model, images("images", (1, 3, 64, 96), (2, 3, 160, 128)), {"images": IMAGE}, plain)


def yolov8(path: Path) -> list[Feeds]:
    return detector(path, Yolo(C2f, SPPF(64), head_branch))
