"""Clients of a transom server, with the signatures, results and exceptions of `transom.run`."""

from transom.formats.tensors import Ref
from transom_client.calls import StoredTensor
from transom_client.clients import AsyncClient, AsyncRemoteGraph, Client, RemoteGraph
from transom_client.wire import UnreachableError

__all__ = [
    "AsyncClient",
    "AsyncRemoteGraph",
    "Client",
    "Ref",
    "RemoteGraph",
    "StoredTensor",
    "UnreachableError",
]
