"""Estimate the hot NEON loops' speed without Arm hardware: `python -m bench.arm_loops`.

Compiles each loop's file, takes the loop from the assembly, and has llvm-mca time it. The models
have no caches, so these are estimates of loops and no measurements of kernels.

Needs aarch64-linux-gnu-g++, and LLVM 17 or later for its models of the Neoverse cores.
"""

from __future__ import annotations

import argparse
import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from transom.core.dtypes import DType
from transom.core.spec import TensorSpec
from transom.expr import cpp, maths
from transom.ops.elementwise.activation import Activation, ActivationKernel
from transom.ops.operation import Call

NATIVE = Path(__file__).parents[1] / "kernels" / "native"
_ITERATIONS = 200
_FLAGS = ("-std=c++20", "-O2", "-fPIC", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing")
_DOT, _I8MM = "armv8.2-a+dotprod", "armv8.2-a+dotprod+i8mm"


class Loop(NamedTuple):
    name: str
    source: str
    """A file, or a function of `activation`."""
    function: str
    """A pattern for the name of the function that holds it."""
    marker: str
    """The beginning of a mnemonic. Of the innermost loops, the one with most of these is meant."""
    work: float
    """How many of `unit` each marker stands for."""
    unit: str
    march: str = "armv8-a"


_TILE = r"multiply_rows<.*, 16l, \d, 1>"
_DEPTHWISE = "gemm/direct_depthwise.cpp"
LOOPS = (
    Loop("int8 tile, `neon`", "gemm/integers.cpp", _TILE, "smlal", 4, "products"),
    Loop("int8 tile, `neon-dot`", "gemm/integers.cpp", _TILE, "sdot", 16, "products", _DOT),
    Loop("int8 tile, `neon-i8mm`", "gemm/integers.cpp", _TILE, "smmla", 32, "products", _I8MM),
    Loop(
        "int8 depthwise 3x3, `neon`", _DEPTHWISE, "Words, false>.*spans<9>", "smlal", 4, "products"
    ),
    Loop(
        "int8 depthwise 3x3, `neon-dot`",
        _DEPTHWISE,
        "false>.*slide<1>",
        "fcvtns",
        36,
        "products",
        _DOT,
    ),
    Loop("f32 tile", "gemm/floats.cpp", "FloatSums<float, 4, 4>", "fmla", 4, "products"),
    Loop("attention and 4-bit tile", "ops/panels.cpp", "add_tiles", "fmla", 4, "products"),
    Loop("4-bit product, one row", "ops/blockwise.cpp", "add_to_row<4>", "fmla", 4, "weights"),
    Loop("attention's exp", "ops/attention.cpp", "attend|exponentiate", "shl", 4, "values"),
    Loop("softmax's exp", "ops/softmax.cpp", "Softmax<false>.*RowLine<float>", "shl", 4, "values"),
    Loop("GELU", "gelu", "run<.*false>", "shl", 4, "values"),
    Loop("u8 filter", "ops/weigh.cpp", "weigh<unsigned char,", "umlal", 8, "products"),
    Loop("s16 filter", "ops/weigh.cpp", "weigh<short,", "smlal", 4, "products"),
    Loop("f32 filter", "ops/weigh.cpp", "weigh<float,", "fmla", 4, "products"),
    Loop(
        "u8 median 3x3", "ops/ranks.cpp", "select_pair<unsigned char, 3>", "umin", 32 / 11, "pixels"
    ),
    Loop(
        "u8 median 7x7",
        "ops/ranks.cpp",
        "select_pair<unsigned char, 7>",
        "umin",
        32 / 170,
        "pixels",
    ),
    Loop("RGB to gray", "ops/pixels.cpp", r"encode<\S+1, \S+0, .*Opencv", "ld3", 16, "pixels"),
    Loop("RGB to YUV 4:2:0", "ops/pixels.cpp", r"encode<\S+1, \S+5, .*Opencv", "ld3", 16, "pixels"),
    Loop("YUV 4:2:2 to RGB", "ops/pixels.cpp", r"decode<\S+4, \S+1, .*Opencv", "st3", 16, "pixels"),
)


def output_of(command: list[str], stdin: str = "") -> str:
    try:
        return subprocess.run(
            command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed; see --help")


def text_of(source: str) -> str:
    """With whatever the build would generate for it."""
    if source.endswith(".cpp"):
        generated = cpp.header(maths.library()).removeprefix("#pragma once")
        return (NATIVE / source).read_text().replace('#include "generated/maths.h"', generated)
    specs = (TensorSpec(DType.F32, (1,)),)
    kernel = ActivationKernel()
    return cpp.unit([kernel.trace(Call(kernel, specs, specs, Activation(source))).code])


@functools.cache
def functions(source: str, march: str, compiler: str) -> dict[str, str]:
    """The assembly of each, by its name in C++."""
    cmake = (NATIVE / "isas.cmake").read_text()
    tuned = re.search(rf'{re.escape(source)}[^)]* COMPILE_OPTIONS "(.*)"', cmake)
    tuning = tuned[1].split(";") if tuned else []
    options = (f"-march={march}", "-DTRANSOM_ISA=neon", f"-I{NATIVE}", "-S", "-o-", "-xc++", "-")
    assembly = output_of([compiler, *_FLAGS, *tuning, *options], text_of(source))
    bodies = dict(re.findall(r"^(_Z[\w.]+):$(.*?)\.cfi_endproc", assembly, re.M | re.S))
    names = output_of(["c++filt"], "\n".join(bodies)).splitlines()
    return dict(zip(names, bodies.values(), strict=True))


def pieces(function: str) -> Iterator[tuple[bool, list[str]]]:
    """Each innermost loop after True, and each run of instructions between labels after False."""
    labels: dict[str, int] = {}
    instructions: list[str] = []
    run_start = 0
    for label, instruction in re.findall(r"^(?:(\.L\d+):|\t([a-z].*))", function, re.M):
        if label:
            yield False, instructions[run_start:]
            labels[label] = run_start = len(instructions)
            continue
        instructions.append(instruction)
        if (start := labels.get(instruction.split()[-1])) is not None:
            yield True, instructions[start:]
        if start is not None or instruction.split()[0] in ("b", "ret"):
            labels.clear()


def markers(loop: Loop, instructions: list[str]) -> int:
    return sum(line.startswith(loop.marker) for line in instructions)


def instructions_of(loop: Loop, compiler: str) -> list[str]:
    """Where branches break the loop up, the run between them that has its arithmetic."""
    candidates = (
        (is_loop, count, len(instructions), instructions)
        for name, function in functions(loop.source, loop.march, compiler).items()
        if re.search(loop.function, name)
        for is_loop, instructions in pieces(function)
        if (count := markers(loop, instructions))
    )
    return max(candidates)[-1]


def cycles(instructions: list[str], core: str, mca: str) -> float:
    options = ("-mtriple=aarch64", f"-mcpu={core}", f"-iterations={_ITERATIONS}")
    report = output_of([mca, *options], "\n".join(instructions))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--compiler", default="aarch64-linux-gnu-g++")
    parser.add_argument("--mca", default="llvm-mca-19", help="default: %(default)s")
    parser.add_argument("--cores", nargs="+", default=["neoverse-n1", "neoverse-v2"])
    arguments = parser.parse_args()
    print("| loop | a cycle |", " | ".join(arguments.cores), "| instructions | on the stack |")
    print("|---|---|" + "--:|" * (len(arguments.cores) + 2))
    for loop in LOOPS:
        instructions = instructions_of(loop, arguments.compiler)
        work = markers(loop, instructions) * loop.work
        rates = (
            f"{work / cycles(instructions, core, arguments.mca):.3g}"
            if loop.march != _I8MM or core.endswith(("n2", "v1", "v2"))
            else "-"
            for core in arguments.cores
        )
        spills = sum("[sp" in line for line in instructions)
        print(
            "|", " | ".join((loop.name, loop.unit, *rates)), f"| {len(instructions)} | {spills} |"
        )
    print("\nThese are llvm-mca's estimates, not measurements.")


if __name__ == "__main__":
    main()
