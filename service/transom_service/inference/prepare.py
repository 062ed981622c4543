"""From a request to a job that is within the server's limits, or to a verdict."""

from __future__ import annotations

import functools
import re
from typing import Any

from transom.core.ids import is_id
from transom.core.request import Request
from transom.core.stopping import CHECKPOINT
from transom.errors import (
    Error,
    UnknownGraphError,
    UnknownKernelError,
    UnsupportedTypesError,
    quote,
    suggest,
)
from transom.formats.bodies import Body, parse_query, read_request
from transom.formats.draft import Parsed
from transom.formats.media import PICTURES, Format
from transom.ops.kernel import Kernel
from transom.ops.registry import KERNELS
from transom.runtime.options import parse_options
from transom.runtime.planner import check_request
from transom.runtime.scheduler import Job, prepare_job
from transom.runtime.verdict import Verdict, approve
from transom_service.inference import repeats
from transom_service.inference.admission import HeavyWorkError
from transom_service.inference.charges import charge
from transom_service.inference.context import LIGHT_SCAN_BYTES, Context
from transom_service.inference.service import Service

_CAST = re.compile(r"cast (\w+) to (\w+)")


async def find_graph(context: Context, id_or_name: str) -> Kernel[Any]:
    model = context.model = await context.service.names.fetch(id_or_name, context.lease)
    if id_or_name.lower() != model.id:
        context.graph_name = id_or_name
    return model.graph.kernel


async def find_kernel_or_graph(context: Context, name: str) -> Kernel[Any]:
    names = context.service.names
    if name.lower() in KERNELS and name not in names:
        return KERNELS[name.lower()]
    try:
        return await find_graph(context, name)
    except UnknownGraphError:
        if is_id(name.lower()) or name in names:
            raise
    raise UnknownKernelError(
        f"no kernel or graph is called {quote(name)}", suggest(name, [*KERNELS, *names])
    )


async def parse(context: Context, kernel: Kernel[Any], body: Body, query: bytes) -> Parsed:
    """The request that a body and a query string make."""
    scanned = body.format is Format.MULTIPART and len(body.data) > LIGHT_SCAN_BYTES
    context.limit_time_by_query(pairs := parse_query(query))
    return await context.compute(
        functools.partial(read_request, kernel, body, pairs, context.lease), scanned
    )


async def prepare(context: Context, kernel: Kernel[Any], parsed: Parsed) -> Job:
    service, request = context.service, await _resolve(context, parsed)
    if not context.is_heavy:
        if kernel.name in KERNELS:
            return prepare_job(kernel, request, service.limits)
        if job := _find_prepared(service, kernel, request):
            return job

    def prepare_slowly() -> Job:
        """Planning and compiling a graph, or narrowing a large input, takes a while."""
        job = prepare_job(kernel, request, service.limits)
        if job.options.windows is None:
            service.scheduler.compile(job)
        else:  # its routes would not be kept
            service.scheduler.check(job.plan, job.options)
        return job

    context.limit_time(parse_options(request.options).timeout_ms)
    return await context.compute(prepare_slowly, heavy=True)


def _find_prepared(service: Service, graph: Kernel[Any], request: Request) -> Job | None:
    """The job of a graph that is planned and compiled for these shapes, which needs no thread."""
    token = CHECKPOINT.set(_refuse_planning)
    try:
        job = prepare_job(graph, request, service.limits)
    except HeavyWorkError:
        return None
    finally:
        CHECKPOINT.reset(token)
    return job if service.scheduler.is_compiled(job) else None


def _refuse_planning() -> None:
    raise HeavyWorkError


async def prepare_body(context: Context, kernel: Kernel[Any], body: Body, query: bytes) -> Job:
    """Parse and prepare, unless a request that differs only in its tensors' bytes has been."""
    limits = context.service.limits
    if job := repeats.recall(kernel, limits, query, body):
        return job
    parsed = await parse(context, kernel, body, query)
    try:
        job = await prepare(context, kernel, parsed)
    except Error as error:
        raise offer_query(error, body) from None
    if not parsed.refs:  # what is stored may be deleted
        repeats.remember(limits, query, body, job)
    return job


def offer_query(error: Error, body: Body) -> Error:
    """The error, with the query that does its hint's casts. A file converts to a dtype named so."""
    steps = [_CAST.fullmatch(step) for step in str(error.hint).partition(";")[0].split(" and ")]
    has_files = body.format in (Format.NPY, Format.NPZ, Format.MULTIPART, *PICTURES)
    is_enough = all(steps) and " first " not in str(error.hint)  # as in "first divide it by 257"
    if isinstance(error, UnsupportedTypesError) and has_files and is_enough:
        query = "&".join(step.expand(r"\1.dtype=\2") for step in steps if step)
        error.hint = f"{error.hint}; to have that done here, add ?{query}"
    return error


async def validate(context: Context, kernel: Kernel[Any], parsed: Parsed) -> Verdict:
    """The verdict on a request that would run. For any other, it raises what running would."""
    service, request = context.service, await _resolve(context, parsed)

    def judge() -> Verdict:
        checked = check_request(kernel, request, service.limits)
        charge(service, checked.plan, checked.options, reserve=lambda _: None)
        return approve(service.scheduler, checked)

    context.limit_time(parse_options(request.options).timeout_ms)
    return await context.compute(judge, heavy=True)  # asking every backend may have to open one


async def _resolve(context: Context, parsed: Parsed) -> Request:
    """The request with its stored tensors fetched."""
    if not parsed.refs:
        return parsed.request
    ids = dict.fromkeys(parsed.refs.values())
    return parsed.resolve(await context.service.library.fetch_tensors(ids, context.lease))
