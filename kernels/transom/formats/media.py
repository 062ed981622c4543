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


REPLY_FORMATS = (Format.MSGPACK, Format.JSON, Format.NPY, Format.NPZ)
TRUNCATION_HINT = "send all of it; with curl, use --data-binary @FILE, since -d drops bytes"
FORM_HINT = "let the HTTP library write the form and its Content-Type: curl -F NAME=@FILE"

_BY_MEDIA_TYPE = {
    **{member.value: member for member in Format},
    "application/x-msgpack": Format.MSGPACK,
    "application/vnd.msgpack": Format.MSGPACK,
    "text/json": Format.JSON,
    "application/npy": Format.NPY,
    "application/npz": Format.NPZ,
    "application/zip": Format.NPZ,
}
_GENERIC_TYPES = {
    "",
    "*/*",
    "application/octet-stream",
    "application/x-www-form-urlencoded",
    "binary/octet-stream",
    "text/plain",
}
_IMAGE_HINT = "decode the image and send its pixels, for example as numpy.save writes them"
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF")
_SIGNATURES: tuple[tuple[re.Pattern[bytes], Format | str], ...] = (
    (re.compile(rb"\x93NUMPY"), Format.NPY),
    (re.compile(rb"PK(\x03\x04|\x05\x06)"), Format.NPZ),
    (_IMAGE, _IMAGE_HINT),
    (re.compile(rb"\x1f\x8b"), "it is gzip, so add the header Content-Encoding: gzip"),
    (re.compile(rb"(\r\n)?--"), f"a form needs its boundary in Content-Type; {FORM_HINT}"),
    (re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*([{\[]|$)"), Format.JSON),
    (re.compile(rb"[\x80-\x9f\xd4\xd5\xdc-\xdf]"), Format.MSGPACK),
)
"""How bodies begin: each with its format, or with a hint if it is none of ours."""


def declared_format(content_type: str) -> Format | None:
    """The format that a Content-Type names, or None if it says nothing."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in _BY_MEDIA_TYPE:
        return _BY_MEDIA_TYPE[media_type]
    if media_type in _GENERIC_TYPES:
        return None
    raise UnsupportedEncodingError(
        f"Content-Type {quote(media_type)} is not supported",
        _IMAGE_HINT if media_type.startswith("image/") else "use one of " + ", ".join(Format),
    )


def image_hint(file: memoryview) -> str | None:
    """What to do, if the file is an encoded image."""
    return _IMAGE_HINT if _IMAGE.match(file[:8]) else None


def recognise(body: memoryview) -> Format:
    """The format that a body's first bytes show."""
    head = bytes(body[:256])
    found = next((meaning for start, meaning in _SIGNATURES if start.match(head)), None)
    if isinstance(found, Format):
        return found
    raise MalformedBodyError(
        f"the body starts with {quote(head[:16])}: it is not msgpack, JSON, npy or npz",
        found or "send one of those; with curl, use --data-binary @FILE or -F NAME=@FILE",
    )


def reply_format(accept: str, body_format: Format, outputs: int = 1) -> Format:
    """The format for a reply of tensors: what `accept` prefers, or else the request's own."""
    offered = REPLY_FORMATS if outputs == 1 else (Format.MSGPACK, Format.JSON, Format.NPZ)
    default = body_format
    if default not in (Format.MSGPACK, Format.JSON):
        default = Format.NPY if outputs == 1 else Format.NPZ
    chosen = _negotiate(accept, default, offered)
    if chosen is None:
        raise NotAcceptableError(
            f"this reply cannot be written as {quote(accept)}",
            "accept one of " + ", ".join(offered),
        )
    return chosen


def document_format(accept: str) -> Format:
    """The format for a reply without tensor data."""
    return _negotiate(accept, Format.JSON, (Format.JSON, Format.MSGPACK)) or Format.JSON


@functools.lru_cache(maxsize=64)
def _negotiate(accept: str, default: Format, offered: tuple[Format, ...]) -> Format | None:
    named: dict[Format, float] = {}
    wildcard = 0.0 if accept.strip() else 1.0
    for entry in accept.lower().split(","):
        media_type = entry.partition(";")[0].strip()
        weight = re.search(r";\s*q=(\d*\.?\d+)", entry)
        quality = float(weight[1]) if weight else 1.0
        if media_type in _BY_MEDIA_TYPE:
            named[_BY_MEDIA_TYPE[media_type]] = quality
        elif media_type in ("*/*", "application/*", "application/octet-stream"):
            wildcard = max(wildcard, quality)
    best = max(offered, key=lambda f: (named.get(f, wildcard), f in named, f is default))
    return best if named.get(best, wildcard) > 0 else None
