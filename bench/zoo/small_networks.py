"""A U-Net, a YOLO-style detector and a bidirectional LSTM, written as their users write them."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


def _layer(
    before: int, after: int, size: int = 3, stride: int = 1, silu: bool = False
) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.SiLU() if silu else nn.ReLU())


def _pair(before: int, after: int) -> nn.Module:
    return nn.Sequential(_layer(before, after), _layer(after, after))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = 16, 32, 64, 128
        self.down = nn.ModuleList(itertools.starmap(_pair, itertools.pairwise((3, *widths))))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(_pair(2 * n, n) for n in widths[-2::-1])
        self.classes = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.classes(x).sigmoid()


class _Stage(nn.Module):
    """Halves the picture, and passes half of the channels through a residual block."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        half = after // 2
        self.shrink = _layer(before, after, stride=2, silu=True)
        self.block = nn.Sequential(_layer(half, half, silu=True), _layer(half, half, silu=True))
        self.merge = _layer(3 * half, after, 1, silu=True)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.shrink(x).chunk(2, 1)
        return self.merge(torch.cat([a, b, b + self.block(b)], 1))


class Detector(nn.Module):
    """For each cell of two grids, a box in pixels and 80 scores."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            _layer(3, 16, stride=2, silu=True), _Stage(16, 32), _Stage(32, 64)
        )
        self.coarse = _Stage(64, 128)
        self.neck = _layer(192, 64, silu=True)
        self.heads = nn.ModuleList(nn.Conv2d(n, 4 * 16 + 80, 1) for n in (64, 128))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        coarse = functional.max_pool2d(self.coarse(fine), 5, 1, 2)
        fine = self.neck(torch.cat([fine, functional.interpolate(coarse, scale_factor=2.0)], 1))
        levels = zip(self.heads, (fine, coarse), (8, 16), strict=True)
        return torch.cat([self._decode(head(x), stride) for head, x, stride in levels], 2)

    def _decode(self, x: Tensor, stride: int) -> Tensor:
        batch, _, height, width = x.shape
        bins, scores = x.flatten(2).split((64, 80), 1)
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = torch.stack([columns, rows]).flatten(1).float() + 0.5
        weights = bins.reshape(batch, 4, 16, -1).softmax(2)
        before, after = (weights * torch.arange(16.0)[:, None]).sum(2).chunk(2, 1)
        boxes = torch.cat([centres - before, centres + after], 1) * stride
        return torch.cat([boxes, scores.sigmoid()], 1)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(64, 256, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 17)

    def forward(self, x: Tensor) -> Tensor:
        return self.tags(self.lstm(x)[0]).log_softmax(-1)
