"""A real photograph for the vision kernels, whose time often depends on what a picture shows."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np
from PIL import Image

from bench.kernels.common import FRAME_4K, FRAME_1080P, Shape, empty
from bench.peers import Array

__all__ = ["FRAME_4K", "FRAME_1080P", "photo"]

_FILE = Path(__file__).parents[2] / "examples" / "photos" / "dandelion.jpg"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def photo(size: Shape, channels: int = 3) -> Array:
    """u8 [H, W, channels], or [H, W] in gray: a new array, aligned to a cache line."""
    pixels = np.asarray(_scaled(*size).convert(_MODES[channels]))
    array = empty(pixels.shape, np.uint8)
    array[...] = pixels
    return array


@functools.cache
def _scaled(height: int, width: int) -> Image.Image:
    with Image.open(_FILE) as picture:
        return picture.resize((width, height), Image.Resampling.LANCZOS)
