"""JSON, with tensor data as lists or base64."""

from __future__ import annotations

import binascii
import codecs
import itertools
import json
import operator
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from transom.core.dtypes import HostArray
from transom.core.mapped import slices
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import MalformedBodyError
from transom.formats import json_steps
from transom.formats.allowance import TEXT_GROWTH, Allowance, Pieces
from transom.formats.growing import GrowingBuffer
from transom.formats.layout import bytes_of

_WIDE_GROWTH = 4
"""One wide character makes Python keep all of a string at 4 bytes a letter."""
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)..")
_BLOCK_BYTES = 1 << 10
_STEP_BYTES = 768 << 10
"""Long loops go in steps, between which other threads run. A multiple of 3, for base64."""
_STEP_VALUES = 1 << 15


def decode(body: memoryview, allowance: Allowance) -> Any:
    """Plain values from UTF-8, UTF-16 or UTF-32 text, with or without a byte-order mark."""
    try:
        text = _as_utf8(body, allowance)
        _admit(text, allowance)
        return json_steps.parse(text)
    except RecursionError:
        raise MalformedBodyError(
            "the JSON is nested too deeply", "a tensor has at most 8 axes"
        ) from None
    except ValueError as error:
        raise MalformedBodyError(
            f"the body is not valid JSON: {error}",
            "send one whole JSON object in UTF-8, or name another format in Content-Type",
        ) from None


def _as_utf8(body: memoryview, allowance: Allowance) -> memoryview:
    encoding = json.detect_encoding(bytes(body[:4]))
    if encoding.startswith("utf-8"):
        return body[len(codecs.BOM_UTF8) :] if encoding == "utf-8-sig" else body
    allowance.reserve(len(body) * 3 // 2)
    text = GrowingBuffer()
    for piece in codecs.iterdecode(map(bytes, slices([body], _STEP_BYTES)), encoding):
        checkpoint()
        text.append(piece.encode())
    return text.finish()


def _admit(body: memoryview, allowance: Allowance) -> None:
    """Count the text before parsing it, less its long strings, to the nearest block."""
    strings = len(body) + min(len(body), json_steps.LONGEST_TEXT_BYTES)  # one is decoded twice
    allowance.reserve(strings)  # first, which takes a server's scan off its event loop
    whole = len(body) - len(body) % _BLOCK_BYTES if len(body) >= 16 * _BLOCK_BYTES else 0
    allowance.count_lists(len(body) - whole, TEXT_GROWTH)
    for step in slices([body[:whole]], _STEP_BYTES):
        blocks = np.frombuffer(step, np.uint8).reshape(-1, _BLOCK_BYTES)
        opens = (blocks == ord("[")) | (blocks == ord("{"))
        listed = np.count_nonzero((opens | (blocks == ord(","))).any(axis=1)) * _BLOCK_BYTES
        allowance.count_lists(int(listed), TEXT_GROWTH, int(np.count_nonzero(opens)))
    if whole and _has_wide_characters(body):
        allowance.reserve((_WIDE_GROWTH - 1) * strings)


def _has_wide_characters(body: memoryview) -> bool:
    starts = range(0, len(body), _STEP_BYTES)
    steps = (bytes(body[start : start + _STEP_BYTES + 4]) for start in starts)
    return any(not step.isascii() or _WIDE_ESCAPE.search(step) for step in steps)


def encode(document: Any) -> bytes:
    """Plain values as ASCII, which suits a header too and can hold any caller's text."""
    return json.dumps(document, separators=(",", ":")).encode()


def encode_tensor(tensor: Tensor, allowance: Allowance) -> Pieces:
    """A tensor with its data as nested lists, or as base64 if a request could not list so many."""
    head = encode(tensor.to_dict())[:-1] + b',"data":'
    inner_lists = sum(itertools.accumulate(tensor.shape[:-1], operator.mul)) if tensor.size else 0
    if tensor.size + inner_lists > allowance.list_bytes // 2:
        allowance.reserve(tensor.nbytes * 4 // 3)
        steps = slices([bytes_of(tensor.numpy())], _STEP_BYTES)
        return [head, b'"', *(binascii.b2a_base64(step, newline=False) for step in steps), b'"}']
    return [head, *encode_values(tensor.numpy(), allowance), b"}"]


def encode_values(array: HostArray, allowance: Allowance) -> Pieces:
    """An array as nested lists; one without elements as `[]`."""
    widest = 25 if array.dtype.kind == "f" else 2 + 3 * array.itemsize
    allowance.reserve(array.size * (widest + 2 * array.ndim))
    return list(_nest(array)) if array.size else [b"[]"]


def _nest(array: HostArray) -> Iterator[bytes]:
    if array.size <= _STEP_VALUES:
        yield _spell(array)
        return
    rows = _STEP_VALUES // (array.size // len(array))
    for start in range(0, len(array), rows or 1):
        checkpoint()
        yield b"," if start else b"["
        yield from [_spell(array[start : start + rows])[1:-1]] if rows else _nest(array[start])
    yield b"]"


def _spell(array: HostArray) -> bytes:
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return msgspec.json.encode(array.tolist())
    values = array.astype(object)
    values[np.isnan(array)] = "NaN"
    values[array == np.inf] = "Infinity"
    values[array == -np.inf] = "-Infinity"
    return msgspec.json.encode(values.tolist())
