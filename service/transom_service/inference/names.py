"""The names that a worker serves. Each follows the store, once its new graph is warm here."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

from transom.core.ids import is_id
from transom.errors import (
    Error,
    InUseError,
    InvalidParamsError,
    OverloadedError,
    StoreFullError,
    StoreUnavailableError,
    UnknownGraphError,
    quote,
    suggest,
)
from transom.formats.allowance import Allowance
from transom.graph import Graph
from transom_service.inference.admission import Lease
from transom_service.settings import name_fault
from transom_service.store.bindings import DAMAGED, damaged_name
from transom_service.store.graphs import Model
from transom_service.store.library import Library

MAX_NAMES = 1024
POLL_SECONDS = 0.25
RETRY_SECONDS = 5.0
"""The first pause after a graph has failed to load. Each further one is twice as long."""

_LONGEST_RETRY_SECONDS = 300.0
_OUTAGE_POLL_SECONDS = 2.0
_WARMING_THREADS = 4
_log = logging.getLogger("transom")


class Named(NamedTuple):
    """A name, as this worker sees it."""

    name: str
    id: str
    """The graph that it is bound to. It is empty if the name's entry is damaged."""
    state: Literal["ready", "loading", "failed"]
    """Of that graph."""
    serving: str | None
    """The warm graph that its requests run: until `id` is ready, the one before, if any."""
    error: Mapping[str, Any] | None = None
    """The problem, if it has failed."""


class Moved(NamedTuple):
    model: Model
    previous: str | None
    """The id that the name had."""


class _Warm(NamedTuple):
    model: Model
    uses: list[str]


class _Failure(NamedTuple):
    problem: Mapping[str, Any]
    pause: float
    retry_at: float


