"""Keeping web pages out. A browser reaches whatever its user can, loopback included."""

from __future__ import annotations

import functools
import ipaddress
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from transom.errors import ForbiddenError, quote
from transom_service.settings import Settings

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d*)?", re.ASCII)


class Origins:
    """Starlette's middleware would let a foreign page's POST run, and only hide the reply."""

    def __init__(self, settings: Settings) -> None:
        self._origins = settings.cors_origins
        own = settings.host.strip("[]").lower()
        self._hosts = [own, *settings.allowed_hosts]
        # Keys stop a page that has pointed its own name at us. Without them, only its name tells.
        is_local = not settings.allow_anonymous or _is_loopback(own)
        self._checks_host = bool(settings.allowed_hosts) or (is_local and not settings.all_keys)
        self._knows_host = functools.lru_cache(64)(self._is_our_host)

    def refusal(self, headers: Mapping[bytes, bytes], address: str) -> ForbiddenError | None:
        """Why a request that arrived at our `address` may not go on, if so."""
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if self._checks_host and host and not self._knows_host(host, address):
            return ForbiddenError(
                f"this server does not answer to the host {quote(host)}",
                "call it as localhost, or add that name to --allowed-hosts",
            )
        if b"origin" not in headers:
            return None
        origin = headers[b"origin"].decode("latin-1")
        if origin in self._origins or "*" in self._origins:
            return None
        if origin != "null" and _is_same_origin(origin, host, headers.get(b"sec-fetch-site")):
            return None
        return ForbiddenError(
            f"a web page from {quote(origin)} may not use this server",
            "serve the page over HTTP, and " * (origin == "null")
            + "add its origin to --cors-origins",
        )

    def _is_our_host(self, host: str, address: str) -> bool:
        """Probes and scrapers call a pod by its address, which no page can have as its name."""
        name = match[1] or match[2] if (match := _HOST.fullmatch(host)) else ""
        is_listed = any(fnmatchcase(name, pattern) for pattern in self._hosts if pattern)
        return is_listed or _is_loopback(name) or name == address.removeprefix("::ffff:") != ""


def _is_same_origin(origin: str, host: str, fetch_site: bytes | None) -> bool:
    """The browser's own word holds even if a proxy changed Host, but it is not always sent."""
    if fetch_site is not None:
        return fetch_site == b"same-origin"
    return origin in (f"http://{host.removesuffix(':80')}", f"https://{host.removesuffix(':443')}")


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
