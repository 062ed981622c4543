"""`transom check`."""

from __future__ import annotations

import argparse
from typing import Any

from transom_service.cli.host import add_host_flags, open_host


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="compare every kernel on every device with the reference",
        epilog="The exit status is 1 if anything differs, or if nothing could be checked.",
    )
    parser.set_defaults(command=_check)
    for name, metavar in (("kernel", "NAME"), ("device", "ID")):
        text = f"check only this {name}; repeat it for more"
        parser.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=text)
    parser.add_argument("--seed", type=int, default=0, help="draw other cases")
    add_host_flags(parser)


def _check(arguments: argparse.Namespace) -> int:
    # The other commands start faster without rich.
    from transom_service.cli.check_display import check_and_show

    with open_host(arguments) as host:
        agrees = check_and_show(host, arguments.kernel, arguments.device, abs(arguments.seed))
    return 0 if agrees else 1
