"""The store as requests see it: loaded once, kept within a bound, and off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from transom.core.cache import BoundedCache, Memo
from transom.core.tensor import Tensor, wrap
from transom.errors import (
    DamagedEntryError,
    Error,
    InUseError,
    StoreFullError,
    StoreUnavailableError,
    UnknownGraphError,
    UnknownRefError,
)
from transom.formats.allowance import Allowance
from transom.graph import OnnxFiles
from transom.graph.files import read_graph_file
from transom_service.store.addresses import Address, absent
from transom_service.store.bucket import Bucket
from transom_service.store.entries import Entries
from transom_service.store.graphs import (
    GraphFile,
    Model,
    read_model,
    stored_source,
    write_model,
)
from transom_service.store.migration import REVISION

Result = TypeVar("Result")

INDEX_SECONDS = 60.0
"""How often the index catches up with graphs that came without their marks."""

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
        self.entries = Entries(bucket)
        self._max_nodes = max_nodes
        self._cache: BoundedCache[_Loaded] = BoundedCache(cache_bytes)
        self._pinned: Mapping[Address, _Loaded] = {}
        """The graphs of stored names, which take their room from the cache and are not dropped."""
        self._loading = weakref.WeakValueDictionary[Address, Any]()
        self._loading_lock = threading.Lock()
        self._arriving = weakref.WeakValueDictionary[Address, asyncio.Event]()
        """What a request is loading. Others wait for it on the loop, where they take no thread."""
        self._threads = ThreadPoolExecutor(_THREADS, "transom-store")
        self._checkers = ThreadPoolExecutor(_THREADS, "transom-check")
        self._overdue: Future[list[Address]] | None = None
        """A check that has outlasted a request's patience."""
        self._closed = threading.Event()

    def keep_index(self) -> None:
        """Bring the index up to date in the background, now and from time to time."""

        def keep() -> None:
            while not self._closed.is_set():
                with contextlib.suppress(Error):  # a delete says so, if it matters
                    self.entries.index.catch_up()
                self._closed.wait(INDEX_SECONDS)

        threading.Thread(target=keep, name="transom-index", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._checkers.shutdown(wait=False, cancel_futures=True)
        self._threads.shutdown()

    def name_graph(self, name: str, path: Path) -> None:
        """Load a file of the operator's. It blocks, and may read the weights beside the file."""
        try:
            file = read_graph_file(path, self._max_nodes)
            source = (
                GraphFile.of_onnx(file) if isinstance(file, OnnxFiles) else GraphFile.of(file.data)
            )
            self.named[name] = self.read_model(source, Allowance.unlimited())
        except Error as error:
            raise error.within(f"--graph {name}={path}") from None

    def add_tensor(self, tensor: Tensor) -> Awaitable[str]:
        return self.off_loop(self.entries.write_tensor, tensor)

    def read_tensor(self, tensor_id: str, allowance: Allowance) -> Awaitable[Tensor]:
        """The tensor from the store itself, so that reading it back proves it sound."""
        return self.off_loop(self.entries.read_tensor, tensor_id, allowance)

    def list_tensors(self, after: str, count: int | None) -> Awaitable[list[dict[str, Any]]]:
        return self.off_loop(self.entries.list_tensors, after, count)

    async def fetch_tensors(self, ids: Collection[str], allowance: Allowance) -> dict[str, Tensor]:
        """Constants by id, or the `UnknownRefError` that lists all the missing ones."""
        return await self._fetch([Address("tensor", each) for each in ids], allowance)

    async def fetch_graph(self, graph_id: str, allowance: Allowance) -> Model:
        if model := self.named_by_id(graph_id):
            return model
        found: Model = (await self._fetch([Address("graph", graph_id)], allowance))[graph_id]
        return found

    def load_graph(self, graph_id: str, allowance: Allowance) -> Model:
        """A stored graph. It blocks."""
        found: Model = self._load_all([Address("graph", graph_id)], allowance)[graph_id]
        return found

    def check_room(self, models: Iterable[Model]) -> None:
        """Refuse graphs that could not all be pinned."""
        weight, room = _weight({each.id: each for each in models}.values()), self._cache.capacity
        if weight > room:
            raise StoreFullError(
                f"named graphs stay loaded, and would take {weight:,} of a worker's {room:,} bytes",
                "delete a name, raise --cache-bytes, or run the graph by its id",
            )

    def pin(self, models: Iterable[Model]) -> None:
        """Keep just these graphs loaded. Those pinned before go back to the cache, still warm."""
        before, pinned = self._pinned, {}
        for model in models:
            address = Address("graph", model.id)
            pinned[address] = self._find(address) or _Loaded(model, time.monotonic())
        self._pinned = pinned
        self._cache.extra = -_weight(each.value for each in pinned.values())
        for address in pinned.keys() - before.keys():
            self._cache.discard(address)
        for address in before.keys() - pinned.keys():
            self._cache.put(address, before[address], _weight([before[address].value]))

    def add_graph(self, model: Model, source: GraphFile, allowance: Allowance) -> Awaitable[Model]:
        """Store the graph that `read_model` made of `source`."""
        return self.off_loop(self._add_graph, model, source, allowance)

    async def describe_graph(self, graph_id: str) -> dict[str, Any]:
        """Its id, inputs, outputs and uses. No weights are read."""
        if model := self.named_by_id(graph_id):
            return self._describe_named(model)
        return (await self.off_loop(self.entries.read_header, graph_id)).describe()

    async def list_graphs(self, after: str, count: int | None) -> list[dict[str, Any]]:
        """The next graphs in order of id, those of `--graph` among them."""
        headers = await self.off_loop(self.entries.list_graphs, after, count)
        listed = {
            graph_id: {"id": graph_id, "damaged": True} if header is None else header.describe()
            for graph_id, header in headers.items()
        }
        listed |= {model.id: self._describe_named(model) for model in self.named.values()}
        return [listed[graph_id] for graph_id in sorted(listed) if graph_id > after][:count]

    async def delete(self, address: Address, allowance: Allowance) -> None:
        for name, model in self.named.items():
            uses = model.refs.values() if address.kind == "tensor" else [model.id]
            if address.id in uses:
                raise InUseError(
                    f"{address.kind} {address.id} is in use by --graph {name}",
                    "restart the server without that flag",
                    used_by=[model.id],
                )
        await self.off_loop(self.entries.delete, address, allowance)
        self._cache.discard(address)

    def off_loop(self, work: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return asyncio.wrap_future(self._threads.submit(work, *arguments))

    def named_by_id(self, graph_id: str) -> Model | None:
        return next((model for model in self.named.values() if model.id == graph_id), None)

    def _describe_named(self, model: Model) -> dict[str, Any]:
        return {**model.describe(), "names": [], "uses": sorted(set(model.refs.values()))}

    def _find(self, address: Address) -> _Loaded | None:
        return self._pinned.get(address) or self._cache.get(address)

    async def _fetch(self, addresses: list[Address], allowance: Allowance) -> dict[str, Any]:
        found, unsure = {}, {}
        for address in addresses:
            if (loaded := self._find(address) or await self._await_arrival(address)) is None:
                return await self._fetch_anew(addresses, allowance)
            found[address.id] = loaded.value
            if not self._bucket.still_has(address.key, loaded.seen_at):
                unsure[address] = loaded
        if unsure and (missing := await self._ask_about(unsure)):
            raise absent(missing)
        return found

    async def _await_arrival(self, address: Address) -> _Loaded | None:
        if arrival := self._arriving.get(address):
            await arrival.wait()
        return self._find(address)

    async def _fetch_anew(self, addresses: list[Address], allowance: Allowance) -> dict[str, Any]:
        arrival = asyncio.Event()
        self._arriving.update(dict.fromkeys(addresses, arrival))
        try:
            return await self.off_loop(self._load_all, addresses, allowance)
        finally:
            arrival.set()

    async def _ask_about(self, unsure: Mapping[Address, _Loaded]) -> list[Address]:
        """Which loaded entries have been deleted, if the store says so in good time."""
        if self._overdue is not None and not self._overdue.done():
            return []
        check = self._checkers.submit(self._check, unsure)
        answer = asyncio.wrap_future(check)
        if (await asyncio.wait([answer], timeout=self._bucket.patience))[0]:
            return answer.result()
        if not check.cancel():
            self._overdue = check
        return []

    def _check(self, unsure: Mapping[Address, _Loaded]) -> list[Address]:
        # Another check may have answered while this one waited for a thread.
        asked = [at for at in unsure if not self._bucket.still_has(at.key, unsure[at].seen_at)]
        seen_at, missing = time.monotonic(), []
        try:
            missing = self.entries.missing(asked)
        except StoreUnavailableError:  # an id fixes its content, so what is loaded cannot be wrong
            seen_at = time.monotonic() + _OUTAGE_SECONDS
        for address in asked:
            if address in missing:
                self._cache.discard(address)
            else:
                unsure[address].seen_at = seen_at
        return missing

    def _load_all(self, addresses: list[Address], allowance: Allowance) -> dict[str, Any]:
        """Asks the store even about what is loaded, since another process may have deleted it."""
        seen_at = time.monotonic()
        try:
            self.entries.require(addresses)
        except StoreUnavailableError:
            if not all(map(self._find, addresses)):
                raise
            seen_at = time.monotonic() + _OUTAGE_SECONDS
        found = {}
        for address in addresses:
            with self._lock_for(address):
                loaded = self._find(address) or self._load(address, allowance)
            loaded.seen_at, found[address.id] = seen_at, loaded.value
        return found

    def _lock_for(self, address: Address) -> contextlib.AbstractContextManager[Any]:
        """So that requests that arrive together share one copy, and what is derived from it."""
        with self._loading_lock:
            lock: threading.Lock = self._loading.setdefault(address, threading.Lock())
            return lock

    def _load(self, address: Address, allowance: Allowance) -> _Loaded:
        if address.kind == "tensor":
            tensor = self.entries.read_tensor(address.id, allowance)
            return self._keep(address, wrap(tensor.spec, tensor.numpy(), memo=Memo()))
        source = stored_source(*self.entries.read_graph(address.id, allowance))
        model = self.read_model(source, _Reserving(allowance))
        return self._keep(address, model._replace(id=address.id))

    def _keep(self, address: Address, value: Tensor | Model) -> _Loaded:
        loaded = _Loaded(value, time.monotonic())
        weight, room = _weight([value]), self._cache.capacity + self._cache.extra
        if weight > room:
            _log.warning(
                "%s %s takes %d bytes and the cache has %d, so every request loads it again; "
                "raise --cache-bytes",
                *(address.kind, address.id, weight, room),
            )
        return self._cache.put(address, loaded, weight)

    def read_model(self, source: GraphFile, allowance: Allowance) -> Model:
        """The checked graph, which is not stored. It blocks."""
        fetch = functools.partial(self._load_parts, allowance=allowance)
        return read_model(source, fetch, allowance, self._max_nodes)

    def _load_parts(
        self, tensor_ids: Collection[str], graph_ids: Collection[str], allowance: Allowance
    ) -> Mapping[str, Any]:
        named = {each: model for each in graph_ids if (model := self.named_by_id(each))}
        addresses = [Address("tensor", each) for each in tensor_ids]
        addresses += [Address("graph", each) for each in graph_ids if each not in named]
        return named | self._load_all(addresses, allowance)

    def _add_graph(self, model: Model, source: GraphFile, allowance: Allowance) -> Model:
        address = Address("graph", model.id)
        stored = [each for each in model.nested if not self.named_by_id(each)]
        nested = [Address("graph", each) for each in stored if each != model.id]
        with contextlib.suppress(UnknownGraphError, UnknownRefError, DamagedEntryError):
            header = self.entries.read_header(model.id)
            # Wrapping can give back a graph that is wrapped, and neither could then be deleted.
            nested = [at for at in header.uses if at.kind == "graph"]
            if header.revision < REVISION:  # it stays if it is sound: it may take more shapes
                sound: Model = self._load(address, allowance).value
                return sound
        self.entries.write_graph(*write_model(model, source, nested))
        loaded = self._find(address) or self._keep(address, model)
        if set(loaded.value.refs.values()) != set(model.refs.values()):
            loaded.value = model
        kept: Model = loaded.value
        return kept


def _weight(values: Iterable[Tensor | Model]) -> int:
    return sum(value.nbytes + _ENTRY_OVERHEAD_BYTES for value in values)


class _Reserving(Allowance):
    """For what was admitted once: no limit on its form, but its memory is the request's."""

    def __init__(self, payer: Allowance) -> None:
        super().__init__(1 << 62, 1 << 62)
        self._payer = payer

    def reserve(self, nbytes: int) -> None:
        self._payer.reserve(nbytes)
