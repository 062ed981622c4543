"""Any picture file as 8-bit RGB, for the examples whose graphs take nothing else."""

from pathlib import Path

import numpy as np
from PIL import Image

import transom


def read_rgb(path: str | Path) -> Image.Image:
    """Upright and on white. Pillow's `convert` would clip 16 bits, and show what alpha hides."""
    try:
        with Image.open(path) as file:
            pixels = transom.Tensor(file).numpy()
    except (OSError, transom.Error) as error:
        raise SystemExit(f"{path}: {error}") from None
    if pixels.dtype.kind != "u":
        raise SystemExit(f"{path} holds {pixels.dtype}: save it with 8 or 16 bits a sample")
    spare_bits = max(int(pixels.max()).bit_length() - 8, 0)  # a scanner may use only 12 of 16
    picture = Image.fromarray((pixels >> spare_bits).astype(np.uint8)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
