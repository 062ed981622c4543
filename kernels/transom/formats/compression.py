"""Bodies with a Content-Encoding, inflated within the limits."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

from transom.core.stopping import checkpoint
from transom.errors import MalformedBodyError, UnsupportedEncodingError, quote
from transom.formats.allowance import Allowance
from transom.formats.growing import GrowingBuffer
from transom.formats.media import TRUNCATION_HINT

_STEP_BYTES = 32 << 10
"""Larger pieces would stay in each thread's heap, where no budget counts them."""
_ORDINARY_RATIO = 16
_MAX_STREAMS = 16384
"""A gzip file may be several streams in a row."""


def is_compressed(content_encoding: str) -> bool:
    """Whether a Content-Encoding calls for `inflate`."""
    coding = content_encoding.strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise UnsupportedEncodingError(
            f"Content-Encoding {quote(coding)} is not supported", "use gzip, deflate or none"
        )
    return coding not in ("", "identity")


def inflate(body: memoryview, allowance: Allowance) -> memoryview:
    """The bytes that gzip or zlib data stands for."""
    inflated = GrowingBuffer()
    measured = False
    for step in _steps(body, allowance):
        if not measured and inflated.size > _ORDINARY_RATIO * len(body):
            # It may be a bomb: find out whether it ends within the limit before keeping more.
            measured = all(_steps(body, allowance))
        allowance.reserve(len(step))
        inflated.append(step)
    return inflated.finish()


def _steps(body: memoryview, allowance: Allowance) -> Iterator[bytes]:
    """The inflated bytes, a bounded and non-empty piece at a time."""
    position = total = 0
    for _ in range(_MAX_STREAMS):
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)  # with gzip's header or zlib's
        while not stream.eof:
            checkpoint()
            fed = body[position : position + _STEP_BYTES]
            try:
                step = stream.decompress(fed, _STEP_BYTES)
            except zlib.error as error:
                raise MalformedBodyError(
                    f"the body cannot be decompressed: {error}",
                    "compress it with gzip, or for deflate with zlib and its header; "
                    "or leave Content-Encoding out",
                ) from None
            if not (fed or step or stream.eof):
                raise MalformedBodyError("the compressed body is truncated", TRUNCATION_HINT)
            position += len(fed) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
            total += len(step)
            allowance.check_size(total, "the body, once decompressed,")
            if step:
                yield step
        if position == len(body):
            return
    raise MalformedBodyError(
        f"the body is more than {_MAX_STREAMS:,} compressed streams", "compress it as one"
    )
