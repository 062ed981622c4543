"""Storing tensors, reading them back and removing them."""

from __future__ import annotations

from transom.formats.lone_tensor import read_lone_tensor, write_lone_tensor
from transom.formats.media import Format, reply_formats
from transom.formats.results import choose_format
from transom_service.http import openapi, paging
from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.store.addresses import Address

_DEFAULT_LIMIT = 100


async def add_tensor(exchange: Exchange) -> Reply:
    """Store a tensor, and get the id by which any input may name it.

    The id follows from the content, so an upload can be repeated safely.
    """
    body, query, lease = await exchange.read_body(), exchange.query(), exchange.lease
    tensor = await exchange.compute(lambda: read_lone_tensor(body, query, lease), heavy=True)
    if not tensor.numpy().flags.c_contiguous:
        lease.reserve(tensor.nbytes)
    stored = {
        "id": await exchange.service.library.add_tensor(tensor),
        "spec": tensor.spec.to_dict(),
    }
    return exchange.document({**stored, "notes": tensor._notes} if tensor._notes else stored)


async def list_tensors(exchange: Exchange) -> Reply:
    """List the stored tensors in order of id, 100 at a time unless `limit` is given."""
    page = paging.Page.of(dict(exchange.query()), _DEFAULT_LIMIT)
    rows = await exchange.service.library.list_tensors(page.after, page.wanted)
    return exchange.document(page.document("tensors", rows, "id"))


async def read_tensor(exchange: Exchange) -> Reply:
    """Read a stored tensor back, as JSON unless Accept names another format."""
    ranked, lease = reply_formats(exchange.accept(), Format.JSON), exchange.lease
    tensor = await exchange.service.library.read_tensor(exchange.path_param("id").lower(), lease)
    wanted = choose_format(ranked, tensor)
    pieces, headers = await exchange.compute(
        lambda: write_lone_tensor(tensor, wanted, lease), heavy=True
    )
    return Reply(pieces, wanted, 200, headers)


async def delete_tensor(exchange: Exchange) -> Reply:
    """Remove a stored tensor that no graph uses."""
    address = Address("tensor", exchange.path_param("id").lower())
    await exchange.service.library.delete(address, exchange.lease)
    return Reply([], None, 204)


ENDPOINTS = (
    Endpoint("POST", "/v1/tensors", add_tensor, openapi.ADD_TENSOR, query=None),
    Endpoint("GET", "/v1/tensors", list_tensors, openapi.lists("TensorList"), query=paging.QUERY),
    Endpoint("GET", "/v1/tensors/{id}", read_tensor, openapi.READ_TENSOR),
    Endpoint("DELETE", "/v1/tensors/{id}", delete_tensor, openapi.DELETE),
)
