"""Where a command does its work: on the server that --url names, or else in this process."""

from __future__ import annotations

import argparse
import contextlib
import os
import ssl
from collections.abc import Iterator
from typing import Any

import httpx

import transom
from transom.api.describe import describe_kernel, summarise_kernels
from transom.errors import InvalidParamsError, UnauthorizedError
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
    parser.add_argument(
        "--cert", metavar="FILE", help="a client's certificate in PEM, if it asks for one"
    )
    parser.add_argument("--cert-key", metavar="FILE", help="the private key, unless --cert has it")


@contextlib.contextmanager
def open_host(arguments: argparse.Namespace) -> Iterator[Client | InProcess]:
    if arguments.url is None:
        yield InProcess()
        return
    key = arguments.api_key or os.environ.get("TRANSOM_API_KEY")
    with Client(arguments.url, key, verify=_tls_context(arguments)) as client:
        try:
            yield client
        except UnauthorizedError as error:
            error.hint = "put one of the server's keys in TRANSOM_API_KEY, or give --api-key"
            if not key and os.environ.get("TRANSOM_API_KEYS"):
                error.hint += "; only the server reads TRANSOM_API_KEYS"
            raise


def _tls_context(arguments: argparse.Namespace) -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()
        if arguments.cert or arguments.cert_key:
            context.load_cert_chain(arguments.cert or "", arguments.cert_key)
    except OSError as error:
        raise InvalidParamsError(
            f"TLS cannot be set up: {error}",
            "SSL_CERT_FILE and --cert take PEM files, with the key in --cert or --cert-key",
        ) from None
    return context
