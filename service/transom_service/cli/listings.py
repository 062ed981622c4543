"""`transom kernels` and `transom devices`."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from transom.api.acl import find_equivalents
from transom.ops.registry import KERNELS
from transom_service.cli.host import add_host_flags, open_host


def add_commands(commands: Any) -> None:
    kernels = commands.add_parser("kernels", help="list the kernels, or describe one")
    kernels.add_argument("name", nargs="?", help="a kernel, or an Arm Compute Library function")
    devices = commands.add_parser("devices", help="list the devices")
    for parser, command in ((kernels, _kernels), (devices, _devices)):
        parser.set_defaults(command=command)
        parser.add_argument(
            "--json", action="store_true", help="print what the server's route gives"
        )
        add_host_flags(parser)


def _kernels(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name and name.lower() not in KERNELS and (found := find_equivalents(name)):
        for row in found:
            notice = sys.stderr if arguments.json else sys.stdout
            print(f"{', '.join(row.functions)}:\n{textwrap.indent(row.code, '  ')}\n", file=notice)
        if len(found[0].kernels) != 1:
            return 0
        [name] = found[0].kernels
    with open_host(arguments) as host:
        reply = host.describe(name) if name else host.kernels()
    if arguments.json:
        print(json.dumps(reply, indent=2))
    elif name:
        _print_kernel(reply)
    else:
        print_columns((k["name"], ",".join(k["backends"]), k["summary"]) for k in reply["kernels"])
    return 0


def _devices(arguments: argparse.Namespace) -> int:
    with open_host(arguments) as host:
        reply = host.devices()
    if arguments.json:
        print(json.dumps(reply, indent=2))
        return 0
    rows = [(device["id"], _spell_device(device)) for device in reply["devices"]]
    rows += [(backend, f"unavailable: {why}") for backend, why in reply["unavailable"].items()]
    print_columns(rows)
    return 0


def _spell_device(device: Mapping[str, Any]) -> str:
    facts = [f"{key} {device[key]}" for key in ("isa", "threads") if device.get(key)]
    return ", ".join([device["name"], *facts, *([] if device["healthy"] else ["out of service"])])


def _print_kernel(kernel: Mapping[str, Any]) -> None:
    print(f"{kernel['name']}: {kernel['summary']}\n\ninputs")
    print_columns(("", each["name"], each["description"]) for each in kernel["inputs"])
    if kernel["params"]:
        print("\nparams")
        print_columns(("", each["name"], _spell_param(each)) for each in kernel["params"])
    print("\ntypes")
    print_columns(("", _spell_types(row), ",".join(row["backends"])) for row in kernel["types"])


def _spell_param(param: Mapping[str, Any]) -> str:
    choices = f" One of {', '.join(param['enum'])}." if "enum" in param else ""
    default = f" Default: {param['default']}." if param.get("default") is not None else ""
    return f"{param['description']}{choices}{default}"


def _spell_types(row: Mapping[str, Any]) -> str:
    when = "".join(f" if {key}={'|'.join(values)}" for key, values in row.get("when", {}).items())
    return f"({', '.join(row['inputs'].values())}) -> {', '.join(row['outputs'].values())}{when}"


def print_columns(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
