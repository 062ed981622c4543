"""Who a request is from: the name of its key or, on a server without keys, its address."""

from __future__ import annotations

import functools
import hashlib
import hmac
import ipaddress
from typing import NamedTuple

from transom.errors import UnauthorizedError
from transom_service.settings import Settings


class Caller(NamedTuple):
    """The queue, the memory budget and the threads are shared fairly among names."""

    name: str = ""
    has_key: bool = False
    runs_only: bool = False
    """Whether it may not use the store, other than by running what is there."""


ANYONE = Caller()
"""Whoever asks for what needs no key."""


class Callers:
    """Compares digests, all of them every time, so that timing tells nothing of any key."""

    def __init__(self, settings: Settings) -> None:
        self._keys = [
            (_digest(key.secret.encode()), Caller(key.name, True, key.runs_only))
            for key in settings.all_keys
        ]

    def identify(self, authorization: bytes, address: str) -> Caller:
        """The caller with this Authorization header and IP address, or an `UnauthorizedError`."""
        if not self._keys:
            return _caller_at(address)
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("this server needs a key", "send 'Authorization: Bearer KEY'")
        offered = _digest(key.strip())
        if found := [caller for known, caller in self._keys if hmac.compare_digest(offered, known)]:
            return found[0]
        raise UnauthorizedError(
            "the key is wrong", "use one of the server's TRANSOM_API_KEYS or TRANSOM_NAMED_KEYS"
        )


def _digest(key: bytes) -> bytes:
    return hashlib.blake2s(key).digest()


@functools.lru_cache(4096)
def _caller_at(address: str) -> Caller:
    """One host can have every address of an IPv6 /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return Caller(address)
    return Caller(str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False)))
