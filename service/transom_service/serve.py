"""Starting the server."""

from __future__ import annotations

import os

import uvicorn

from transom_service.app import create_app
from transom_service.settings import Settings


def serve(settings: Settings) -> None:
    """Serve until a signal says to stop."""
    if settings.threads is not None:
        os.environ["TRANSOM_THREADS"] = str(settings.threads)
    uvicorn.run(
        create_app(settings),
        host=settings.host,
        port=settings.port,
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
