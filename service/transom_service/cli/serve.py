"""`transom serve`, with a flag for every setting."""

from __future__ import annotations

import argparse
import os
import sys
import typing
from typing import Any

from pydantic import ByteSize, ValidationError

from transom_service.settings import Settings
from transom_service.variables import find_strays


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="start the server",
        epilog="Every flag is also TRANSOM_<NAME> in the environment. Sizes may be like 512MiB.",
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(command=_serve)
    for name, field in Settings.model_fields.items():
        default = field.default
        shown = default.human_readable() if isinstance(default, ByteSize) else default
        text = f"{field.description} Default: {shown}." if default else field.description or ""
        form: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            form = {"action": argparse.BooleanOptionalAction}
        elif typing.get_origin(field.annotation) in (list, tuple):
            form["action"] = "append"
        parser.add_argument(_flag(name), help=text.replace("%", "%%"), **form)


def _serve(arguments: argparse.Namespace) -> int:
    given = {k: value for k, value in vars(arguments).items() if k in Settings.model_fields}
    try:
        settings = Settings(**given)
    except ValidationError as invalid:
        for error in invalid.errors():
            name = str(error["loc"][0]) if error["loc"] else ""
            source = _flag(name) if name in given else f"TRANSOM_{name.upper()}"
            place = f"{source}: " if name else ""
            print(f"transom: {place}{error['msg'].removeprefix('Value error, ')}", file=sys.stderr)
        return 2
    faults = [each.message for each in find_strays(settings, os.environ) if each.is_fatal]
    if faults:
        print(*(f"transom: {fault}" for fault in faults), sep="\n", file=sys.stderr)
        return 2
    # The other commands start faster without FastAPI.
    from transom_service.server.serve import serve

    return serve(settings)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
