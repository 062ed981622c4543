"""What uses what, so that a delete reads only the graphs that concern it.

All of it follows from the graphs' headers, which stay the truth: a mark only says where to look.
"""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from transom.core.ids import is_id
from transom.errors import StoreFullError
from transom_service.store.addresses import Address, folder_of
from transom_service.store.bucket import Bucket

CLAIM_SECONDS = 60
"""How long the claim of a server that has died goes on refusing deletes."""

_CLAIMS = "index/claims"
_COVERED = "index/covered"
"""A line for each graph whose marks have been checked, with its entry's stamp at the time."""


class Index:
    def __init__(self, bucket: Bucket, uses_of: Callable[[str], list[Address]]) -> None:
        """`uses_of` reads what a graph uses from its header, and gives nothing if it cannot."""
        self._bucket = bucket
        self._uses_of = uses_of
        self._has_caught_up = False
        self._catching_up = threading.RLock()

    def add(self, uses: Mapping[str, Iterable[Address]]) -> None:
        """Record what some graphs use, once they are stored."""
        self._bucket.mark([f"{_users(at)}/{graph}" for graph, used in uses.items() for at in used])

    def remove(self, graph_id: str, uses: list[Address]) -> None:
        """Forget a graph that has been deleted, unless it has been uploaded again meanwhile."""
        if uses:
            self._bucket.unmark([f"{_users(at)}/{graph_id}" for at in uses])
            self.add({graph_id: self._uses_of(graph_id)})

    def users(self, address: Address) -> Iterator[str]:
        """The ids of the graphs that use an entry, in order."""
        folder = _users(address)
        try:
            self._catch_up_once()
        except StoreFullError:  # deleting is the way out of that, so it has to work
            folder = folder_of("graph")
        return (graph for graph in self._bucket.names(folder) if address in self._uses_of(graph))

    @contextlib.contextmanager
    def claim(self, addresses: list[Address]) -> Iterator[None]:
        """Tell every server, meanwhile, that something is being stored which uses these."""
        if not addresses:
            yield
            return
        key = f"{_CLAIMS}/{int(time.time()) + CLAIM_SECONDS}-{secrets.token_hex(8)}"
        with contextlib.suppress(StoreFullError):  # then only a repeated upload can succeed
            self._bucket.write(key, ["\n".join(at.key for at in addresses).encode()])
        try:
            yield
        finally:
            self._bucket.delete(key)

    def is_claimed(self, address: Address) -> bool:
        for name in self._bucket.names(_CLAIMS):
            key, ends = f"{_CLAIMS}/{name}", name.partition("-")[0]
            if not ends.isdecimal() or int(ends) < time.time():
                self._bucket.delete(key)
            elif address.key.encode() in bytes(self._bucket.read(key) or b""):
                return True
        return False

    def catch_up(self) -> None:
        """Mark the graphs that came without: from an older release, a copy, or a crash.

        Any number of servers may do this at once, and any may die in it, since a line is written
        only after its marks, and stays true.
        """
        with self._catching_up:
            stamps = self._bucket.list(folder_of("graph"))
            lines = {f"{name} {stamp}".encode(): name for name, stamp in stamps.items()}
            covered = set(bytes(self._bucket.read(_COVERED) or b"").splitlines())
            if new := [name for line, name in lines.items() if line not in covered]:
                self.add(dict(zip(new, self._bucket.map(self._uses_of, new), strict=True)))
                self._bucket.write(_COVERED, [b"\n".join(lines)])
            self._has_caught_up = True

    def _catch_up_once(self) -> None:
        if not self._has_caught_up:
            with self._catching_up:
                if not self._has_caught_up:
                    self.catch_up()


def _users(address: Address) -> str:
    assert is_id(address.id)
    return f"index/{address.kind}s/{address.id}"
