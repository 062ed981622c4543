"""The capability page. It is static, so it can be open: its data comes from the keyed routes."""

from __future__ import annotations

import base64
import hashlib
import re
from importlib import resources

from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply

_PAGE = resources.files("transom_service.http").joinpath("page.html").read_bytes()


def _hash_of(tag: bytes) -> bytes:
    [content] = re.findall(rb"<%s>(.*?)</%s>" % (tag, tag), _PAGE, re.DOTALL)
    return b"'sha256-%s'" % base64.b64encode(hashlib.sha256(content).digest())


_POLICY = (
    b"default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; "
    b"form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
) % (_hash_of(b"script"), _hash_of(b"style"))


async def show_page(exchange: Exchange) -> Reply:
    return Reply([_PAGE], "text/html; charset=utf-8", 200, [(b"content-security-policy", _POLICY)])


ENDPOINTS = (Endpoint("GET", "/", show_page),)
