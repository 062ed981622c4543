"""multipart/form-data (RFC 7578), split into views of a body that is already in memory.

Streaming parsers hand over copies of each part, which would double the cost of an upload.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from transom.core import mapped
from transom.core.stopping import checkpoint
from transom.errors import BodyTooLargeError, MalformedBodyError
from transom.formats.allowance import MAX_FILES, TEXT_GROWTH, Allowance, Pieces
from transom.formats.media import FORM_HINT, TRUNCATION_HINT, Format

_LONGEST_HEADERS = 8 << 10

_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})
_BOUNDARY = re.compile(r';\s*boundary="?([^";]{1,200})', re.IGNORECASE)
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r]*)", re.IGNORECASE)
_PARAMETER = re.compile(rb';\s*([\w*]+)=(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))')


class Part(NamedTuple):
    name: str
    is_file: bool
    content: memoryview

    def text(self, allowance: Allowance) -> str:
        allowance.count_lists(len(self.content), TEXT_GROWTH)  # it may spell a list
        return str(self.content, "utf-8", "replace")


def decode(body: memoryview, content_type: str) -> list[Part]:
    """The form's fields in order."""
    boundary = _BOUNDARY.search(content_type)
    if boundary is None:
        raise MalformedBodyError("the form's Content-Type names no boundary", FORM_HINT)
    delimiter = b"\r\n--" + boundary[1].strip().encode("latin-1", "replace")
    starts_at_once = body[: len(delimiter) - 2] == delimiter[2:]
    position = (-2 if starts_at_once else _find(body, delimiter, 0)) + len(delimiter)
    parts: list[Part] = []
    while bytes(body[position : position + 2]) != b"--":
        if len(parts) == MAX_FILES:
            raise BodyTooLargeError(
                f"the form has more than {MAX_FILES:,} parts", "send only the inputs"
            )
        checkpoint()
        end = _find(body, delimiter, position)
        parts.append(_read_part(body[position:end]))
        position = end + len(delimiter)
    return parts


def encode(files: Iterable[tuple[str, memoryview]]) -> tuple[Pieces, str]:
    """A form of files by name, and its Content-Type."""
    boundary = secrets.token_hex(16)
    pieces: Pieces = []
    for name, content in files:
        quoted = f'"{name.translate(_ESCAPES)}"'
        headers = f"Content-Disposition: form-data; name={quoted}; filename={quoted}"
        pieces += [f"--{boundary}\r\n{headers}\r\n\r\n".encode(), content, b"\r\n"]
    return [*pieces, f"--{boundary}--\r\n".encode()], f"{Format.MULTIPART}; boundary={boundary}"


def _find(body: memoryview, delimiter: bytes, start: int) -> int:
    if (found := mapped.find(body, delimiter, start)) >= 0:
        return found
    raise MalformedBodyError(
        "the multipart body is truncated: its closing boundary is missing", TRUNCATION_HINT
    )


def _read_part(part: memoryview) -> Part:
    headers, blank_line, _ = bytes(part[:_LONGEST_HEADERS]).partition(b"\r\n\r\n")
    disposition = _DISPOSITION.search(headers)
    found = _PARAMETER.findall(disposition[1]) if disposition and blank_line else []
    parameters = {key.lower(): quoted or bare for key, quoted, bare in found}
    if b"name" not in parameters:
        raise MalformedBodyError("a part of the multipart body has no name", FORM_HINT)
    name = parameters[b"name"].decode(errors="replace")
    return Part(name, b"filename" in parameters, part[len(headers) + len(blank_line) :])
