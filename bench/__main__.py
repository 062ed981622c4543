"""The benchmarks' command line."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from bench import SUITES

_THREAD_VARIABLES = ("TRANSOM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Time transom beside its peers, turn by turn."
    )
    parser.add_argument("suite", nargs="?", default=SUITES[0], choices=SUITES)
    parser.add_argument(
        "-k",
        dest="filters",
        action="append",
        default=[],
        metavar="WORDS",
        help="only cases whose name holds all these words; repeat for alternatives",
    )
    parser.add_argument("--threads", type=_positive, help="for everyone (default: transom's own)")
    parser.add_argument("--rounds", type=_positive, help="turns that each contender gets")
    parser.add_argument("--json", type=Path, help="default: build/bench/SUITE.json")
    parser.add_argument("--list", action="store_true", help="name the cases and run none")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if arguments.threads:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(arguments.threads)))

    from bench import runner  # loads NumPy, which reads the variables above

    cases = runner.select(arguments.suite, arguments.filters)
    if not cases:
        sys.exit(f"no case of {arguments.suite} matches; --list names them")
    if arguments.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    path = arguments.json or Path("build", "bench", f"{arguments.suite}.json")
    return 0 if runner.run(arguments.suite, cases, arguments.rounds, path) else 1


if __name__ == "__main__":
    sys.exit(main())
