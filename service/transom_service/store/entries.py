"""Tensors and graphs as entries of a bucket: their format, their checks, and what uses what."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from transom.core.cache import BoundedCache
from transom.core.ids import (
    LONGEST_OUTLINE_BYTES,
    canonical_form,
    file_id,
    is_id,
    parse_canonical_form,
    parse_outline,
)
from transom.core.mapped import Spool
from transom.core.tensor import Tensor, wrap
from transom.errors import (
    DamagedEntryError,
    Error,
    InUseError,
    StoreFullError,
    UnknownGraphError,
    UnknownRefError,
)
from transom.formats.allowance import Allowance, Pieces
from transom_service.store import index
from transom_service.store.addresses import Address, absent, folder_of
from transom_service.store.bindings import Bindings
from transom_service.store.bucket import Bucket

MOST_LISTED_USERS = 100

_GRAPH_MAGIC = b"transom graph entry 1\n"
_USUAL_HEADER_BYTES = 16 << 10
_LONGEST_HEADER_BYTES = 1 << 30
"""No real one comes near; a damaged length may."""
_LENGTH_AT = len(_GRAPH_MAGIC) + 64  # after the header's checksum
_HEADER_AT = _LENGTH_AT + 8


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
        self.bindings = Bindings(bucket)
        self.index = index.Index(bucket, self._uses_of)
        self._headers: BoundedCache[GraphHeader] = BoundedCache(capacity=16 << 20)

    def missing(self, addresses: Sequence[Address]) -> list[Address]:
        sizes = self.bucket.map(
            lambda at: self.bucket.size(at.key) if is_id(at.id) else None, addresses
        )
        return [at for at, size in zip(addresses, sizes, strict=True) if size is None]

    def require(self, addresses: Sequence[Address]) -> None:
        """Raise the error that lists the absent entries, if there are any."""
        if missing := self.missing(addresses):
            raise absent(missing)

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

    def list_tensors(self, after: str, count: int | None) -> list[dict[str, Any]]:
        """The id, dtype, shape and size of the next tensors. Their data are not checked."""
        ids = filter(is_id, self.bucket.names(folder_of("tensor"), after))
        rows: list[dict[str, Any]] = []
        while batch := [*itertools.islice(ids, None if count is None else count - len(rows))]:
            rows += filter(None, self.bucket.map(self._outline, batch))
        return rows

    def write_graph(self, header: GraphHeader, source: Pieces) -> None:
        """Store a graph, unless something that it uses has gone. `delete` gives the reasoning."""
        address, began = Address("graph", header.id), time.monotonic()
        with self.index.claim(header.uses):
            self.require(header.uses)
            self._write(address, [*_encode_header(header), *source])
            self.index.add({header.id: header.uses})
        may_have_lapsed = time.monotonic() - began > index.CLAIM_SECONDS / 2  # clocks differ
        if may_have_lapsed and (missing := self.missing(header.uses)):
            self.bucket.delete(address.key)
            self.index.remove(header.id, header.uses)
            raise absent(missing)

    def bind(self, name: str, graph_id: str) -> str | None:
        """Point a name at a stored graph, and return the id that it had."""
        used = [Address("graph", graph_id)]
        with self.index.claim(used):
            self.require(used)
            previous = self.bindings.read(name)
            self.bindings.write(name, graph_id)
        return previous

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

    def list_graphs(
        self, after: str = "", count: int | None = None
    ) -> dict[str, GraphHeader | None]:
        """The next graphs' headers by id, or None where one is damaged."""
        headers: dict[str, GraphHeader | None] = {}
        folder = folder_of("graph")
        stamps = self.bucket.list(folder) if count is None else {}  # by which headers are cached
        ids = filter(is_id, self.bucket.names(folder, after))

        def read(graph_id: str) -> None:
            with contextlib.suppress(UnknownGraphError):  # deleted meanwhile
                try:
                    headers[graph_id] = self._cached_header(graph_id, stamps.get(graph_id))
                except DamagedEntryError:
                    headers[graph_id] = None

        while batch := [*itertools.islice(ids, None if count is None else count - len(headers))]:
            self.bucket.map(read, batch)
        return dict(sorted(headers.items()))

    def delete(self, address: Address, allowance: Allowance) -> None:
        """Remove an entry that no graph or name uses.

        One that does may be arriving elsewhere. That side claims the entry and then looks for it;
        this side removes it and then looks for claims. So at least one sees the other: either that
        upload is refused before it has written anything, or the entry is put back here.
        """
        self.require([address])
        self._refuse_if_used(address)
        uses = self._uses_of(address.id) if address.kind == "graph" else []
        entry = self._read_whole(address, allowance)
        self.bucket.delete(address.key)
        try:
            self._refuse_if_used(address)
        except Error:
            self.bucket.write(address.key, [entry])
            raise
        self.index.remove(address.id, uses)

    def _refuse_if_used(self, address: Address) -> None:
        is_claimed = self.index.is_claimed(address)  # first, as a claim ends after its use begins
        users = [*itertools.islice(self.index.users(address), MOST_LISTED_USERS)]
        what = f"{address.kind} {address.id}"
        bound = self.bindings.read_all() if address.kind == "graph" else {}
        if names := sorted(name for name, graph_id in bound.items() if graph_id == address.id):
            hint = "move or delete the names under names first"
            raise InUseError(f"{what} is called {names[0]}", hint, used_by=users, names=names)
        if users:
            raise InUseError(
                f"{what} is used by graph {users[0]}{' and others' if users[1:] else ''}",
                "delete the graphs under used_by first",
                used_by=users,
            )
        if is_claimed:
            raise InUseError(
                f"{what} is used by a graph or name that is being stored",
                f"if that fails, this can be deleted within {index.CLAIM_SECONDS} seconds",
                used_by=[],
            )

    def _uses_of(self, graph_id: str) -> list[Address]:
        try:
            return self.read_header(graph_id).uses
        except (UnknownGraphError, DamagedEntryError):
            return []

    def _outline(self, tensor_id: str) -> dict[str, Any] | None:
        try:
            spec = parse_outline(self._read(Address("tensor", tensor_id), LONGEST_OUTLINE_BYTES))
        except UnknownRefError:  # deleted meanwhile
            return None
        except ValueError:
            return {"id": tensor_id, "damaged": True}
        return {"id": tensor_id, **spec}

    def _cached_header(self, graph_id: str, stamp: str | None) -> GraphHeader:
        header = self._headers.get((graph_id, stamp))
        if header is None:
            header = self.read_header(graph_id)
            if stamp is not None:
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
            raise absent([address])
        return entry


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
