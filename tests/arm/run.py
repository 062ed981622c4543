"""Test the baseline, dot-product and i8mm code on Arm CPUs that have just those features.

The CPUs are emulated, unless this is an aarch64 machine: then its own CPU runs each instruction
set that it has. Arguments that are not listed here go to pytest.
"""

import argparse
import itertools
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import emulation


class Tier(NamedTuple):
    qemu_cpu: str
    feature: str
    """As Linux's /proc/cpuinfo lists it."""
    kernel_filter: str
    """The kernel tests to run. Only products have other code beyond the baseline."""


PRODUCTS = "test_in_process or test_host or test_known_faults or test_same_logits or gemm or conv2d"
TIERS = {
    "neon": Tier("cortex-a53", "asimd", ""),
    "neon-dot": Tier("neoverse-n1", "asimddp", PRODUCTS),
    "neon-i8mm": Tier("max,sve=off", "i8mm", PRODUCTS),
}
WITHOUT_NATIVE_CODE = ("coercion", "hints", "network_definitions", "reference_costs")
"""These test the definitions, which are the same Python on every machine."""
TESTS = [
    ["tests/ops", *(f"--ignore=tests/ops/test_{name}.py" for name in WITHOUT_NATIVE_CODE)],
    [
        "tests/arm",
        "tests/conformance/test_in_process.py",
        "tests/backends/cpu",
        "--ignore=tests/backends/cpu/test_amx.py",
        "tests/graph/test_same_logits.py",
    ],
]
"""In halves, which run side by side."""
EMULATED_EFFORT = "0.15"
NO_TESTS = 5
"""pytest's status where a filter leaves a half empty."""


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--isa", action="append", choices=TIERS, help="default: all three")
    parser.add_argument("--build-only", action="store_true", help="cross-build and stop")
    parser.add_argument("--wheel", help="emulate this aarch64 wheel, in place of a cross-build")
    parser.add_argument("-k", dest="filter", help="pytest's filter, in place of each tier's own")
    return parser.parse_known_args()


def host_features():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(line for line in lines if line.startswith("Features")).split()


def main():
    arguments, pytest_arguments = parse_arguments()
    isas = arguments.isa or list(TIERS)
    native = platform.machine() == "aarch64" and not arguments.wheel
    python = sys.executable if native else emulation.prepare(arguments.wheel)
    if arguments.build_only:
        return 0
    if native:
        for isa in [isa for isa in isas if TIERS[isa].feature not in host_features()]:
            print(f"{isa}: not run, because this CPU lacks {TIERS[isa].feature}")
            isas.remove(isa)
    named_tests = any(Path(each.partition("::")[0]).exists() for each in pytest_arguments)

    def passes(job):
        isa, tests = job
        tier, started = TIERS[isa], time.monotonic()
        environment = {**os.environ, "TRANSOM_TEST_ISA": isa}
        environment.setdefault("TRANSOM_TEST_TARGETS", "cpu")
        if native:
            environment["TRANSOM_ISA"] = isa
        else:
            environment.pop("TRANSOM_ISA", None)  # the choice is what is being tested
            environment.setdefault("TRANSOM_TEST_EFFORT", EMULATED_EFFORT)
            environment["QEMU_CPU"] = tier.qemu_cpu
        command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *pytest_arguments]
        command += tests
        command += ["-k", tier.kernel_filter if arguments.filter is None else arguments.filter]
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        where = "this CPU" if native else f"qemu's {tier.qemu_cpu}"
        seconds = time.monotonic() - started
        print(
            f"== {isa} on {where}: exit {done.returncode}, {seconds:.0f} s\n{done.stdout}",
            flush=True,
        )
        return done.returncode == 0 or (done.returncode == NO_TESTS and arguments.filter)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, itertools.product(isas, [[]] if named_tests else TESTS)))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
