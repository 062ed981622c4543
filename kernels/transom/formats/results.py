"""A run's outputs as a reply, and a reply as outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transom.core.info import Info
from transom.core.tensor import Tensor
from transom.formats import json, msgpack, npy, npz, pictures
from transom.formats.allowance import Allowance, Pieces
from transom.formats.media import PICTURES, Format

_SMALL_REPLY_BYTES = 64 << 10
"""Up to here, one copy is quicker than sending the data apart."""
_NOTES_IN_HEADER = 32


class Encoded(NamedTuple):
    """A reply's body, and the headers that carry what its format has no place for."""

    pieces: Pieces
    headers: Sequence[tuple[bytes, bytes]] = ()


def choose_format(ranked: Sequence[Format], tensor: Tensor) -> Format:
    """The first format that can hold the tensor. If none can, writing it will say why."""
    for each in ranked:
        if each not in PICTURES or pictures.refusal(tensor, each) is None:
            return each
    return ranked[0]


def write_outputs(
    outputs: Mapping[str, Tensor], info: Info, reply_format: Format, allowance: Allowance
) -> Encoded:
    """The reply to a run. In the binary formats its data are views of the tensors."""
    account = info.to_dict()
    if reply_format is Format.MSGPACK:
        # The data come last, so a reader that aligns the reply's end has aligned them.
        document = {"info": account, "outputs": outputs}
        small = sum(tensor.nbytes for tensor in outputs.values()) <= _SMALL_REPLY_BYTES
        return Encoded([msgpack.encode(document)] if small else msgpack.encode_views(document))
    if reply_format is Format.JSON:
        pieces: Pieces = []
        for name, tensor in outputs.items():
            pieces.append((b"," if pieces else b'{"outputs":{') + json.encode(name) + b":")
            pieces += json.encode_tensor(tensor, allowance)
        return Encoded([*pieces, b'},"info":' + json.encode(account) + b"}"])
    specs: Any
    if reply_format is Format.NPY:
        [tensor] = outputs.values()
        pieces, specs = npy.encode(tensor.numpy()), tensor.to_dict()
    elif reply_format in PICTURES:
        [tensor] = outputs.values()
        pieces, specs = pictures.encode(tensor, reply_format, allowance), tensor.to_dict()
    else:
        pieces = npz.encode({name: tensor.numpy() for name, tensor in outputs.items()})
        specs = {name: tensor.to_dict() for name, tensor in outputs.items()}
    if (hidden := len(info.notes) - _NOTES_IN_HEADER) > 0:  # clients limit the size of headers
        account["notes"] = [*info.notes[:_NOTES_IN_HEADER], f"and {hidden} more"]
    if account.pop("profile", None) is not None:
        account["notes"] = [*account["notes"], "a profile comes only with JSON or msgpack"]
    headers = (b"transom-output", json.encode(specs)), (b"transom-info", json.encode(account))
    return Encoded(pieces, headers)
