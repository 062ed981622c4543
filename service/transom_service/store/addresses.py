"""Where a tensor or a graph is kept, and the error for one that is not there."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from transom.core.ids import is_id
from transom.errors import Error, UnknownGraphError, UnknownRefError, quote

Kind: TypeAlias = Literal["tensor", "graph"]


class Address(NamedTuple):
    kind: Kind
    id: str

    @property
    def key(self) -> str:
        if not is_id(self.id):  # the one way from a caller's id to a path
            raise absent([self])
        return f"{folder_of(self.kind)}/{self.id}"


def folder_of(kind: Kind) -> str:
    return f"v1/{kind}s"


def absent(addresses: list[Address]) -> Error:
    """The error for entries that the store lacks. Tensors go first: they are sent first, too."""
    tensors = [address.id for address in addresses if address.kind == "tensor"]
    missing = tensors or [address.id for address in addresses]
    noun, error = ("tensor", UnknownRefError) if tensors else ("graph", UnknownGraphError)
    others = f", nor {len(missing) - 1} more" if len(missing) > 1 else ""
    hint = f"upload it to /v1/{noun}s"
    if not is_id(missing[0]):
        hint = f"an id is the 64 hex digits that an upload to /v1/{noun}s returns"
    return error(
        f"the store has no {noun} {quote(missing[0])}{others}",
        hint,
        missing=[name[:128] for name in missing],
    )
