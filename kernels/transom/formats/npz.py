"""Zip archives of npy files, as `numpy.savez` and `savez_compressed` write them."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from transom.core import memory
from transom.core.dtypes import HostArray
from transom.core.stopping import checkpoint
from transom.errors import BodyTooLargeError, Error, MalformedBodyError, quote
from transom.formats import npy
from transom.formats.allowance import MAX_FILES, Allowance, Pieces
from transom.formats.media import TRUNCATION_HINT

_LONGEST_READ = 1 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError)


class _Source(io.RawIOBase):
    """A file over received bytes. It caps each read, and so the directory that zipfile loads."""

    def __init__(self, body: memoryview) -> None:
        self._body = body
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._body))[whence]
        if position < 0:
            raise OSError("it points before its own start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        span = self._body[self._position :][: None if size < 0 else size]
        if len(span) > _LONGEST_READ:
            raise _too_many_members()
        self._position += len(span)
        return bytes(span)


class _Sink(io.RawIOBase):
    """A file that keeps what it is given without copying it, by where it was written.

    zipfile seeks back to write each header again with its sizes. If it could not, it would put them
    after the data, which readers of a stream, such as Java's, refuse.
    """

    def __init__(self) -> None:
        self.pieces: dict[int, bytes | memoryview] = {}
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset
        return offset

    def write(self, data: Any) -> int:
        self.pieces[self._position] = data
        self._position += len(data)
        return len(data)


def decode(body: memoryview, allowance: Allowance) -> list[tuple[str, HostArray]]:
    """Each member's name, without `.npy`, and its array."""
    try:
        with zipfile.ZipFile(_Source(body)) as archive:
            members = [member for member in archive.infolist() if not _is_clutter(member)]
            if len(members) > MAX_FILES:
                raise _too_many_members()
            if sum(member.compress_size for member in members) > len(body):
                raise zipfile.BadZipFile("its members overlap")
            inflated = sum(member.file_size for member in members)
            allowance.check_size(inflated, "the npz, once decompressed,")
            allowance.reserve(inflated)
            return [_read_member(archive, member, allowance) for member in members]
    except (*_ZIP_ERRORS, RuntimeError, ValueError) as error:
        raise MalformedBodyError(
            f"the npz is truncated or damaged: {quote(str(error))}", TRUNCATION_HINT
        ) from None


def _is_clutter(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith("/") or member.filename.startswith("__MACOSX/")


def _too_many_members() -> BodyTooLargeError:
    return BodyTooLargeError(
        f"the npz has more than {MAX_FILES:,} members", "save only the inputs in it"
    )


def _read_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, allowance: Allowance
) -> tuple[str, HostArray]:
    name = member.filename.removesuffix(".npy")
    # zipfile puts no bound on what one read of the other methods inflates to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise MalformedBodyError(
            f"member {quote(name)} is compressed with something other than deflate",
            "write the file with numpy.savez or numpy.savez_compressed",
        )
    file = memory.allocate((member.file_size,), np.dtype(np.uint8)).data
    filled = 0
    with archive.open(member) as stream:
        while step := stream.read(_LONGEST_READ // 4):
            checkpoint()
            file[filled : filled + len(step)] = step
            filled += len(step)
    try:
        return name, npy.decode(file[:filled], allowance)
    except Error as error:
        raise error.within(f"member {quote(name)}") from None


def encode(arrays: Mapping[str, HostArray]) -> Pieces:
    """An uncompressed archive, whose data are views of the arrays."""
    sink = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, array in arrays.items():
            pieces, entry = npy.encode(array), zipfile.ZipInfo(f"{name}.npy")
            entry.file_size = sum(map(len, pieces))  # which tells whether it needs ZIP64
            with archive.open(entry, "w") as member:
                for piece in pieces:
                    member.write(piece)
    return list(sink.pieces.values())
