"""The path of a run or a validation, for any kernel: body, request, job, reply."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from concurrent.futures import Future
from typing import Any

from transom.backends import reference
from transom.core.request import Request
from transom.core.tensor import Tensor
from transom.errors import BodyTooLargeError, Error, MalformedBodyError
from transom.formats.bodies import Body, read_request
from transom.formats.draft import Parsed
from transom.formats.media import Format, reply_format
from transom.formats.results import write_outputs
from transom.ops.kernel import Kernel
from transom.ops.registry import KERNELS
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler import Job, prepare_job
from transom.runtime.scheduler.job import check_request
from transom.runtime.verdict import Verdict, approve
from transom_service.exchange import Exchange
from transom_service.replies import Reply
from transom_service.state import Service

_LIGHT_BYTES = 256 << 10
"""Scanning or checksumming this much does not hold up the event loop."""


async def run(exchange: Exchange, kernel: Kernel[Any]) -> Reply:
    """Answer a request to run `kernel`."""
    exchange.scope["state"]["kernel"] = kernel
    exchange.service.check_queue()
    body = await exchange.read_body()
    wanted = reply_format(exchange.header(b"accept"), body.format, len(kernel.outputs))
    started = time.perf_counter()
    job = exchange.service.repeats.recall(kernel, exchange.scope["query_string"], body)
    job = job or await _read_job(exchange, kernel, body)
    decode_ms = (time.perf_counter() - started) * 1000
    tensors = await _perform(exchange, job)
    info = tensors[0].info
    assert info is not None
    outputs = dict(zip(kernel.outputs, tensors, strict=True))
    pieces, headers = await exchange.compute(
        functools.partial(write_outputs, outputs, info, wanted, exchange.lease),
        heavy=wanted is Format.NPZ and sum(tensor.nbytes for tensor in tensors) > _LIGHT_BYTES,
    )
    timing = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f"
    timing %= decode_ms, info.queue_ms, info.compute_ms
    return Reply(pieces, wanted, 200, [*headers, (b"server-timing", timing)])


async def validate(exchange: Exchange, kernel: Kernel[Any]) -> Reply:
    """Answer a request to validate. A body that cannot be read gets run's status as well."""
    service = exchange.service
    body = await exchange.read_body()
    try:
        request = await resolve(exchange, await _parse(exchange, kernel, body))
        # On a thread, since asking every backend may have to open one.
        verdict = await service.off_loop(_judge, service, kernel, request)
    except Error as error:
        return refuse(exchange, error)
    return exchange.document(verdict.to_dict())


def refuse(exchange: Exchange, error: Error) -> Reply:
    """The verdict that `error` makes, unless it says that the request could not be judged."""
    if isinstance(error, MalformedBodyError | BodyTooLargeError) or error.status >= 500:
        raise error
    return exchange.document(Verdict(False, error=error).to_dict())


async def resolve(exchange: Exchange, parsed: Parsed) -> Request:
    """The request with its stored tensors fetched."""
    if not parsed.refs:
        return parsed.request
    ids = dict.fromkeys(parsed.refs.values())
    return parsed.resolve(await exchange.service.library.fetch_tensors(ids, exchange.lease))


async def execute(exchange: Exchange, kernel: Kernel[Any], request: Request) -> list[Tensor]:
    """Run a request within the limits, and leave its `info` in `scope["state"]`.

    The body must have been read: whatever arrives now is taken for a disconnect.
    """
    exchange.scope["state"]["kernel"] = kernel
    return await _perform(exchange, await _prepare(exchange, kernel, request))


def _judge(service: Service, kernel: Kernel[Any], request: Request) -> Verdict:
    checked = check_request(kernel, request, service.limits)
    _memory_to_run(service, checked.plan, checked.options)
    return approve(service.scheduler, checked)


def _memory_to_run(service: Service, plan: Plan, options: Options) -> int:
    """What a job takes beyond its inputs. One that would not fit an idle server is refused."""
    working, hint = plan.scratch_bytes, None
    backends = service.scheduler.pool.auto_backends if options.backend == "auto" else ()
    if "reference" in (options.backend, *backends):
        working += reference.working_bytes(plan.call)
        hint = "the reference backend takes many times the operands' size; use another"
    service.budget.check_job(plan.call.nbytes + working, hint)
    return plan.output_bytes + working


async def _read_job(exchange: Exchange, kernel: Kernel[Any], body: Body) -> Job:
    parsed = await _parse(exchange, kernel, body)
    job = await _prepare(exchange, kernel, await resolve(exchange, parsed))
    if kernel.name in KERNELS and not parsed.refs:  # what is stored may be deleted
        exchange.service.repeats.learn(kernel, exchange.scope["query_string"], body, job)
    return job


async def _prepare(exchange: Exchange, kernel: Kernel[Any], request: Request) -> Job:
    service = exchange.service
    if kernel.name in KERNELS and not exchange.is_heavy:
        return prepare_job(kernel, request, service.limits)

    def prepare_slowly() -> Job:
        """Planning and compiling a graph, or narrowing a large input, takes a while."""
        job = prepare_job(kernel, request, service.limits)
        service.scheduler.check(job.plan, job.options)
        return job

    return await service.off_loop(prepare_slowly)


async def _perform(exchange: Exchange, job: Job) -> list[Tensor]:
    service = exchange.service
    exchange.lease.reserve(_memory_to_run(service, job.plan, job.options))
    job.deadline = min(job.deadline, time.monotonic() + service.settings.deadline_seconds)
    future = service.scheduler.submit(job)
    if not future.done():
        await _wait(exchange, job, future)
    tensors = future.result()
    exchange.scope["state"]["info"] = tensors[0].info
    return tensors


async def _parse(exchange: Exchange, kernel: Kernel[Any], body: Body) -> Parsed:
    scanned = body.format is Format.MULTIPART and len(body.data) > _LIGHT_BYTES
    return await exchange.compute(
        functools.partial(read_request, kernel, body, exchange.query(), exchange.lease), scanned
    )


async def _wait(exchange: Exchange, job: Job, future: Future[list[Tensor]]) -> None:
    """Wait for the job to end. At its deadline, or if the caller leaves, cancel it and raise."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake_from_worker(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake_from_worker)
    disconnect = asyncio.ensure_future(exchange.receive())
    disconnect.add_done_callback(lambda _: woken.set())
    timer = loop.call_later(job.deadline - time.monotonic(), woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
        if abandoned := not future.done():
            if disconnect.done():
                job.cancel()
            job.deadline = 0  # also if the loop's timer was a moment early
            lease = exchange.lease.hand_over()  # the job keeps its memory until it notices
            future.add_done_callback(lambda _: lease.release())
        disconnect.cancel()
    if abandoned:
        job.checkpoint()