class Names:
    """Those of `--graph`, which are fixed and come first, and those in the store."""

    def __init__(
        self, library: Library, rehearse: Callable[[Graph], None], new_lease: Callable[[], Lease]
    ) -> None:
        self._library = library
        self._bindings = library.entries.bindings
        self._rehearse = rehearse
        self._new_lease = new_lease
        self._bound: Mapping[str, str] = {}
        """What the store said last. It and `_warm` are replaced whole, so readers need no lock."""
        self._warm: Mapping[str, _Warm] = {}
        self._warming: set[tuple[str, str]] = set()
        self._failures: dict[tuple[str, str], _Failure] = {}
        self._clock, self._bound_at = itertools.count(1), 0
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_WARMING_THREADS, "transom-names")
        self._settled, self._closed = threading.Event(), threading.Event()
        self._is_following = False

    def follow(self, patience: float) -> None:
        """Follow the store from now on. Wait up to `patience` until each name is warm or failed."""
        self._is_following = True
        threading.Thread(target=self._watch, name="transom-watch", daemon=True).start()
        self._settled.wait(patience)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._settled.set()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._library.named, *self._bound}))

    def __contains__(self, name: object) -> bool:
        return name in self._library.named or name in self._bound

    def states(self) -> list[Named]:
        """Every name in order, without asking the store. It is at most `POLL_SECONDS` behind."""
        with self._lock:
            return [self._state(name) for name in self]

    async def refresh(self) -> None:
        """Ask the store now."""
        await self._library.off_loop(self._refresh)

    def by_graph(self) -> dict[str, list[str]]:
        """The names that each id has."""
        names: dict[str, list[str]] = {}
        for each in self.states():
            names.setdefault(each.id, []).append(each.name)
        return names

    async def fetch(self, id_or_name: str, allowance: Allowance) -> Model:
        if warm := self._warm.get(id_or_name):
            return warm.model
        return await self._library.fetch_graph(await self._look_up(id_or_name), allowance)

    async def describe(self, id_or_name: str) -> dict[str, Any]:
        """The graph that a request would run, with its names and uses. No weights are read."""
        if warm := self._warm.get(id_or_name):
            described = {**warm.model.describe(), "names": [], "uses": warm.uses}
        else:
            described = await self._library.describe_graph(await self._look_up(id_or_name))
            if not self._library.named_by_id(described["id"]):
                await self.refresh()
        return {**described, "names": self.by_graph().get(described["id"], [])}

    def check(self, name: str, model: Model | None = None) -> None:
        """Refuse a name that cannot be bound, or that would pass a limit with `model`."""
        if fault := name_fault(name):
            raise InvalidParamsError(fault, "choose another name")
        self._refuse_if_fixed(name)
        if name not in self._bound and len(self._bound) >= MAX_NAMES:
            raise StoreFullError(
                f"the store has {MAX_NAMES:,} names, which is the limit",
                "delete a name; its graph still runs by its id",
            )
        if model is not None:
            self._check_room(name, model)

    async def bind(self, name: str, graph: str | Model, allowance: Allowance) -> Moved:
        """Warm a stored graph here, and only then bind the name to it."""
        return await self._library.off_loop(self._bind, name, graph, allowance)

    async def unbind(self, name: str) -> None:
        self._refuse_if_fixed(name)
        await self._library.off_loop(self._unbind, name)

    def _state(self, name: str) -> Named:
        if fixed := self._library.named.get(name):
            return Named(name, fixed.id, "ready", fixed.id)
        wanted, serving = self._bound[name], self._serving(name)
        if serving == wanted:
            return Named(name, wanted, "ready", serving)
        if failure := self._failures.get((name, wanted)):
            return Named(name, wanted, "failed", serving, failure.problem)
        return Named(name, wanted, "loading", serving)

    def _serving(self, name: str) -> str | None:
        warm = self._warm.get(name)
        return warm.model.id if warm else None

    async def _look_up(self, id_or_name: str) -> str:
        """The id of what is not warm by name. Another replica may have bound it just now."""
        if fixed := self._library.named.get(id_or_name):
            return fixed.id
        if is_id(id_or_name.lower()):
            return id_or_name.lower()
        graph_id = await self._library.off_loop(self._bindings.read, id_or_name)
        if graph_id is None:
            raise self._unknown(id_or_name)
        if graph_id == DAMAGED:
            raise damaged_name(id_or_name)
        return graph_id

    def _unknown(self, name: str) -> Error:
        known = [each for each in self if each != name]
        hint = suggest(name, known) if known else "use the id of its upload"
        return UnknownGraphError(f"no graph has the id or name {quote(name)}", hint)

    def _refuse_if_fixed(self, name: str) -> None:
        if fixed := self._library.named.get(name):
            raise InUseError(
                f"the name {name} is fixed by --graph",
                "choose another name, or restart the server without that flag",
                used_by=[fixed.id],
            )

    def _check_room(self, name: str, model: Model) -> None:
        others = [warm.model for each, warm in self._warm.items() if each != name]
        self._library.check_room([*others, model])

    def _warm_up(self, name: str, graph: str | Model, allowance: Allowance) -> _Warm:
        graph_id = graph if isinstance(graph, str) else graph.id
        if graph_id == DAMAGED:
            raise damaged_name(name)
        uses = [each.id for each in self._library.entries.read_header(graph_id).uses]
        model = self._library.load_graph(graph, allowance) if isinstance(graph, str) else graph
        self._check_room(name, model)
        self._rehearse(model.graph)
        return _Warm(model, uses)

    def _bind(self, name: str, graph: str | Model, allowance: Allowance) -> Moved:
        self._refresh()
        self.check(name)
        warm = self._warm_up(name, graph, allowance)
        previous = self._library.entries.bind(name, warm.model.id)
        with self._lock:
            self._switch(name, warm)
            self._adopt({**self._bound, name: warm.model.id}, next(self._clock))
        return Moved(warm.model, previous or None)

    def _unbind(self, name: str) -> None:
        if self._bindings.read(name) is None:
            raise self._unknown(name)
        self._bindings.delete(name)
        self._refresh()

    def _watch(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                self._refresh()
                pause = POLL_SECONDS
            except Exception as error:  # what is warm goes on running
                if not isinstance(error, StoreUnavailableError):
                    _log.exception("the names could not be read")
                self._settled.set()
                pause = _OUTAGE_POLL_SECONDS

    def _refresh(self) -> None:
        began = next(self._clock)
        bound = self._bindings.read_all()
        with self._lock:
            if began > self._bound_at:  # or it would undo what has been learnt since
                self._adopt(bound, began)

    def _adopt(self, bound: Mapping[str, str], at: int) -> None:
        """Drop the names that have gone, and start warming those that have moved."""
        for name in self._library.named.keys() & bound.keys() - self._bound.keys():
            _log.warning("--graph %s hides the stored name %s", name, name)
        for name in self._bound.keys() - bound.keys():
            _log.info("the name %s is deleted; it had graph %s", name, self._bound[name])
        self._bound, self._bound_at = bound, at
        if self._warm.keys() - bound.keys():
            self._serve({name: warm for name, warm in self._warm.items() if name in bound})
        behind = [
            (name, graph_id)
            for name, graph_id in bound.items()
            if graph_id != self._serving(name) and name not in self._library.named
        ]
        self._failures = {each: self._failures[each] for each in behind if each in self._failures}
        if self._closed.is_set() or not self._is_following:
            return
        for each in behind:
            failure = self._failures.get(each)
            if each not in self._warming and not (failure and time.monotonic() < failure.retry_at):
                self._warming.add(each)
                self._threads.submit(self._catch_up, *each)
        if len(behind) == len(self._failures):
            self._settled.set()

    def _catch_up(self, name: str, graph_id: str) -> None:
        lease = self._new_lease()
        try:
            with contextlib.suppress(OverloadedError):  # the next poll tries again
                warm = self._warm_up(name, graph_id, lease)
                with self._lock:
                    if self._bound.get(name) == graph_id:
                        self._check_room(name, warm.model)
                        self._switch(name, warm)
        except Exception as error:
            self._fail(name, graph_id, error)
        finally:
            lease.release()
            with self._lock:
                self._warming.discard((name, graph_id))

    def _fail(self, name: str, graph_id: str, error: Exception) -> None:
        is_foreseen = isinstance(error, Error)
        _log.error("%s cannot run graph %s: %s", name, graph_id, error, exc_info=not is_foreseen)
        cause = error if isinstance(error, Error) else Error("the server's log has the cause")
        with self._lock:
            last = self._failures.get((name, graph_id))
            pause = min(2 * last.pause, _LONGEST_RETRY_SECONDS) if last else RETRY_SECONDS
            failure = _Failure(cause.to_problem(), pause, time.monotonic() + pause)
            self._failures[name, graph_id] = failure

    def _switch(self, name: str, warm: _Warm) -> None:
        if self._serving(name) != warm.model.id:
            _log.info("%s now runs graph %s", name, warm.model.id)
        self._serve({**self._warm, name: warm})

    def _serve(self, warm: Mapping[str, _Warm]) -> None:
        self._library.pin(each.model for each in warm.values())
        self._warm = warm
