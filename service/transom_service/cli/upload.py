"""`transom upload`: putting an ONNX model on a server."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from transom_client import Client
from transom_service.cli.host import add_host_flags, open_host


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("upload", help="store an ONNX model on a server, and print its id")
    parser.set_defaults(command=_upload)
    parser.add_argument("model", type=Path, help="the .onnx file; its external data go with it")
    add_host_flags(parser, default_url="http://localhost:8000")


def _upload(arguments: argparse.Namespace) -> int:
    with open_host(arguments) as host:
        assert isinstance(host, Client)
        print(host.graph(arguments.model).id)
    return 0
