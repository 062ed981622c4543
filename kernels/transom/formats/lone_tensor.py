"""A body that is one tensor, as the store takes and gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError, InvalidTensorError, MalformedBodyError
from transom.formats import json, msgpack, multipart, npy, npz, pictures
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, read_document
from transom.formats.draft import merge_fields
from transom.formats.files import File, is_tensor_file, open_file
from transom.formats.media import PICTURES, Format
from transom.formats.results import Encoded
from transom.formats.tensors import Fields, match_fields, read_tensor

_SCALES_IN_HEADER = 256
"""Clients and proxies limit the size of headers."""


def read_lone_tensor(body: Body, query: Sequence[tuple[str, Any]], allowance: Allowance) -> Tensor:
    """The tensor that a body and the fields in a query string make together."""
    if not body.data:
        raise MalformedBodyError(
            "the body is empty", "send a tensor; with curl, --data-binary @FILE"
        )
    fields: Fields = {}
    for part in (*_parts(body, allowance), *({key: value} for key, value in query)):
        more = match_fields(part, allowance)
        if "data" in fields and "data" in more:
            raise InvalidParamsError("data is given twice", "store one tensor at a time")
        merge_fields("the tensor", fields, more)
    data, scale = fields.get("data"), fields.get("scale")
    if isinstance(scale, np.ndarray) and scale.size == 1 and "axis" not in fields:
        fields["scale"] = scale.item()
    elif isinstance(scale, np.ndarray) and isinstance(data, np.ndarray) and data.dtype == np.int8:
        fields.setdefault("dtype", DType.QSYMM8_PER_CHANNEL)  # a file cannot name it; no other fits
    tensor = read_tensor(fields, allowance, base64=body.format is Format.JSON)
    if not isinstance(tensor, Tensor):
        raise InvalidTensorError("the tensor has no data", "give dtype, shape and data")
    return tensor


def write_lone_tensor(tensor: Tensor, reply_format: Format, allowance: Allowance) -> Encoded:
    """The tensor as it could be uploaded. With a file, its spec is in a header."""
    if reply_format is Format.MSGPACK:
        return Encoded(msgpack.encode_views(tensor))
    if reply_format is Format.JSON:
        return Encoded(json.encode_tensor(tensor, allowance))
    spec = tensor.spec.to_dict()
    if len(tensor.spec.scales) > _SCALES_IN_HEADER:
        del spec["scale"]
    headers = [(b"transom-output", json.encode(spec))]
    if reply_format is Format.NPY:
        return Encoded(npy.encode(tensor.numpy()), headers)
    if reply_format in PICTURES:
        return Encoded(pictures.encode(tensor, reply_format, allowance), headers)
    scale = {} if tensor.scale is None else {"scale": np.array(tensor.scale, np.float32)}
    return Encoded(npz.encode({"data": tensor.numpy(), **scale}), headers)


def _parts(body: Body, allowance: Allowance) -> list[object]:
    """What the body says, as maps of fields or bare data."""
    if body.format is Format.NPY:
        return [npy.decode(body.data, allowance)]
    if body.format in (*PICTURES, Format.RAW):
        return [File(body.data)]
    members: Sequence[tuple[str, object]]
    if body.format is Format.NPZ:
        members = npz.decode(body.data, allowance)
    elif body.format is Format.MULTIPART:
        parts = multipart.decode(body.data, body.content_type)
        members = [(part.name, _read_part(part, allowance)) for part in parts]
    else:
        return [read_document(body, allowance)]
    if len(members) == 1:  # whatever it is called
        return [members[0][1]]
    return [{name: value} for name, value in members]


def _read_part(part: multipart.Part, allowance: Allowance) -> object:
    if part.is_file or is_tensor_file(part.content):
        return open_file(part.content, allowance)
    return part.text(allowance)
