"""The run and validate routes, as kernels and graphs share them."""

from __future__ import annotations

import functools
import time
from typing import Any

from transom.errors import BodyTooLargeError, Error, MalformedBodyError
from transom.formats.media import Format, reply_formats
from transom.formats.results import choose_format, write_outputs
from transom.ops.kernel import Kernel
from transom.runtime.verdict import Verdict
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.inference.context import LIGHT_SCAN_BYTES
from transom_service.inference.prepare import offer_query, parse, prepare_body, validate
from transom_service.inference.run import run


async def answer_run(exchange: Exchange, kernel: Kernel[Any]) -> Reply:
    exchange.admit_job()
    body = await exchange.read_body()
    ranked = reply_formats(exchange.accept(), body.format, len(kernel.outputs))
    started = time.perf_counter()
    job = await prepare_body(exchange, kernel, body, exchange.scope["query_string"])
    decode_ms = (time.perf_counter() - started) * 1000
    outputs, info = await run(exchange, kernel, job)
    wanted = choose_format(ranked, next(iter(outputs.values())))
    pieces, headers = await exchange.compute(
        functools.partial(write_outputs, outputs, info, wanted, exchange.lease),
        heavy=wanted is Format.NPZ and sum(t.nbytes for t in outputs.values()) > LIGHT_SCAN_BYTES,
    )
    timing = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f"
    timing %= decode_ms, info.queue_ms, info.compute_ms
    return Reply(pieces, wanted, 200, [*headers, (b"server-timing", timing)])


async def answer_validate(exchange: Exchange, kernel: Kernel[Any]) -> Reply:
    """A body that cannot be read gets run's status as well."""
    exchange.limit_time()
    body = await exchange.read_body()
    try:
        parsed = await parse(exchange, kernel, body, exchange.scope["query_string"])
        verdict = await validate(exchange, kernel, parsed)
    except Error as error:
        return answer_invalid(exchange, offer_query(error, body))
    return exchange.document(verdict.to_dict())


def answer_invalid(exchange: Exchange, error: Error) -> Reply:
    """The verdict that `error` makes, unless it says that the request could not be judged."""
    if isinstance(error, MalformedBodyError | BodyTooLargeError) or error.status >= 500:
        raise error
    return exchange.document(Verdict(False, error=error).to_dict())
