"""A connection's HTTP/2 headers, decoded and written anew for grpcio.

So grpcio reads exactly what was checked here: a path that is not UTF-8 would end its server.
"""

from __future__ import annotations

import logging

import hpack

HEADERS, CONTINUATION = 1, 9
END_STREAM = 1
_END_HEADERS, _PADDED, _PRIORITY = 4, 8, 32
_PRIORITY_BYTES = 5
_FRAME_BYTES = 16 << 10
_MAX_BLOCK_BYTES = 64 << 10
"""grpcio itself refuses a call with a quarter of this."""

logging.getLogger("hpack").setLevel(logging.WARNING)  # it would log each header, keys included


class BadHeadersError(Exception):
    """The connection cannot go on."""


class HeaderBlocks:
    def __init__(self) -> None:
        self._decoder, self._encoder = hpack.Decoder(_MAX_BLOCK_BYTES), hpack.Encoder()
        self._block, self._frame = bytearray(), bytearray()
        self.ends_stream = False

    def take(self, piece: memoryview) -> None:
        self._frame += piece
        if len(self._block) + len(self._frame) > _MAX_BLOCK_BYTES:
            raise BadHeadersError

    def end_frame(self, kind: int, flags: int) -> bool:
        """Whether the block is whole."""
        frame, self._frame = self._frame, bytearray()
        if kind == HEADERS:
            self.ends_stream = bool(flags & END_STREAM)
            if flags & _PADDED and frame:
                frame = frame[1 : max(len(frame) - frame[0], 0)]
            if flags & _PRIORITY:
                frame = frame[_PRIORITY_BYTES:]
        self._block += frame
        return bool(flags & _END_HEADERS)

    def frames(self, stream: int, added: tuple[str, str]) -> bytes:
        """The whole block with one more field."""
        block, self._block = bytes(self._block), bytearray()
        try:
            fields = self._decoder.decode(block, raw=True)
        except hpack.HPACKError as error:
            raise BadHeadersError from error
        if any(name == b":path" and not value.isascii() for name, value in fields):
            raise BadHeadersError
        rest = self._encoder.encode([*fields, (*added, True)], huffman=False)  # True: not indexed
        frames, kind, flags = b"", HEADERS, END_STREAM * self.ends_stream
        while rest:
            part, rest = rest[:_FRAME_BYTES], rest[_FRAME_BYTES:]
            flags |= 0 if rest else _END_HEADERS
            frames += len(part).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + part
            kind, flags = CONTINUATION, 0
        return frames
