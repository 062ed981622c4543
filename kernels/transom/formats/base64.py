"""Base64, which may be wrapped in lines, unpadded, or in the alphabet for URLs."""

from __future__ import annotations

import binascii
import contextlib
from collections.abc import Iterable

from transom.core import memory
from transom.core.stopping import checkpoint

BASE64_HINT = "give base64 of the bytes, or a list"

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_SPACE = b" \t\r\n"


def decode_base64(text: str) -> bytes | memoryview:
    """The bytes, or a `ValueError`."""
    with contextlib.suppress(binascii.Error):
        return binascii.a2b_base64(text, strict_mode=True)
    return decode_base64_pieces([text.encode()], len(text))


def decode_base64_pieces(pieces: Iterable[bytes], length: int) -> memoryview:
    """The same for a text of at most `length`, cut anywhere. Other threads run between pieces."""
    decoded, filled, rest = memory.POOL.take(length * 3 // 4 + 1).data, 0, b""
    for piece in pieces:
        checkpoint()
        text = rest + piece.translate(_TO_STANDARD, _SPACE)
        bare = text.rstrip(b"=")
        if b"=" in bare:  # dropping it would shift the bits of all that follows
            raise ValueError("Excess data after padding")
        whole = len(bare) // 4 * 4
        step = binascii.a2b_base64(bare[:whole], strict_mode=True)
        decoded[filled : filled + len(step)] = step
        filled, rest = filled + len(step), text[whole : len(bare) + 1]
    rest = rest.rstrip(b"=")
    step = binascii.a2b_base64(rest + b"=" * (-len(rest) % 4), strict_mode=True)
    decoded[filled : filled + len(step)] = step
    return decoded[: filled + len(step)]
