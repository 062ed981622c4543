"""multipart/form-data (RFC 7578), split into views of a body that is already in memory.

Streaming parsers hand over copies of each part, which would double the cost of an upload.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from transom.errors import BodyTooLargeError, MalformedBodyError
from transom.formats.allowance import MAX_FILES
from transom.formats.media import TRUNCATION_HINT

_SEARCH_BYTES = 128 << 10
_LONGEST_HEADERS = 8 << 10
_FORM_HINT = "let the HTTP library write the form and its Content-Type: curl -F NAME=@FILE"

_BOUNDARY = re.compile(r';\s*boundary="?([^";]{1,200})', re.IGNORECASE)
_FIRST_LINE = re.compile(rb"(?:\r\n)?--([^\r\n]{1,200})\r\n")
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r]*)", re.IGNORECASE)
_PARAMETER = re.compile(rb';\s*([\w*]+)=(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))')


class Part(NamedTuple):
    name: str
    is_file: bool
    content: memoryview


def decode(body: memoryview, content_type: str) -> list[Part]:
    """The form's fields in order. Without a declared boundary, the first line is taken as it."""
    delimiter = b"\r\n--" + _boundary(body, content_type)
    starts_at_once = body[: len(delimiter) - 2] == delimiter[2:]
    position = (-2 if starts_at_once else _find(body, delimiter, 0)) + len(delimiter)
    parts: list[Part] = []
    while bytes(body[position : position + 2]) != b"--":
        if len(parts) == MAX_FILES:
            raise BodyTooLargeError(
                f"the form has more than {MAX_FILES:,} parts", "send only the inputs"
            )
        end = _find(body, delimiter, position)
        parts.append(_read_part(body[position:end]))
        position = end + len(delimiter)
    return parts


def _boundary(body: memoryview, content_type: str) -> bytes:
    if declared := _BOUNDARY.search(content_type):
        return declared[1].strip().encode("latin-1", "replace")
    if first := _FIRST_LINE.match(bytes(body[:256])):
        return first[1]
    raise MalformedBodyError("the multipart body has no boundary", _FORM_HINT)


def _find(body: memoryview, delimiter: bytes, start: int) -> int:
    for offset in range(start, len(body), _SEARCH_BYTES):
        found = bytes(body[offset : offset + _SEARCH_BYTES + len(delimiter)]).find(delimiter)
        if found >= 0:
            return offset + found
    raise MalformedBodyError(
        "the multipart body is truncated: its closing boundary is missing", TRUNCATION_HINT
    )


def _read_part(part: memoryview) -> Part:
    headers, blank_line, _ = bytes(part[:_LONGEST_HEADERS]).partition(b"\r\n\r\n")
    disposition = _DISPOSITION.search(headers)
    found = _PARAMETER.findall(disposition[1]) if disposition and blank_line else []
    parameters = {key.lower(): quoted or bare for key, quoted, bare in found}
    if b"name" not in parameters:
        raise MalformedBodyError("a part of the multipart body has no name", _FORM_HINT)
    name = parameters[b"name"].decode(errors="replace")
    return Part(name, b"filename" in parameters, part[len(headers) + len(blank_line) :])
