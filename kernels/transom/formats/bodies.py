"""Reading a body in any format."""

from __future__ import annotations

import re
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

from transom.errors import Error, InvalidParamsError, MalformedBodyError, quote
from transom.formats import json, msgpack, multipart, npy, npz
from transom.formats.allowance import Allowance
from transom.formats.draft import Draft, Parsed
from transom.formats.files import File, is_tensor_file, open_file
from transom.formats.media import PICTURES, Format, declared_format, is_raw, recognise
from transom.ops.kernel import Kernel

_MAX_QUERY_KEYS = 8192
_LONGEST_FORM_TEXT = 64 << 10
_EXPONENT_SIGN = re.compile(r"(?<=\d[eE])\+(?=\d)")
"""In scale=1e+3 the plus is seldom escaped, and never means a space."""


class Body(NamedTuple):
    """Received bytes, and their format."""

    data: memoryview
    format: Format
    content_type: str = ""

    @classmethod
    def of(cls, data: memoryview, content_type: str = "", query: bytes = b"") -> Body:
        """In the format that `content_type` names, or else the one that the bytes show."""
        if declared := declared_format(content_type):
            return cls(data, declared, content_type)
        return cls(data, Format.RAW if is_raw(data, content_type, query) else recognise(data))


def parse_query(query: bytes) -> list[tuple[str, str]]:
    """The keys and values of a query string, in order and with repeats."""
    if not query:
        return []
    try:
        text = _EXPONENT_SIGN.sub("%2B", query.decode(errors="replace"))
        return urllib.parse.parse_qsl(text, keep_blank_values=True, max_num_fields=_MAX_QUERY_KEYS)
    except ValueError:
        raise InvalidParamsError(
            f"the query string has more than {_MAX_QUERY_KEYS:,} keys", "use a msgpack body"
        ) from None


def read_document(body: Body, allowance: Allowance) -> Any:
    """The plain values of a msgpack or JSON body."""
    if body.format is Format.MSGPACK:
        return msgpack.decode(body.data, allowance)
    if body.format is Format.JSON:
        return json.decode(body.data, allowance)
    raise MalformedBodyError(f"the body is {body.format}", "send msgpack or JSON")


def read_request(
    kernel: Kernel[Any], body: Body, query: Sequence[tuple[str, Any]], allowance: Allowance
) -> Parsed:
    """The request that a body and a query string make together."""
    draft = Draft(kernel, allowance)
    draft.add_query(query)
    if body.data:
        try:
            add_body(draft, body, allowance)
        except MalformedBodyError as error:
            raise _blame_content_type(error, body) from None
    elif not draft.has_inputs:
        raise MalformedBodyError(
            "the body is empty", "send the inputs; with curl, -F NAME=@FILE or --data-binary @FILE"
        )
    return draft.finish(base64=body.format is Format.JSON)


def add_body(draft: Draft, body: Body, allowance: Allowance) -> None:
    """Add what a body says to a draft."""
    if body.format is Format.NPY:
        draft.add_only_file(npy.decode(body.data, allowance))
    elif body.format in (*PICTURES, Format.RAW):
        draft.add_only_file(File(body.data))
    elif body.format is Format.NPZ:
        draft.add_files(npz.decode(body.data, allowance))
    elif body.format is Format.MULTIPART:
        _add_form(draft, multipart.decode(body.data, body.content_type), allowance)
    else:
        draft.add_document(read_document(body, allowance))


def _add_form(draft: Draft, parts: Sequence[multipart.Part], allowance: Allowance) -> None:
    """Files are inputs, and text fields count as keys of the query string."""
    files = []
    for part in parts:
        name, is_file, content = part
        if is_file or len(content) > _LONGEST_FORM_TEXT or is_tensor_file(content):
            try:
                files.append((name, open_file(content, allowance)))
            except Error as error:
                raise error.within(f"field {quote(name)}") from None
        else:
            draft.add_query([(name, part.text(allowance))])
    draft.add_files(files)


def _blame_content_type(error: MalformedBodyError, body: Body) -> Error:
    """The error, with a better hint if the bytes are in another format than was declared."""
    try:
        shown = recognise(body.data)
    except MalformedBodyError:
        return error
    if shown is not body.format:
        error.hint = f"the bytes look like {shown}: send that as Content-Type, or none"
    return error
