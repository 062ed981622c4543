"""A request that has been answered, as metrics, the log and traces see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transom.core.info import Info
from transom.errors import Error

LONGEST_PATH = 256


class Ran(NamedTuple):
    """A request's job."""

    kernel: str
    """A label of which there are only so many."""
    info: Info
    ended_ns: int
    inference_id: str | None = None
    """The `id` in a request of the Open Inference Protocol."""


class Record(NamedTuple):
    request_id: str
    method: str
    """HTTP's, or `GRPC`."""
    path: str
    """Cut to `LONGEST_PATH`."""
    route: str
    """The path's template."""
    headers: Sequence[tuple[bytes, bytes]]
    client: str | None
    key: str | None
    """The name of the caller's key."""
    status: int
    """HTTP's, for gRPC too."""
    seconds: float
    error: Error | None
    job: Ran | None
    grpc_status: str | None = None
    model: str | None = None
    """What a gRPC call names, which its path does not."""
