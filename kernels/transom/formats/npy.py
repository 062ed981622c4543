"""NumPy's file format, versions 1 to 3, as NumPy and other libraries write it."""

from __future__ import annotations

import functools
import json
import math
import re
import struct
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.errors import MalformedBodyError, quote
from transom.formats.allowance import Allowance, Pieces
from transom.formats.layout import bytes_of, parse_full_shape, parse_type_code
from transom.formats.media import TRUNCATION_HINT

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_000
_ALIGNMENT = 64
_HEADER_KEYS = {"descr", "fortran_order", "shape"}
_SAVE_HINT = "write the file with numpy.save"
_PYTHON_SYNTAX = re.compile(
    r"""u?(['"])(?P<string>[^'"]*)\1"""
    r"|[()]|True|False"
    r"|,(?=\s*[])}])|(?<=\d)L"  # trailing commas, and Python 2's long integers
)
_JSON_SPELLINGS = {"(": "[", ")": "]", "True": "true", "False": "false", ",": "", "L": ""}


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
    text = header.decode("latin-1").strip(" \t\r\n\0")
    try:
        # Not `ast.literal_eval`, which in Python 3.11 can fail when two threads are in it.
        fields = json.loads(_PYTHON_SYNTAX.sub(_as_json, text))
    except (ValueError, RecursionError):
        fields = None
    if (
        not isinstance(fields, dict)
        or fields.keys() != _HEADER_KEYS
        or not isinstance(fields["fortran_order"], bool)
        or not isinstance(fields["shape"], list | int)
    ):
        raise MalformedBodyError(f"the npy header cannot be read: {quote(text)}", _SAVE_HINT)
    storage = parse_type_code(fields["descr"])
    return storage, parse_full_shape(fields["shape"]), fields["fortran_order"]


def _as_json(token: re.Match[str]) -> str:
    return _JSON_SPELLINGS[token[0]] if token["string"] is None else json.dumps(token["string"])


def encode(array: HostArray) -> Pieces:
    """A version 1 file, whose data is a view of the array."""
    text = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    header = text + " " * (-(len(text) + 11) % _ALIGNMENT) + "\n"
    return [MAGIC + struct.pack("<BBH", 1, 0, len(header)) + header.encode(), bytes_of(array)]
