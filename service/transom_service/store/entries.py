"""Tensors and graphs as entries of a bucket: their format, their checks, and what uses what."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from transom.core.cache import BoundedCache
from transom.core.ids import canonical_form, file_id, is_id, parse_canonical_form
from transom.core.mapped import Spool
from transom.core.tensor import Tensor, wrap
from transom.errors import (
    DamagedEntryError,
    Error,
    InUseError,
    StoreFullError,
    UnknownGraphError,
    UnknownRefError,
    quote,
)
from transom.formats.allowance import Allowance, Pieces
from transom_service.store.bucket import Bucket

Kind: TypeAlias = Literal["tensor", "graph"]

_GRAPH_MAGIC = b"transom graph entry 1\n"
_USUAL_HEADER_BYTES = 16 << 10
_LONGEST_HEADER_BYTES = 1 << 30
"""No real one comes near; a damaged length may."""
_LENGTH_AT = len(_GRAPH_MAGIC) + 64  # after the header's checksum
_HEADER_AT = _LENGTH_AT + 8


class Address(NamedTuple):
    kind: Kind
    id: str

    @property
    def key(self) -> str:
        if not is_id(self.id):  # the one way from a caller's text to a path
            raise _absent([self])
        return f"v1/{self.kind}s/{self.id}"


class GraphHeader(msgspec.Struct, frozen=True):
    """What can be known of a stored graph without reading its weights."""

    id: str
    format: Literal["msgpack", "onnx"]
    source_sha256: str
    uses: list[Address]
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    revision: int = 1
    """Of the source's meaning: see `migration`. Release 0.1.0 neither writes nor minds it."""

    def describe(self) -> dict[str, Any]:
        ports = {"inputs": self.inputs, "outputs": self.outputs}
        return {"id": self.id, **ports, "names": [], "uses": [used.id for used in self.uses]}


class Entries:
    """Blocking access to the store, safe among threads, workers and replicas without a lock."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self._headers: BoundedCache[GraphHeader] = BoundedCache(capacity=16 << 20)

    def require(self, addresses: Iterable[Address]) -> None:
        """Raise the error that lists the absent entries, if there are any."""
        missing = [at for at in addresses if not is_id(at.id) or self.bucket.size(at.key) is None]
        if missing:
            raise _absent(missing)

    def write_tensor(self, tensor: Tensor) -> str:
        """Store a tensor and return its id. Writing over a damaged entry repairs it."""
        form = canonical_form(tensor)
        address = Address("tensor", file_id(*form))
        self._write(address, [*form])
        return address.id

    def read_tensor(self, tensor_id: str, allowance: Allowance) -> Tensor:
        address = Address("tensor", tensor_id)
        form = self._read_whole(address, allowance)
        if file_id(form) != tensor_id:
            raise _damaged(address)
        return wrap(*parse_canonical_form(form))

    def write_graph(self, header: GraphHeader, source: Pieces) -> None:
        """Store a graph. What it uses is checked afterwards: `delete` says why."""
        self._write(Address("graph", header.id), [*_encode_header(header), *source])
        self.require(header.uses)

    def read_graph(self, graph_id: str, allowance: Allowance) -> tuple[GraphHeader, memoryview]:
        address = Address("graph", graph_id)
        entry = self._read_whole(address, allowance)
        header, source = _decode_header(address, entry), entry[_header_end(entry) :]
        if file_id(source) != header.source_sha256:
            raise _damaged(address)
        return header, source

    def read_header(self, graph_id: str) -> GraphHeader:
        address = Address("graph", graph_id)
        start = self._read(address, _USUAL_HEADER_BYTES)
        if len(start) == _USUAL_HEADER_BYTES < _header_end(start):
            start = self._read(address, min(_header_end(start), _LONGEST_HEADER_BYTES))
        return _decode_header(address, start)

    def list_graphs(self) -> dict[str, GraphHeader | None]:
        """Every graph's header by id, or None where it is damaged."""
        headers: dict[str, GraphHeader | None] = {}
        for name, stamp in sorted(self.bucket.list("v1/graphs").items()):
            try:
                headers[name] = self._cached_header(name, stamp)
            except DamagedEntryError:
                headers[name] = None
            except UnknownGraphError:  # deleted meanwhile, or a stray file
                continue
        return headers

    def delete(self, address: Address, allowance: Allowance) -> None:
        """Remove an entry that no graph uses.

        A graph that uses it may be arriving elsewhere. Each side changes the store first and looks
        afterwards, so at least one of them sees the other: either that upload is refused, or the
        entry is put back here.
        """
        self._refuse_if_used(address)
        entry = self._read_whole(address, allowance)
        self.bucket.delete(address.key)
        try:
            self._refuse_if_used(address)
        except Error:
            self.bucket.write(address.key, [entry])
            raise

    def _refuse_if_used(self, address: Address) -> None:
        graphs = self.list_graphs().items()
        if users := [name for name, header in graphs if header and address in header.uses]:
            others = f" and {len(users) - 1} more" if len(users) > 1 else ""
            raise InUseError(
                f"{address.kind} {address.id} is used by graph {users[0]}{others}",
                "delete the graphs under used_by first",
                used_by=users,
            )

    def _cached_header(self, graph_id: str, stamp: Hashable) -> GraphHeader:
        header = self._headers.get((graph_id, stamp))
        if header is None:
            header = self.read_header(graph_id)
            self._headers.put((graph_id, stamp), header, len(msgspec.json.encode(header)))
        return header

    def _write(self, address: Address, pieces: Pieces) -> None:
        try:
            self.bucket.write(address.key, pieces)
        except StoreFullError:  # repeating an upload needs no room
            present = self.bucket.read(address.key, None, Spool())
            if present is None or file_id(present) != file_id(*pieces):
                raise

    def _read_whole(self, address: Address, allowance: Allowance) -> memoryview:
        allowance.reserve(self.bucket.size(address.key) or 0)
        return self._read(address, None, Spool() if address.kind == "graph" else None)

    def _read(self, address: Address, limit: int | None, spool: Spool | None = None) -> memoryview:
        entry = self.bucket.read(address.key, limit, spool)
        if entry is None:
            raise _absent([address])
        return entry


def _absent(addresses: list[Address]) -> Error:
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


def _damaged(address: Address) -> Error:
    return DamagedEntryError(
        f"the stored {address.kind} {address.id} does not match its checksum",
        "upload it again, which repairs it, and check the store's disk",
        id=address.id,
    )


def _encode_header(header: GraphHeader) -> Pieces:
    text = msgspec.json.encode(header)
    return [_GRAPH_MAGIC, file_id(text).encode(), len(text).to_bytes(8, "little"), text]


def _header_end(entry: memoryview) -> int:
    return _HEADER_AT + int.from_bytes(entry[_LENGTH_AT:_HEADER_AT], "little")


def _decode_header(address: Address, entry: memoryview) -> GraphHeader:
    text = entry[_HEADER_AT : _header_end(entry)]
    if entry[:_LENGTH_AT] == _GRAPH_MAGIC + file_id(text).encode():
        header = msgspec.json.decode(text, type=GraphHeader)
        if header.id == address.id:
            return header
    raise _damaged(address)
