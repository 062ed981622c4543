"""Estimate the NEON tiles' speed without Arm hardware: `python -m bench.arm_tiles`.

Compiles each tile, takes its innermost loop, and has llvm-mca time that loop and then only its
multiplications. The ratio is the share of the core's modelled multiply rate. The model has no
caches, so this is an estimate of the loop and no measurement of a product.

Needs aarch64-linux-gnu-g++, and LLVM 17 or later for its models of the Neoverse cores.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

NATIVE = Path(__file__).parents[1] / "kernels" / "native"
TARGET_SHARE = 0.85
_ITERATIONS = 200
_FLAGS = ("-std=c++20", "-O2", "-fPIC", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing")


class Tile(NamedTuple):
    name: str
    source: str
    march: str
    multiply: str
    """The mnemonic, or its beginning."""
    products: int
    """Per instruction."""
    cores: tuple[str, ...]


_NEOVERSE = ("neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2")
TILES = (
    Tile("neon", "integers", "armv8-a", "smlal", 4, ("cortex-a53", "cortex-a72")),
    Tile("neon-dot", "integers", "armv8.2-a+dotprod", "sdot", 16, ("cortex-a55", _NEOVERSE[0])),
    Tile("neon-i8mm", "integers", "armv8.2-a+dotprod+i8mm", "smmla", 32, _NEOVERSE[1:]),
    Tile("f32", "floats", "armv8-a", "fmla", 4, _NEOVERSE),
)


def output_of(command: list[str], stdin: str = "") -> str:
    try:
        return subprocess.run(
            command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed; see --help")


def multiplications(tile: Tile, instructions: list[str]) -> list[str]:
    return [line for line in instructions if line.startswith(tile.multiply)]


def inner_loop(tile: Tile, compiler: str) -> list[str]:
    """The instructions of the loop in `multiply`, as instantiated for the most rows."""
    source = NATIVE / "gemm" / f"{tile.source}.cpp"
    options = (f"-march={tile.march}", "-DTRANSOM_ISA=estimated", f"-I{NATIVE}", "-S", "-o", "-")
    cmake = (NATIVE / "gemm" / "sources.cmake").read_text()
    tuning = re.findall(r"set\(TRANSOM_NEON_TILE_FLAGS (.*)\)", cmake)[0].split()
    assembly = output_of([compiler, *_FLAGS, *tuning, *options, str(source)])
    name = (
        r"9FloatSumsIfLi(\d+)ELi4EE8multiply"
        if tile.source == "floats"
        else r"13multiply_rowsI\w+?ELl16ELi(\d+)ELi1E"
    )
    functions = re.findall(rf"^\w+{name}\w+:$(.*?)\.cfi_endproc", assembly, re.M | re.S)
    _, full_tile = max(functions, key=lambda function: int(function[0]))
    loops = re.findall(r"^(\.L\w+):\n((?:[^.].*\n)*?\tb\.?ne\t\1\n)", full_tile, re.M)
    bodies = [re.findall(r"^\t([a-z].*)", body, re.M) for _, body in loops]
    return max(bodies, key=lambda body: len(multiplications(tile, body)))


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
    arguments = parser.parse_args()
    print("tile       core         spills  cycles  products/cycle  share of the multiply rate")
    for tile in TILES:
        loop = inner_loop(tile, arguments.compiler)
        spills = sum("[sp" in line for line in loop)
        bare = multiplications(tile, loop)
        for core in tile.cores:
            taken = cycles(loop, core, arguments.mca)
            share = cycles(bare, core, arguments.mca) / taken
            print(
                f"{tile.name:10} {core:12} {spills:6} {taken:7.1f} "
                f"{len(bare) * tile.products / taken:15.1f}  {share:.0%}"
                + ("" if share >= TARGET_SHARE else f", below {TARGET_SHARE:.0%}")
            )
    print("These are llvm-mca's estimates, not measurements.")


if __name__ == "__main__":
    main()
