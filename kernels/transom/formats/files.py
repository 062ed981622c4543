"""A file that is one tensor: npy, a picture, or raw elements."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from transom.core.dtypes import HostArray, parse_storage
from transom.errors import MalformedBodyError, quote
from transom.formats import npy, pictures
from transom.formats.allowance import Allowance
from transom.formats.layout import parse_full_shape
from transom.formats.media import PICTURE_HINT, PICTURES, RAW_HINT, Format, shown_format


@dataclass(frozen=True, slots=True)
class File:
    """A picture or raw elements, which cannot be read until all its tensor's fields are known."""

    content: memoryview

    def read(self, fields: Mapping[str, Any], allowance: Allowance) -> HostArray | None:
        """The picture's pixels, or None if the fields describe the bytes themselves."""
        shown = shown_format(self.content)
        is_described = "dtype" in fields and "shape" in fields
        if shown in PICTURES and not (is_described and self._fits(fields)):
            return pictures.decode(self.content, Format(shown), fields.get("mode"), allowance)
        if is_described:
            return None
        raise MalformedBodyError(
            "not an npy file, nor a picture that can be read: "
            f"it starts with {quote(bytes(self.content[:12]))}",
            f"write the file with numpy.save, or {PICTURE_HINT}; {RAW_HINT}",
        )

    def _fits(self, fields: Mapping[str, Any]) -> bool:
        """Raw pixels may happen to start as a picture does."""
        itemsize = parse_storage(fields["dtype"]).itemsize
        nbytes = math.prod(parse_full_shape(fields["shape"])) * itemsize
        return "strides" in fields or nbytes == len(self.content)


def is_tensor_file(content: memoryview) -> bool:
    """Whether the first bytes are those of an npy file or a picture."""
    return shown_format(content) in (Format.NPY, *PICTURES)


def open_file(content: memoryview, allowance: Allowance) -> HostArray | File:
    """What stands for a tensor's data."""
    return npy.decode(content, allowance) if content[:6] == npy.MAGIC else File(content)
