"""Bearer keys."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Iterable

from transom.errors import UnauthorizedError
from transom_service.http.routes.pages import ENDPOINTS as PAGES

PROBES = frozenset(("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"))
_OPEN_PATHS = PROBES | {"/openapi.json", *(page.path for page in PAGES)}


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
        scheme, _, key = dict(headers).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            return UnauthorizedError("this server needs a key", "send 'Authorization: Bearer KEY'")
        offered = hashlib.blake2s(key.strip()).digest()
        if sum(hmac.compare_digest(offered, digest) for digest in self._digests):
            return None
        return UnauthorizedError("the key is wrong", "use one of the server's TRANSOM_API_KEYS")
