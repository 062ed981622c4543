"""The capability page and /docs. They are static, so they can be open: data needs the key."""

from __future__ import annotations

import base64
import hashlib
import re
from importlib import resources

from fastapi.openapi.docs import get_swagger_ui_html

from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply

_SWAGGER_UI = resources.files("fastapi_offline") / "static"
_SWAGGER_FILES = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
_DOCS = get_swagger_ui_html(
    title="transom",
    openapi_url="/openapi.json",
    swagger_js_url="/docs/swagger-ui-bundle.js",
    swagger_css_url="/docs/swagger-ui.css",
    swagger_favicon_url="data:,",
)


def _static(path: str, reply: Reply) -> Endpoint:
    async def show(exchange: Exchange) -> Reply:
        return reply

    return Endpoint("GET", path, show)


def _page(html: bytes) -> Reply:
    """Keys are typed into these pages, so they may run and contact nothing but this server."""
    scripts, styles = (
        b" ".join(
            b"'sha256-%s'" % base64.b64encode(hashlib.sha256(content).digest())
            for content in re.findall(rb"<%s>(.*?)</%s>" % (tag, tag), html, re.DOTALL)
        )
        for tag in (b"script", b"style")
    )
    policy = (
        b"default-src 'none'; script-src 'self' %s; style-src 'self' %s; connect-src 'self'; "
        b"img-src data: blob:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ) % (scripts, styles)
    return Reply([html], "text/html; charset=utf-8", 200, [(b"content-security-policy", policy)])


async def show_api(exchange: Exchange) -> Reply:
    describe = exchange.scope["app"].openapi
    return await exchange.service.off_loop(lambda: Reply.of_document(describe()))


ENDPOINTS = (
    Endpoint("GET", "/openapi.json", show_api),
    _static("/", _page((resources.files("transom_service.http") / "page.html").read_bytes())),
    _static("/docs", _page(bytes(_DOCS.body))),
    *(
        _static(f"/docs/{name}", Reply([(_SWAGGER_UI / name).read_bytes()], media_type))
        for name, media_type in _SWAGGER_FILES.items()
    ),
)
