"""The `transom` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import transom
from transom_service.cli import check, listings, run, serve, stored
from transom_service.cli.bars import progress_bars

_COMMANDS = (serve, run, stored, listings, check)
"""Modules whose `add_commands` declares subcommands, each with a `command` to call."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for a refusal, 2 for wrong usage."""
    parser = argparse.ArgumentParser(prog="transom", description="Exact, fast tensor kernels.")
    parser.add_argument("--version", action="version", version=f"transom {transom.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        module.add_commands(commands)
    arguments, rest = parser.parse_known_args(argv)
    # argparse gives up on positional words that follow a flag.
    if rest and (not hasattr(arguments, "words") or any(word.startswith("-") for word in rest)):
        hint = "; write params and options as KEY=VALUE" if hasattr(arguments, "words") else ""
        parser.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    if rest:
        arguments.words += rest
    try:
        with progress_bars():
            status = int(arguments.command(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has had enough, as `head` has. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except transom.Error as error:
        hint = f"\nhint: {error.hint}" if error.hint else ""
        print(f"transom: {error.detail} [{error.code}]{hint}", file=sys.stderr)
    except OSError as error:
        print(f"transom: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
