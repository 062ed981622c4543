"""NumPy's file format, versions 1 to 3, as NumPy and other libraries write it."""

from __future__ import annotations

import functools
import io
import math
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.locks import SHARED_STATE
from transom.core.spec import Shape
from transom.errors import MalformedBodyError, quote
from transom.formats.allowance import Allowance, Pieces
from transom.formats.layout import bytes_of, parse_full_shape, parse_type_code
from transom.formats.media import TRUNCATION_HINT

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_000
_SAVE_HINT = "write the file with numpy.save"


def decode(file: memoryview, allowance: Allowance) -> HostArray:
    """The file's array, as a view of it."""
    header, start = _find_header(file)
    allowance.count_lists(len(header), growth=16)
    storage, shape, fortran_order = _parse_header(header)
    needed, present = math.prod(shape) * storage.itemsize, len(file) - start
    if present != needed:
        raise MalformedBodyError(
            f"the npy is {'truncated' if present < needed else 'too long'}: it has {present:,} "
            f"bytes of data, but shape {list(shape)} of {storage.name} takes {needed:,}",
            TRUNCATION_HINT if present < needed else "send one array a file, or several as npz",
        )
    return np.ndarray(shape, storage, file[start:], order="F" if fortran_order else "C")


def _find_header(file: memoryview) -> tuple[bytes, int]:
    """The header's text, and where the data starts."""
    lead = bytes(file[:12])
    if not MAGIC.startswith(lead[:6]):
        raise MalformedBodyError(f"not an npy file: it starts with {quote(lead)}", _SAVE_HINT)
    if len(lead) == 12:
        if lead[6] not in (1, 2, 3):
            raise MalformedBodyError(f"npy version {lead[6]} is unknown", _SAVE_HINT)
        start = 10 if lead[6] == 1 else 12
        length = int.from_bytes(lead[8:start], "little")
        if length > _LONGEST_HEADER:
            raise MalformedBodyError(
                f"the npy header claims {length:,} bytes; the limit is {_LONGEST_HEADER:,}",
                f"{_SAVE_HINT}, and {TRUNCATION_HINT}",
            )
        if start + length <= len(file):
            return bytes(file[start : start + length]), start + length
    raise MalformedBodyError(f"the npy is truncated after {len(file)} bytes", TRUNCATION_HINT)


@functools.lru_cache(maxsize=256)
def _parse_header(header: bytes) -> tuple[np.dtype[Any], Shape, bool]:
    text = header.strip(b" \t\r\n\0")
    try:
        # The versions differ only in how they state the header's length.
        file = io.BytesIO(len(text).to_bytes(4, "little") + text)
        with SHARED_STATE:  # Python 3.11's `ast` can fail when two threads are in it
            shape, fortran_order, storage = np.lib.format.read_array_header_2_0(file)
    except Exception:  # bad text raises anything from SyntaxError to MemoryError
        raise MalformedBodyError(
            f"the npy header cannot be read: {quote(text.decode('latin-1'))}", _SAVE_HINT
        ) from None
    return parse_type_code(storage.str), parse_full_shape(shape), fortran_order


def encode(array: HostArray) -> Pieces:
    """A version 1 file, whose data is a view of the array."""
    return [_write_header(array.dtype.str, array.shape), bytes_of(array)]


@functools.lru_cache(maxsize=256)
def _write_header(code: str, shape: Shape) -> bytes:
    file = io.BytesIO()
    fields = {"descr": code, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue()
