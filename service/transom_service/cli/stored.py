"""The commands that upload, list, name and delete what a server stores."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from transom.core.ids import is_id
from transom.errors import Error, UnknownGraphError, UnknownRefError
from transom_client import Client
from transom_client.clients import RemoteGraph
from transom_service.cli.host import add_host_flags, open_host
from transom_service.cli.listings import print_columns

Row = Mapping[str, Any]


def add_commands(commands: Any) -> None:
    def add(name: str, text: str, command: Callable[..., int]) -> Any:
        parser = commands.add_parser(name, help=text)
        parser.set_defaults(command=command)
        add_host_flags(parser, default_url="http://localhost:8000")
        return parser

    upload = add("upload", "store a model or a saved graph on a server, and print its id", _upload)
    upload.add_argument("model", type=Path, help="the file; an ONNX model's data files go with it")
    upload.add_argument("--name", help="bind this name to it, or move it there")
    name = add("name", "bind a name to a stored graph, or move it there", _name)
    name.add_argument("name")
    name.add_argument("id", help="the graph's id, or another name, for the graph that it has now")
    delete = add("delete", "delete a name, or a stored graph or tensor", _delete)
    delete.add_argument("target", metavar="NAME | ID", help="a name goes alone: its graph stays")
    for kind, spell in (("graphs", _graph_row), ("names", _name_row), ("tensors", _tensor_row)):
        listing = add(kind, f"list a server's {kind}", functools.partial(_list, kind, spell))
        listing.add_argument("--json", action="store_true", help="print them as a JSON list")


@contextlib.contextmanager
def _client(arguments: argparse.Namespace) -> Iterator[Client]:
    with open_host(arguments) as host:
        assert isinstance(host, Client)
        yield host


def _upload(arguments: argparse.Namespace) -> int:
    with _client(arguments) as client:
        graph = client.graph(arguments.model, name=arguments.name)
        print(graph.id)
        _report_move(client, arguments.name, graph.previous, graph)
    return 0


def _name(arguments: argparse.Namespace) -> int:
    with _client(arguments) as client:
        graph = client.graph(arguments.id)
        _report_move(client, arguments.name, client.set_name(arguments.name, graph), graph)
    return 0


def _report_move(client: Client, name: str, previous: str | None, graph: RemoteGraph) -> None:
    if previous is None:
        return
    print(f"{name} was {previous}", file=sys.stderr)
    with contextlib.suppress(Error):  # the name has moved, whatever became of that graph
        old = client.graph(previous)
        if (old.inputs, old.outputs) != (graph.inputs, graph.outputs):
            print(
                "warning: the inputs or outputs have changed, so its callers may fail; "
                f"to go back: transom name {name} {previous}",
                file=sys.stderr,
            )


def _delete(arguments: argparse.Namespace) -> int:
    with _client(arguments) as client:
        try:
            client.delete_graph(arguments.target)
        except UnknownGraphError:
            if not is_id(arguments.target.lower()):
                raise
            try:
                client.delete_tensor(arguments.target)
            except UnknownRefError:
                raise UnknownRefError(
                    f"the store has no graph or tensor {arguments.target}",
                    "`transom graphs` and `transom tensors` list them",
                ) from None
    return 0


def _list(kind: str, spell: Callable[[Row], Sequence[str]], arguments: argparse.Namespace) -> int:
    with _client(arguments) as client:
        rows = getattr(client, kind)()
    if arguments.json:
        print(json.dumps(rows, indent=2))
    else:
        print_columns(map(spell, rows))
    return 0


def _graph_row(row: Row) -> Sequence[str]:
    sides = (", ".join(row.get(side, ())) for side in ("inputs", "outputs"))
    ports = "damaged" if row.get("damaged") else " -> ".join(sides)
    return row["id"], ",".join(row.get("names", ())) or "-", ports


def _name_row(row: Row) -> Sequence[str]:
    cause = f": {row['error']['detail']}" if "error" in row else ""
    return row["name"], row.get("id", "-"), row["state"] + cause


def _tensor_row(row: Row) -> Sequence[str]:
    if row.get("damaged"):
        return row["id"], "damaged", ""
    return row["id"], f"{row['dtype']} {row['shape']}", f"{row['bytes']:,} bytes"
