"""ONNX Runtime and Pillow behind plain FastAPI, as the peer of `bench.http.models`.

Run as `python -m bench.http.plain PORT MODEL SIDE_BY_SIDE THREADS_EACH [KEY=VALUE ...]`, where the
last are the session's entries.
"""

from __future__ import annotations

import asyncio
import io
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request, Response
from PIL import Image

_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def _centre(width: int, height: int) -> tuple[float, float, float, float]:
    """What 224x224 at the centre show, once the shorter side is 256. Only that is resized."""
    across, down = (round(side * 256 / min(width, height)) for side in (width, height))
    left, top = (across - 224) // 2, (down - 224) // 2
    x, y = width / across, height / down
    return left * x, top * y, (left + 224) * x, (top + 224) * y


def create_app(model: str, side_by_side: int, threads: int, entries: Mapping[str, str]) -> FastAPI:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    app, workers = FastAPI(), ThreadPoolExecutor(side_by_side)

    def embed(body: bytes) -> dict[str, Any]:
        feeds = {
            name: np.frombuffer(tensor["data"], np.int64).reshape(tensor["shape"])
            for name, tensor in msgspec.msgpack.decode(body)["inputs"].items()
        }
        [states] = session.run(None, feeds)
        return {"last_hidden_state": {"shape": states.shape, "data": states.data.cast("B")}}

    def classify(body: bytes) -> dict[str, Any]:
        with Image.open(io.BytesIO(body)) as image:
            square = image.resize((224, 224), Image.Resampling.BICUBIC, _centre(*image.size))
        pixels = (np.asarray(square, np.float32) / 255 - _MEAN) / _DEVIATION
        [[logits]] = session.run(None, {"image": pixels.transpose(2, 0, 1)[None]})
        odds = np.exp(logits - logits.max())
        classes = np.argsort(-odds, stable=True)[:5].astype(np.int32)
        found = {"probabilities": odds[classes] / odds.sum(), "classes": classes}
        return {name: {"data": values.tobytes()} for name, values in found.items()}

    tasks = {"embed": embed, "classify": classify}

    @app.post("/{task}")
    async def run(task: str, request: Request) -> Response:
        outputs = await asyncio.wrap_future(workers.submit(tasks[task], await request.body()))
        reply = msgspec.msgpack.encode({"outputs": outputs})
        return Response(reply, media_type="application/msgpack")

    return app


if __name__ == "__main__":
    _, port, model, side_by_side, threads, *entries = sys.argv
    plain = create_app(model, int(side_by_side), int(threads), dict(e.split("=") for e in entries))
    uvicorn.run(plain, port=int(port), log_level="error", proxy_headers=False, ws="none")
