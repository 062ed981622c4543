"""Bearer keys."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable

from transom.errors import InvalidParamsError, UnauthorizedError

_OPEN_PATHS = frozenset(
    ("/", "/docs", "/openapi.json", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
)


class Keys:
    """Compares digests, all of them every time, so that timing tells nothing of any key."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._digests = [hashlib.blake2s(key.encode()).digest() for key in keys]

    def refusal(
        self, path: str, headers: Iterable[tuple[bytes, bytes]]
    ) -> UnauthorizedError | None:
        """Why the request may not go on, if so."""
        if not self._digests or path in _OPEN_PATHS:
            return None
        for name, value in headers:
            if name == b"authorization":
                return self._check(value)
        return UnauthorizedError("this server needs a key", "send 'Authorization: Bearer KEY'")

    def _check(self, authorization: bytes) -> UnauthorizedError | None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return UnauthorizedError(
                "the Authorization header holds no bearer key", "send 'Authorization: Bearer KEY'"
            )
        offered, known = hashlib.blake2s(key.strip()).digest(), False
        for digest in self._digests:
            known |= hmac.compare_digest(offered, digest)
        if known:
            return None
        return UnauthorizedError("the key is wrong", "use one of the server's TRANSOM_API_KEYS")


def require_loopback(address: str) -> None:
    """Refuse an address that others can reach; for a server that has no keys."""
    if not ipaddress.ip_address(address).is_loopback:
        raise InvalidParamsError(
            f"listening on {address} would let anyone on the network use this server",
            "set TRANSOM_API_KEYS, or pass --allow-anonymous",
        )
