"""A Pillow image as the array that people see in it, whether a caller opened it or we did."""

from __future__ import annotations

import contextlib
import struct
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.errors import InvalidTensorError

MODES = {"rgb": "RGB", "gray": "L"}
"""What a caller may ask for, with Pillow's names."""
DEEP_MODES = ("I", "F")
"""How the names begin of Pillow's modes that have one channel of more than 8 bits."""
FLAT_HINT = (
    "if these are a picture file's bytes, pass PIL.Image.open(io.BytesIO(data)); "
    "if they are a raw frame, reshape it"
)

_ORIENTATION, _BITS_PER_SAMPLE, _SAMPLES_PER_PIXEL = 274, 258, 277
_PHOTOMETRIC, _SAMPLE_FORMAT = 262, 339
_UPRIGHT = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
"""The value of Pillow's `Transpose` that undoes each EXIF orientation."""


def read_pixels(image: Any, mode: str | None = None) -> HostArray:
    """The image upright, as colours and not as indices, inks or bits. `mode` keeps the depth."""
    tags = getattr(image, "tag_v2", {})  # a TIFF's
    _refuse_loss(image, tags)
    image.load()  # which turns a TIFF upright
    turn = None
    with contextlib.suppress(SyntaxError, ValueError, struct.error):  # viewers ignore broken EXIF
        turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION))
    if (shown := _shown_mode(image)) != image.mode:
        image = image.convert(shown)
    is_signed_byte = shown == "L" and tags.get(_SAMPLE_FORMAT) == (2,)
    if mode and MODES[mode] != shown and not (shown.startswith(DEEP_MODES) or is_signed_byte):
        image = image.convert(MODES[mode])
    array = np.asarray(image if turn is None else image.transpose(turn))
    # Pillow leaves three kinds of TIFF sample as their bits.
    if is_signed_byte:
        array = array.view(np.int8)
    elif shown == "I" and tags and tags.get(_SAMPLE_FORMAT, (1,)) == (1,):
        array = array.view(np.uint32)
    elif shown.startswith("I;16") and tags.get(_PHOTOMETRIC) == 0:  # zero is white
        array = ~array
    return np.stack([array] * 3, axis=-1) if mode == "rgb" and array.ndim == 2 else array


def _shown_mode(image: Any) -> str:
    mode: str = image.mode
    # `convert("RGB")` keeps the note of a transparent colour, though its caller wants no alpha.
    has_alpha = image.has_transparency_data and (image.format or mode in ("P", "PA"))
    if mode in ("1", "L"):
        return "LA" if has_alpha else "L"
    if mode in ("P", "PA", "CMYK", "RGB") or (mode in ("LAB", "YCbCr") and image.format):
        return "RGBA" if has_alpha else "RGB"
    return mode


def _refuse_loss(image: Any, tags: Any) -> None:
    """Pillow drops the low byte of deep colours, and the channels that it has no name for."""
    bits = max(tags.get(_BITS_PER_SAMPLE, (8,)))
    if image.format == "PNG" and any(";16" in tile.args for tile in image.tile):
        bits = 16
    if bits > 8 and not image.mode.startswith(DEEP_MODES):
        raise InvalidTensorError(
            f"the {image.format} has several channels of {bits} bits, which would be cut to 8",
            "save it with 8 bits a channel or as 16-bit gray, or send its values as an npy file",
        )
    if (channels := tags.get(_SAMPLES_PER_PIXEL, 1)) > len(image.getbands()):
        raise InvalidTensorError(
            f"the TIFF has {channels} channels, of which only {image.mode} would be read",
            "save it without the others, or send its values as an npy file",
        )
