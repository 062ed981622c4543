"""The floor: FastAPI on uvicorn, discarding the body and sending ready bytes.

Run as `python -m bench.http.floor PORT REPLY_FILE`.
"""

from __future__ import annotations

import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response


def create_app(reply: bytes) -> FastAPI:
    app = FastAPI()

    @app.post("/v1/kernels/add/run")
    async def discard(request: Request) -> Response:
        async for _ in request.stream():
            pass
        return Response(reply, media_type="application/msgpack")

    return app


if __name__ == "__main__":
    floor = create_app(Path(sys.argv[2]).read_bytes())
    uvicorn.run(floor, port=int(sys.argv[1]), log_level="error", proxy_headers=False, ws="none")
