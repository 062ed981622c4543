"""The store as requests see it: loaded once, kept within a bound, and off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from transom.core.cache import BoundedCache, Memo
from transom.core.ids import is_id
from transom.core.tensor import Tensor, wrap
from transom.errors import (
    DamagedEntryError,
    Error,
    InUseError,
    StoreUnavailableError,
    UnknownGraphError,
    UnknownRefError,
    quote,
    suggest,
)
from transom.formats.allowance import Allowance
from transom.graph.onnx_files import copy_file, with_data_files
from transom_service.store.bucket import Bucket
from transom_service.store.entries import Address, Entries
from transom_service.store.graphs import (
    ONNX,
    GraphFile,
    Model,
    read_model,
    stored_source,
    write_model,
)
from transom_service.store.migration import REVISION

Result = TypeVar("Result")

_THREADS = 16
"""They mostly wait, for a disk or a network."""
_ENTRY_OVERHEAD_BYTES = 1024
_OUTAGE_SECONDS = 10.0
"""How long what is loaded is used without asking a store that has just failed."""
_log = logging.getLogger("transom")


@dataclass(slots=True)
class _Loaded:
    value: Any
    seen_at: float
    """When the store last had it."""


class Library:
    """Stored tensors as constants, and stored and named graphs ready to run."""

    def __init__(self, bucket: Bucket, cache_bytes: int, max_nodes: int) -> None:
        self.named: dict[str, Model] = {}
        """The graphs of `--graph`, which stay loaded and are not in the store."""
        self._bucket = bucket
        self._entries = Entries(bucket)
        self._max_nodes = max_nodes
        self._cache: BoundedCache[_Loaded] = BoundedCache(cache_bytes)
        self._loading = weakref.WeakValueDictionary[Address, Any]()
        self._loading_lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "transom-store")

    def close(self) -> None:
        self._threads.shutdown()

    def name_graph(self, name: str, path: Path) -> None:
        """Load a file of the operator's. It blocks, and may read the weights beside the file."""
        try:
            source = GraphFile.of(copy_file(path))
            if source.format == ONNX:
                source = GraphFile.of_onnx(with_data_files(source.data, path, self._max_nodes))
            self.named[name] = self._read_model(source, Allowance.unlimited())
        except Error as error:
            raise error.within(f"--graph {name}={path}") from None

    def add_tensor(self, tensor: Tensor) -> Awaitable[str]:
        return self._off_loop(self._entries.write_tensor, tensor)

    def read_tensor(self, tensor_id: str, allowance: Allowance) -> Awaitable[Tensor]:
        """The tensor from the store itself, so that reading it back proves it sound."""
        return self._off_loop(self._entries.read_tensor, tensor_id, allowance)

    async def fetch_tensors(self, ids: Collection[str], allowance: Allowance) -> dict[str, Tensor]:
        """Constants by id, or the `UnknownRefError` that lists all the missing ones."""
        return await self._fetch([Address("tensor", each) for each in ids], allowance)

    async def fetch_graph(self, id_or_name: str, allowance: Allowance) -> Model:
        address = self.graph_address(id_or_name)
        if model := self._named_by_id(address.id):
            return model
        found: Model = (await self._fetch([address], allowance))[address.id]
        return found

    def graph_address(self, id_or_name: str) -> Address:
        graph_id = self.named[id_or_name].id if id_or_name in self.named else id_or_name.lower()
        if not is_id(graph_id):
            hint = suggest(id_or_name, self.named) if self.named else "use the id of its upload"
            raise UnknownGraphError(f"no graph has the id or name {quote(id_or_name)}", hint)
        return Address("graph", graph_id)

    def check_graph(self, source: GraphFile, allowance: Allowance) -> Awaitable[Model]:
        """The graph of an upload, without storing it."""
        return self._off_loop(self._read_model, source, allowance)

    def add_graph(self, source: GraphFile, allowance: Allowance) -> Awaitable[Model]:
        return self._off_loop(self._add_graph, source, allowance)

    async def describe_graph(self, id_or_name: str) -> dict[str, Any]:
        """Its id, inputs and outputs, and its names and uses. No weights are read."""
        graph_id = self.graph_address(id_or_name).id
        if model := self._named_by_id(graph_id):
            return self._describe_named(model)
        return (await self._off_loop(self._entries.read_header, graph_id)).describe()

    async def list_graphs(self) -> list[dict[str, Any]]:
        headers = await self._off_loop(self._entries.list_graphs)
        listed = {
            graph_id: {"id": graph_id, "damaged": True} if header is None else header.describe()
            for graph_id, header in headers.items()
        }
        listed |= {model.id: self._describe_named(model) for model in self.named.values()}
        return list(listed.values())

    async def delete(self, address: Address, allowance: Allowance) -> None:
        for name, model in self.named.items():
            uses = model.refs.values() if address.kind == "tensor" else [model.id]
            if address.id in uses:
                raise InUseError(
                    f"{address.kind} {address.id} is in use by --graph {name}",
                    "restart the server without that flag",
                    used_by=[model.id],
                )
        await self._off_loop(self._entries.delete, address, allowance)
        self._cache.discard(address)

    def _off_loop(self, work: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return asyncio.wrap_future(self._threads.submit(work, *arguments))

    def _named_by_id(self, graph_id: str) -> Model | None:
        return next((model for model in self.named.values() if model.id == graph_id), None)

    def _describe_named(self, model: Model) -> dict[str, Any]:
        names = [name for name, each in self.named.items() if each.id == model.id]
        return {**model.describe(), "names": names, "uses": sorted(set(model.refs.values()))}

    async def _fetch(self, addresses: list[Address], allowance: Allowance) -> dict[str, Any]:
        found = {}
        for address in addresses:
            loaded = self._cache.get(address)
            if loaded is None or not self._bucket.still_has(address.key, loaded.seen_at):
                return await self._off_loop(self._load_all, addresses, allowance)
            found[address.id] = loaded.value
        return found

    def _load_all(self, addresses: list[Address], allowance: Allowance) -> dict[str, Any]:
        """Asks the store even about what is loaded, since another process may have deleted it."""
        seen_at = time.monotonic()
        try:
            self._entries.require(addresses)
        except StoreUnavailableError:
            if not all(map(self._cache.get, addresses)):
                raise
            # An id fixes its content, so what is loaded cannot be wrong.
            seen_at = time.monotonic() + _OUTAGE_SECONDS
        found = {}
        for address in addresses:
            with self._lock_for(address):
                loaded = self._cache.get(address) or self._load(address, allowance)
            loaded.seen_at, found[address.id] = seen_at, loaded.value
        return found

    def _lock_for(self, address: Address) -> contextlib.AbstractContextManager[Any]:
        """So that requests that arrive together share one copy, and what is derived from it."""
        with self._loading_lock:
            lock: threading.Lock = self._loading.setdefault(address, threading.Lock())
            return lock

    def _load(self, address: Address, allowance: Allowance) -> _Loaded:
        if address.kind == "tensor":
            tensor = self._entries.read_tensor(address.id, allowance)
            return self._keep(address, wrap(tensor.spec, tensor.numpy(), memo=Memo()))
        source = stored_source(*self._entries.read_graph(address.id, allowance))
        model = self._read_model(source, _Reserving(allowance))
        return self._keep(address, model._replace(id=address.id))

    def _keep(self, address: Address, value: Tensor | Model) -> _Loaded:
        loaded = _Loaded(value, time.monotonic())
        weight, room = value.nbytes + _ENTRY_OVERHEAD_BYTES, self._cache.capacity
        if weight > room:
            _log.warning(
                "%s %s takes %d bytes and the cache holds %d, so every request loads it again; "
                "raise --cache-bytes",
                *(address.kind, address.id, weight, room),
            )
        return self._cache.put(address, loaded, weight)

    def _read_model(self, source: GraphFile, allowance: Allowance) -> Model:
        fetch = functools.partial(self._load_parts, allowance=allowance)
        return read_model(source, fetch, allowance, self._max_nodes)

    def _load_parts(
        self, tensor_ids: Collection[str], graph_ids: Collection[str], allowance: Allowance
    ) -> Mapping[str, Any]:
        named = {each: model for each in graph_ids if (model := self._named_by_id(each))}
        addresses = [Address("tensor", each) for each in tensor_ids]
        addresses += [Address("graph", each) for each in graph_ids if each not in named]
        return named | self._load_all(addresses, allowance)

    def _add_graph(self, source: GraphFile, allowance: Allowance) -> Model:
        model = self._read_model(source, allowance)
        address = Address("graph", model.id)
        stored = [each for each in model.nested if not self._named_by_id(each)]
        nested = [Address("graph", each) for each in stored if each != model.id]
        with contextlib.suppress(UnknownGraphError, UnknownRefError, DamagedEntryError):
            header = self._entries.read_header(model.id)
            # Wrapping can give back a graph that is wrapped, and neither could then be deleted.
            nested = [at for at in header.uses if at.kind == "graph"]
            if header.revision < REVISION:  # it stays if it is sound: it may take more shapes
                kept: Model = self._load(address, allowance).value
                return kept
        self._entries.write_graph(*write_model(model, source, nested))
        loaded = self._cache.get(address)
        if loaded is None or set(loaded.value.refs.values()) != set(model.refs.values()):
            self._keep(address, model)
        return model


class _Reserving(Allowance):
    """For what was admitted once: no limit on its form, but its memory is the request's."""

    def __init__(self, payer: Allowance) -> None:
        super().__init__(1 << 62, 1 << 62)
        self._payer = payer

    def reserve(self, nbytes: int) -> None:
        self._payer.reserve(nbytes)
