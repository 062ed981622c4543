"""Picture files, through Pillow, which is imported only once there is one."""

from __future__ import annotations

import importlib
import io
from typing import Any

from transom.core.dtypes import DType, HostArray
from transom.core.pixels import DEEP_MODES, MODES, read_pixels
from transom.core.tensor import Tensor
from transom.errors import (
    BodyTooLargeError,
    Error,
    InvalidTensorError,
    MalformedBodyError,
    NotAcceptableError,
    quote,
)
from transom.formats.allowance import Allowance, Pieces
from transom.formats.media import TRUNCATION_HINT, Format
from transom.ops.hints import way_to_picture

_READERS = {
    Format.PNG: ("PngImagePlugin", "PngImageFile"),
    Format.JPEG: ("JpegImagePlugin", "jpeg_factory"),
    Format.WEBP: ("WebPImagePlugin", "WebPImageFile"),
    Format.TIFF: ("TiffImagePlugin", "TiffImageFile"),
    Format.BMP: ("BmpImagePlugin", "BmpImageFile"),
}
"""Called directly, since `Image.open` has a size limit of its own that is set for the process."""
_SAVE_OPTIONS: dict[Format, dict[str, Any]] = {
    Format.PNG: {"compress_level": 3},
    Format.JPEG: {"quality": 90},
    Format.WEBP: {"lossless": True, "exact": True, "quality": 25, "method": 1},  # both are effort
}
_LONGEST_SIDE = {Format.PNG: 2**31 - 1, Format.JPEG: 65_500, Format.WEBP: 16_383}
_COPIES = {Format.WEBP: 7}
_USUAL_COPIES = 5
"""How many copies of the pixels a codec, Pillow's conversions and the array hold at most."""
_SUBFILE_TYPE, _TILE_WIDTH, _TILE_LENGTH, _MP_ENTRIES = 254, 322, 323, 0xB002
_MOST_PREVIEWS = 32


def decode(file: memoryview, kind: Format, mode: object, allowance: Allowance) -> HostArray:
    """The pixels of a file that starts as `kind` does, once its header's size has been admitted."""
    from PIL.Image import DecompressionBombError

    mode = None if mode is None else str(mode).lower()
    if mode is not None and mode not in MODES:
        raise InvalidTensorError(f"mode {quote(mode)} is unknown", "use rgb or gray")
    allowance.expect_slow_work()
    allowance.reserve(2 * len(file))
    module, name = _READERS[kind]
    reader = getattr(importlib.import_module(f"PIL.{module}"), name)
    try:
        with reader(io.BytesIO(file)) as image:
            _admit(image, kind, mode, allowance)
            if _has_more_frames(image):
                raise InvalidTensorError(
                    f"the {kind.name} has several frames, and all but one would be lost",
                    "send each frame as a file of its own, or all of them as one npy array",
                )
            return read_pixels(image, mode)
    except (Error, MemoryError):
        raise
    except DecompressionBombError as error:
        raise BodyTooLargeError(
            f"the {kind.name} is too large: {error}", "send it in smaller pieces"
        ) from None
    except Exception as error:  # bad bytes raise anything from SyntaxError to KeyError
        raise MalformedBodyError(
            f"the {kind.name} is truncated, damaged or of a rare kind: {quote(str(error))}",
            TRUNCATION_HINT,
        ) from None


def _admit(image: Any, kind: Format, mode: str | None, allowance: Allowance) -> None:
    width, height = image.size
    depth = 2 if image.mode.startswith("I;16") else 4 if image.mode in DEEP_MODES else 1
    is_gray = image.mode in ("1", "L") or depth > 1
    channels = (1 if is_gray and mode != "rgb" else 3) + image.has_transparency_data
    what = f"a picture of {width:,} x {height:,} pixels"
    allowance.check_size(width * height * channels * depth, what)
    tags = getattr(image, "tag_v2", {})
    tile = int(tags.get(_TILE_WIDTH, 0)) * int(tags.get(_TILE_LENGTH, 0))  # may pass the picture
    allowance.check_size(tile * channels * depth, f"a tile of {what}")
    pixel_bytes = depth * (1 if channels == 1 else 4)  # Pillow pads colours
    allowance.reserve(_working_bytes(kind, height, width * pixel_bytes) + 4 * max(tile, 0))


def _working_bytes(kind: Format, height: int, row_bytes: int) -> int:
    return height * (row_bytes + 8) * _COPIES.get(kind, _USUAL_COPIES)  # each row has a pointer


def _has_more_frames(image: Any) -> bool:
    """Previews do not count, nor do the depth and gain maps that phones add to a JPEG."""
    if image.format == "MPO":
        kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[_MP_ENTRIES]]
        return any(kind.startswith("Multi-Frame") for kind in kinds[1:])
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1) > 1
    for page in range(_MOST_PREVIEWS):
        try:
            image.seek(page)
        except EOFError:
            image.seek(0)
            return False
        is_preview = bool(image.tag_v2.get(_SUBFILE_TYPE, 0) & 1)
        if is_preview != (page > 0):  # a camera's raw file starts with its preview
            break
    return True


def refusal(tensor: Tensor, kind: Format) -> NotAcceptableError | None:
    """Why the tensor cannot be written as a picture of this kind, if it cannot."""
    shape, dtype = tensor.shape, tensor.spec.dtype
    channels = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or channels > 4 or 0 in shape:
        way = "make it [H, W] or [H, W, 1 to 4] with reshape, transpose or slice"
    elif dtype is DType.U16 and channels == 1 and kind is not Format.PNG:
        way = "only PNG holds 16-bit gray: ask for that"
    elif dtype is not DType.U8 and not (dtype is DType.U16 and channels == 1):
        way = way_to_picture(dtype)
    elif kind is Format.JPEG and channels % 2 == 0:
        way = (
            "JPEG has no alpha: ask for PNG or WebP. NAME.mode=rgb drops an input's alpha, "
            "which shows the colour under clear pixels, often black"
        )
    elif max(shape[:2]) > _LONGEST_SIDE[kind]:
        way = f"{kind.name} has at most {_LONGEST_SIDE[kind]:,} pixels a side: ask for PNG"
    else:
        return None
    return NotAcceptableError(
        f"{dtype} {list(shape)} cannot be written as a {kind.name} picture",
        f"{way}; npy ({Format.NPY}) holds any tensor",
    )


def encode(tensor: Tensor, kind: Format, allowance: Allowance) -> Pieces:
    """A PNG or WebP file that holds the values exactly, or a JPEG."""
    from PIL import Image

    if error := refusal(tensor, kind):
        raise error
    allowance.expect_slow_work()
    allowance.reserve(_working_bytes(kind, tensor.shape[0], 4 * tensor.shape[1]))
    array, file = tensor.numpy(), io.BytesIO()
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    image.save(file, kind.name, **_SAVE_OPTIONS[kind])
    return [file.getvalue()]
