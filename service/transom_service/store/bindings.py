"""Names in the store. Each is an entry that holds a graph's id."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple

from transom.core.ids import is_id
from transom.errors import DamagedEntryError, StoreFullError
from transom_service.settings import GRAPH_NAME
from transom_service.store.bucket import Bucket

DAMAGED = ""
"""Stands for the id in an entry that holds none."""
RELIST_SECONDS = 60.0
"""How soon a change is seen that the token missed: a copied file, or a writer that died."""

_FOLDER = "v1/names"
_TOKEN = "index/names"
"""Rewritten after each change, so that watching all names takes one small read."""
_LONGEST_ENTRY_BYTES = 128


class _Listing(NamedTuple):
    token: bytes
    made_at: float
    stamps: Mapping[str, str]
    ids: Mapping[str, str]


class Bindings:
    """Blocking access to the names. Of two writes to one name, the later wins."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._last = _Listing(b"", -float("inf"), {}, {})

    def read(self, name: str) -> str | None:
        """The id that a name stands for, or None if there is no such name."""
        if not GRAPH_NAME.fullmatch(name):
            return None
        if (entry := self._bucket.read(_key(name), _LONGEST_ENTRY_BYTES)) is None:
            return None
        text = str(entry, "ascii", "replace").strip()
        return text if is_id(text) else DAMAGED

    def read_all(self) -> Mapping[str, str]:
        """The ids by name, as of now. Only entries that have changed are read."""
        last, now = self._last, time.monotonic()
        token = bytes(self._bucket.read(_TOKEN) or b"")
        if token == last.token and now < last.made_at + RELIST_SECONDS:
            return last.ids
        stamps = self._bucket.list(_FOLDER)
        changed = [name for name in stamps if stamps[name] != last.stamps.get(name)]
        found = {
            **last.ids,
            **dict(zip(changed, self._bucket.map(self.read, changed), strict=True)),
        }
        ids = {name: each for name in stamps if (each := found.get(name)) is not None}
        self._last = _Listing(token, now, {name: stamps[name] for name in ids}, ids)
        return ids

    def write(self, name: str, graph_id: str) -> None:
        self._bucket.write(_key(name), [f"{graph_id}\n".encode()])
        self._announce()

    def delete(self, name: str) -> None:
        self._bucket.delete(_key(name))
        self._announce()

    def _announce(self) -> None:
        self._last = self._last._replace(made_at=-float("inf"))
        with contextlib.suppress(StoreFullError):
            self._bucket.write(_TOKEN, [secrets.token_hex(16).encode()])


def damaged_name(name: str) -> DamagedEntryError:
    return DamagedEntryError(
        f"the stored name {name} holds no id", "bind it again, and check the store's disk"
    )


def _key(name: str) -> str:
    assert GRAPH_NAME.fullmatch(name)
    return f"{_FOLDER}/{name}"
