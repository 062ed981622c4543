"""Which format a body is in, and which one its reply should be in."""

from __future__ import annotations

import functools
import re
from enum import StrEnum

from transom.errors import MalformedBodyError, NotAcceptableError, UnsupportedEncodingError, quote


class Format(StrEnum):
    """A wire format, by its media type."""

    MSGPACK = "application/msgpack"
    JSON = "application/json"
    NPY = "application/x-npy"
    NPZ = "application/x-npz"
    MULTIPART = "multipart/form-data"
    PNG = "image/png"
    JPEG = "image/jpeg"
    WEBP = "image/webp"
    TIFF = "image/tiff"
    BMP = "image/bmp"
    RAW = "application/octet-stream"


REPLY_FORMATS = (Format.MSGPACK, Format.JSON, Format.NPY, Format.NPZ)
PICTURE_REPLIES = (Format.PNG, Format.JPEG, Format.WEBP)
PICTURES = (*PICTURE_REPLIES, Format.TIFF, Format.BMP)
PICTURE_HINT = "save the picture as JPEG, PNG, WebP, TIFF or BMP"
RAW_HINT = "raw bytes need NAME.dtype and NAME.shape"
TRUNCATION_HINT = "send all of it; with curl, use --data-binary @FILE, since -d drops bytes"
FORM_HINT = "let the HTTP library write the form and its Content-Type: curl -F NAME=@FILE"

_BY_MEDIA_TYPE = {
    **{member.value: member for member in Format if member is not Format.RAW},
    "application/x-msgpack": Format.MSGPACK,
    "application/vnd.msgpack": Format.MSGPACK,
    "text/json": Format.JSON,
    "application/npy": Format.NPY,
    "application/npz": Format.NPZ,
    "application/zip": Format.NPZ,
    "image/jpg": Format.JPEG,
    "image/x-ms-bmp": Format.BMP,
}
_GENERIC_TYPES = {
    "",
    "*/*",
    "application/octet-stream",
    "application/x-www-form-urlencoded",
    "binary/octet-stream",
    "text/plain",
}
_SIGNATURES: tuple[tuple[re.Pattern[bytes], Format | str], ...] = (
    (re.compile(rb"\x93NUMPY"), Format.NPY),
    (re.compile(rb"PK(\x03\x04|\x05\x06)"), Format.NPZ),
    (re.compile(rb"\x89PNG"), Format.PNG),
    (re.compile(rb"\xff\xd8\xff"), Format.JPEG),
    (re.compile(rb"(?s)RIFF.{4}WEBP"), Format.WEBP),
    (re.compile(rb"II[*+]\0|MM\0[*+]"), Format.TIFF),
    (re.compile(rb"(?s)BM.{13}\0\0\0"), Format.BMP),
    (re.compile(rb"(?s)GIF8|.{4}ftyp(avif|hei|mif1)|\0\0\0\x0c(jP|JXL)|8BPS"), PICTURE_HINT),
    (re.compile(rb"\x1f\x8b"), "it is gzip, so add the header Content-Encoding: gzip"),
    (re.compile(rb"(\r\n)?--"), f"a form needs its boundary in Content-Type; {FORM_HINT}"),
    (re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*([{\[]|$)"), Format.JSON),
    (re.compile(rb"[\x80-\x9f\xd4\xd5\xdc-\xdf]"), Format.MSGPACK),
)
"""How bodies begin: each with its format, or with a hint if it is none of ours."""
_DOCUMENT = re.compile(
    rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?(\[+-?\d[-+\d\[\],.eE]*$|(\{"|[\x81-\x8f\xde\xdf].{1,3})'
    rb"((?i:inputs|params|outputs|options|dtype|shape|data|scale|zero_point|axis|strides)|\x02nd))",
    re.DOTALL,
)
"""How a request or a tensor begins, less spaces and zeros. Pixels may begin with any one byte."""


def declared_format(content_type: str) -> Format | None:
    """The format that a Content-Type names, or None if it says nothing."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in _BY_MEDIA_TYPE:
        return _BY_MEDIA_TYPE[media_type]
    if media_type in _GENERIC_TYPES:
        return None
    raise UnsupportedEncodingError(
        f"Content-Type {quote(media_type)} is not supported",
        PICTURE_HINT if media_type.startswith("image/") else "use one of " + ", ".join(Format),
    )


def shown_format(file: memoryview) -> Format | str | None:
    """The format that a file's first bytes show, or a hint if it is a known one and not ours."""
    head = bytes(file[:256])
    return next((meaning for start, meaning in _SIGNATURES if start.match(head)), None)


def recognise(body: memoryview) -> Format:
    """The format that a body's first bytes show."""
    found = shown_format(body)
    if isinstance(found, Format):
        return found
    raise MalformedBodyError(
        f"the body starts with {quote(bytes(body[:16]))}: "
        "it is not msgpack, JSON, npy or npz, nor a picture that can be read",
        found
        or "send one of those; with curl, use --data-binary @FILE or -F NAME=@FILE; "
        f"{RAW_HINT}, and Content-Type: {Format.RAW}",
    )


def is_raw(body: memoryview, content_type: str, query: bytes) -> bool:
    """Whether a body is bare elements. Its Content-Type is also sent with every other format."""
    if not content_type.lower().startswith(Format.RAW) or b"shape=" not in query.lower():
        return False
    head = bytes(body[:256]).translate(None, b" \t\r\n\0")
    return shown_format(body) not in (Format.NPY, Format.NPZ) and not _DOCUMENT.match(head)


@functools.lru_cache(maxsize=64)
def reply_formats(accept: str, body_format: Format, outputs: int = 1) -> tuple[Format, ...]:
    """The formats that `accept` allows for tensors, best first. A tie goes to the request's own."""
    offered: tuple[Format, ...] = (Format.MSGPACK, Format.JSON, Format.NPZ)
    if outputs == 1:
        # Browsers and Java list pictures beside text/html in every request, whatever it is for.
        offered = REPLY_FORMATS if "text/html" in accept else REPLY_FORMATS + PICTURE_REPLIES
    default = body_format
    if default not in (Format.MSGPACK, Format.JSON):
        default = Format.NPY if outputs == 1 else Format.NPZ
    if ranked := _negotiate(accept, default, offered):
        return ranked
    raise NotAcceptableError(
        f"this reply cannot be written as {quote(accept)}", "accept one of " + ", ".join(offered)
    )


@functools.lru_cache(maxsize=64)
def document_format(accept: str) -> Format:
    """The format for a reply without tensor data."""
    return (*_negotiate(accept, Format.JSON, (Format.JSON, Format.MSGPACK)), Format.JSON)[0]


def _negotiate(accept: str, default: Format, offered: tuple[Format, ...]) -> tuple[Format, ...]:
    named: dict[Format, float] = {}
    any_picture = 0.0
    wildcard = 0.0 if accept.strip() else 1.0
    for entry in accept.lower().split(","):
        media_type = entry.partition(";")[0].strip()
        weight = re.search(r";\s*q=(\d*\.?\d+)", entry)
        quality = float(weight[1]) if weight else 1.0
        if media_type in _BY_MEDIA_TYPE:
            named[_BY_MEDIA_TYPE[media_type]] = quality
        elif media_type in ("*/*", "application/*", "application/octet-stream"):
            wildcard = max(wildcard, quality)
        elif media_type == "image/*":
            any_picture = quality
    weights = {f: named.get(f, any_picture if f in PICTURES else wildcard) for f in offered}
    allowed = [f for f in offered if weights[f] > 0]
    return tuple(sorted(allowed, key=lambda f: (-weights[f], f not in named, f is not default)))
