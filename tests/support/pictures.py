"""Picture files as people's programs save them, each with the array that it shows."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

RGBA = np.random.default_rng(0).integers(0, 256, (6, 10, 4), np.uint8)
RGB, GRAY = RGBA[..., :3], RGBA[..., 0]
DEEP = GRAY * np.uint16(251)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, kind, **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def png(width, height, bits, colour_type, rows):
    """For what Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


def tiff(array, more=None, following=0, start=0):
    """An uncompressed page. It lies at `start` in its file, and the next one at `following`."""
    height, width, channels = np.atleast_3d(array).shape
    tags = {256: width, 257: height, 258: 8 * array.itemsize, 262: 1 + (channels > 2)}
    tags |= {277: channels, 279: array.nbytes, 339: " uif".index(array.dtype.kind), **(more or {})}
    tags[273] = start + 14 + 12 * (len(tags) + 1)
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    directory = struct.pack("<H", len(tags)) + entries + struct.pack("<I", following)
    return b"II*\0\x08\0\0\0" + directory + array.tobytes()


def two_pages(first, second):
    return tiff(GRAY, first, following=1008).ljust(1000) + tiff(GRAY[::2], second, start=1000)


def frames(kind):
    return saved(RGB, kind, save_all=True, append_images=[Image.fromarray(~RGB)])


def turned(array, orientation, kind="PNG", **options):
    exif = Image.Exif()
    exif[274] = orientation
    return saved(array, kind, exif=exif.tobytes(), **options)


def _palette():
    image = Image.fromarray(GRAY % 10)
    image.putpalette(RGB[0].tobytes())
    return image


def _with_key(colours, is_clear):
    return np.dstack([colours, np.where(is_clear, 0, 255).astype(np.uint8)])


_JPEG = np.asarray(opened(saved(RGB, "JPEG")))
_INKS = Image.frombytes("CMYK", (10, 6), np.dstack([~RGB, 0 * GRAY]).tobytes())
_LUMA_AND_CHROMA = Image.fromarray(RGB).convert("YCbCr")
_RED = np.full((8, 8, 3), (255, 0, 0), np.uint8)
_UPRIGHT = [RGB, RGB[:, ::-1], RGB[::-1, ::-1], RGB[::-1]]
_UPRIGHT += [RGB.swapaxes(0, 1), np.rot90(RGB, -1), RGB[::-1, ::-1].swapaxes(0, 1), np.rot90(RGB)]

SHOWN = {
    **{kind: (saved(RGB, kind, lossless=True), RGB) for kind in ("PNG", "WEBP", "TIFF", "BMP")},
    "JPEG": (saved(RGB, "JPEG"), _JPEG),
    "progressive JPEG": (saved(RGB, "JPEG", progressive=True), _JPEG),
    "a phone's MPO": (frames("MPO"), _JPEG),
    "a phone held upright": (turned(RGB, 6, "JPEG"), np.rot90(_JPEG, -1)),
    "broken EXIF": (saved(RGB, exif=b"Exif\0\0nonsense"), RGB),
    **{f"orientation {n}": (turned(RGB, n), want) for n, want in enumerate(_UPRIGHT, 1)},
    "turned WebP": (turned(RGB, 8, "WEBP", lossless=True), np.rot90(RGB)),
    "turned TIFF": (tiff(RGB, {274: 6}), np.rot90(RGB, -1)),
    "turned LZW TIFF": (turned(RGB, 6, "TIFF", compression="tiff_lzw"), np.rot90(RGB, -1)),
    "alpha": (saved(RGBA), RGBA),
    "WebP with alpha": (saved(RGBA, "WEBP", lossless=True, exact=True), RGBA),
    "gray": (saved(GRAY), GRAY),
    "gray BMP": (saved(GRAY, "BMP"), GRAY),
    "gray with alpha": (saved(RGBA[..., :2]), RGBA[..., :2]),
    "a clear gray": (saved(GRAY % 2, transparency=1), _with_key(GRAY % 2, GRAY % 2)),
    "a clear colour": (saved(_RED, transparency=(255, 0, 0)), _with_key(_RED, _RED[..., 0])),
    "palette": (saved(_palette()), RGB[0][GRAY % 10]),
    "clear palette": (
        saved(_palette(), transparency=3),
        _with_key(RGB[0][GRAY % 10], GRAY % 10 == 3),
    ),
    "1-bit": (saved(GRAY > 99), (GRAY > 99) * np.uint8(255)),
    "a fax": (saved(GRAY > 99, "TIFF", compression="group4"), (GRAY > 99) * np.uint8(255)),
    "CMYK TIFF": (saved(_INKS, "TIFF"), RGB),
    "CMYK JPEG": (saved(Image.fromarray(_RED).convert("CMYK"), "JPEG", quality=100), _RED),
    "YCbCr TIFF": (saved(_LUMA_AND_CHROMA, "TIFF"), np.asarray(_LUMA_AND_CHROMA.convert("RGB"))),
    "16-bit PNG": (saved(DEEP), DEEP),
    "big-endian TIFF": (saved(DEEP.astype(">u2"), "TIFF"), DEEP),
    "zero is white": (tiff(DEEP, {262: 0}), ~DEEP),
    "float TIFF": (tiff(np.float32(GRAY / 7)), np.float32(GRAY / 7)),
    "s8 TIFF": (tiff(GRAY.view(np.int8)), GRAY.view(np.int8)),
    "u32 TIFF": (tiff(np.uint32(GRAY) << 24), np.uint32(GRAY) << 24),
    "TIFF with a preview": (two_pages({}, {254: 1}), GRAY),
}
TOO_DEEP = {
    "16-bit RGB PNG": (png(1, 1, 16, 2, bytes(7)), "16 bits"),
    "16-bit gray PNG with alpha": (png(1, 1, 16, 4, bytes(5)), "16 bits"),
    "16-bit RGB TIFF": (tiff(np.uint16(RGB)), "16 bits"),
    "TIFF with an infrared band": (tiff(RGBA, {338: 0}), "4 channels"),
}
