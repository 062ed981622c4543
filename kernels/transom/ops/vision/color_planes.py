"""The arithmetic of convert_color, on planes that no longer depend on how a frame is packed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Box, Shape
from transom.core.window import tile
from transom.ops.operation import Call, Operation, Window

_LEAST_ROW = 128
"""A row of fewer pixels can take as long as this many."""


class Conversion(NamedTuple):
    source_is_swapped: bool
    """Blue comes before red, V before U, or chroma before the luma that it is packed with."""
    target_is_swapped: bool
    is_acl: bool


class ConvertPlanes(Operation[Conversion]):
    """Each side is one operand [..., H, W, C] of gray, packed 4:2:2, RGB or RGBA, or else two.

    Those are luma, and chroma with two channels and all or half of the rows and columns.
    """

    name = "convert_color"

    def reference(self, call: Call[Conversion], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, pixels, shape = call.params, inputs[0], call.output.shape
        from_yuv, to_yuv = len(inputs) == 2 or pixels.shape[-1] == 2, len(call.outputs) == 2
        if from_yuv:
            chroma = _swapped(inputs[-1], params.source_is_swapped)
            if len(inputs) == 1:
                pixels, chroma = (
                    chroma[..., :1],
                    chroma[..., 1].reshape(*shape[:-2], shape[-2] // 2, 2),
                )
            for axis in (-3, -2):
                chroma = chroma.repeat(1 + (chroma.shape[axis] < shape[axis]), axis)
            colors = np.concatenate([pixels, chroma], -1)
        else:
            colors = _swapped(pixels[..., :3], params.source_is_swapped)
        if from_yuv != to_yuv:
            colors = _pixels((_decode if from_yuv else _encode)(colors, params.is_acl))

        if to_yuv:
            chroma = _swapped(colors[..., 1:], params.target_is_swapped)
            if chroma.shape != call.outputs[1].shape:
                chroma = _halve(chroma) if from_yuv or params.is_acl else chroma[..., ::2, ::2, :]
            return [colors[..., :1], chroma]
        if shape[-1] == 1:
            return [_pixels(_gray(colors, params.is_acl))]
        out = np.full(shape, 255, np.uint8)
        out[..., :3] = _swapped(colors, params.target_is_swapped)
        if pixels.shape[-1] == shape[-1] == 4:
            out[..., 3] = pixels[..., 3]
        return [out]

    def ops(self, call: Call[Conversion]) -> int:
        *rows, width, _ = call.output.shape
        return 20 * math.prod(rows) * max(width, _LEAST_ROW)

    def windows(self, call: Call[Conversion], count: int) -> list[Window]:
        grid = blocks(call)
        boxes = tile(grid, count, range(len(grid)))
        if len(boxes) == 1:
            return [call.as_window()]

        def scaled(box: Box, shape: Shape) -> Box:
            ratios = (size // cells for size, cells in zip(shape, grid, strict=False))
            spans = (range(s.start * n, s.stop * n) for s, n in zip(box, ratios, strict=True))
            return (*spans, range(shape[-1]))

        windows = []
        for box in boxes:
            first, *others = (scaled(box, spec.shape) for spec in call.outputs)
            sources = [scaled(box, spec.shape) for spec in call.inputs]
            windows.append(call.restrict(first, sources, other_outputs=others))
        return windows


def blocks(call: Call[Conversion]) -> Shape:
    """[..., rows, columns] of the smallest blocks of pixels that share no chroma."""
    *others, width, channels = call.inputs[0].shape
    pairs = (*others, width // 2 if channels == 2 else width)
    return tuple(map(min, pairs, *(spec.shape[:-1] for spec in call.operands)))


def _decode(yuv: HostArray, is_acl: bool) -> list[HostArray]:
    y, u, v = np.moveaxis(yuv, -1, 0).astype(np.float32 if is_acl else np.int32)
    u, v = u - 128, v - 128
    if is_acl:
        return [y + v * 1.5748, y - (u * 0.1873 + v * 0.4681), y + u * 1.8556]
    y = 1220542 * np.maximum(y - 16, 0)
    return [_round(y + term, 20) for term in (1673527 * v, -852492 * v - 409993 * u, 2116026 * u)]


def _encode(rgb: HostArray, is_acl: bool) -> list[HostArray]:
    r, g, b = np.moveaxis(rgb, -1, 0).astype(np.float32 if is_acl else np.int32)
    if is_acl:
        y = r * 0.2126 + g * 0.7152 + b * 0.0722
        return [y, (b - y) * 0.5389 + 128, (r - y) * 0.635 + 128]
    return [
        _round(269484 * r + 528482 * g + 102760 * b, 20) + 16,
        _round(-155188 * r - 305135 * g + 460324 * b, 20) + 128,
        _round(460324 * r - 385875 * g - 74448 * b, 20) + 128,
    ]


def _gray(rgb: HostArray, is_acl: bool) -> list[HostArray]:
    if is_acl:
        return _encode(rgb, is_acl)[:1]
    r, g, b = np.moveaxis(rgb, -1, 0).astype(np.int32)
    return [_round(9798 * r + 19235 * g + 3735 * b, 15)]


def _halve(chroma: HostArray) -> HostArray:
    across = (chroma[..., ::2, :].astype(np.uint16) + chroma[..., 1::2, :] + 1) >> 1
    return ((across[..., ::2, :, :] + across[..., 1::2, :, :]) >> 1).astype(np.uint8)


def _round(sums: HostArray, bits: int) -> HostArray:
    return np.asarray((sums + (1 << bits - 1)) >> bits)


def _pixels(channels: Sequence[HostArray]) -> HostArray:
    return np.stack([each.clip(0, 255).astype(np.uint8) for each in channels], -1)


def _swapped(channels: HostArray, is_swapped: bool) -> HostArray:
    return channels[..., ::-1] if is_swapped else channels
