"""Where a command does its work: on the server that --url names, or else in this process."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import transom
from transom.api.describe import describe_kernel, summarise_kernels
from transom.errors import UnauthorizedError
from transom.ops.registry import find_kernel
from transom.runtime.scheduler import default_scheduler
from transom_client import Client


class InProcess:
    """The part of `Client` that commands use, answered by the library."""

    run = staticmethod(transom.run)
    validate = staticmethod(transom.validate)
    devices = staticmethod(transom.devices)
    graph = staticmethod(transom.load_graph)

    def kernels(self) -> dict[str, Any]:
        return summarise_kernels(default_scheduler())

    def describe(self, kernel: str) -> dict[str, Any]:
        return describe_kernel(default_scheduler(), find_kernel(kernel))


def add_host_flags(parser: argparse.ArgumentParser, default_url: str | None = None) -> None:
    default = default_url or "work in this process"
    parser.add_argument(
        "--url", default=default_url, help=f"the server to use; by default, {default}"
    )
    parser.add_argument("--api-key", metavar="KEY", help="its key; by default, TRANSOM_API_KEY")


@contextlib.contextmanager
def open_host(arguments: argparse.Namespace) -> Iterator[Client | InProcess]:
    if arguments.url is None:
        yield InProcess()
        return
    with Client(arguments.url, arguments.api_key or os.environ.get("TRANSOM_API_KEY")) as client:
        try:
            yield client
        except UnauthorizedError as error:
            error.hint = "put one of the server's keys in TRANSOM_API_KEY, or give --api-key"
            raise
