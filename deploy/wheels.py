"""Build manylinux wheels, with conda-forge's GCC and its copy of an old glibc. Needs micromamba."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "wheels"
GCC = "15.2"
GLIBC = "2.28"
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
PYTHONS = {"cp311": "3.11", "abi3": "3.12"}
"""What builds for each ABI. nanobind has the stable one from 3.12 on."""
TOOLS = ["auditwheel", "cmake", "nanobind", "ninja", "numpy", "patchelf", "scikit-build-core"]
LINKER_FLAGS = [
    # libgcc stays shared: a private copy would abort when glibc unwinds a daemon thread.
    "-static-libstdc++",
    "-Wl,--exclude-libs,ALL",
    "-specs=builtin.specs",  # conda-forge's own would put its folder in the library search path
]


def run(*command: object, **variables: object) -> None:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(part) for part in command], check=True, env=environment)


def programs_of(*packages: str) -> Path:
    """The folder of these conda-forge packages' programs, which are installed on first use."""
    prefix = BUILD / "+".join(packages).replace("=", "-")
    if not (prefix / "done").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ("--override-channels", "--channel=conda-forge")
        run("micromamba", "create", "--quiet", "--yes", *channel, "--prefix", prefix, *packages)
        (prefix / "done").touch()
    return prefix / "bin"


def python_for(abi: str) -> Path:
    return programs_of(f"python={PYTHONS[abi]}", "pip") / "python"


def build(machine: str, abi: str, folder: Path) -> None:
    platform = CONDA_PLATFORMS[machine]
    compilers = programs_of(f"gxx_impl_{platform}={GCC}", f"sysroot_{platform}={GLIBC}")
    # This machine's Python headers serve for both: the two architectures have the same layouts.
    tools = python_for(abi).parent
    pip = (tools / "python", "-m", "pip", "--quiet", "--disable-pip-version-check")
    quiet = ("--no-warn-script-location", "--root-user-action=ignore")
    run(*pip, "install", *quiet, "--constraint", ROOT / "constraints.txt", *TOOLS)

    path = os.pathsep.join([str(tools), os.environ["PATH"]])
    settings = {
        "build-dir": BUILD / f"{abi}-{machine}",
        "wheel.py-api": "cp312",  # which an earlier Python ignores
        "cmake.define.CMAKE_CXX_COMPILER": compilers / f"{machine}-conda-linux-gnu-g++",
        "cmake.define.CMAKE_MODULE_LINKER_FLAGS": " ".join(LINKER_FLAGS),
        "cmake.define.TRANSOM_WERROR": "ON",
    }
    suffixes = {"cp311": f".cpython-311-{machine}-linux-gnu.so", "abi3": ".abi3.so"}
    with tempfile.TemporaryDirectory() as plain:
        run(
            *(*pip, "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", plain, ROOT),
            *(f"--config-settings={name}={value}" for name, value in settings.items()),
            PATH=path,
            CXXFLAGS="",  # a -march of the user's would tie the wheel to this CPU
            CCACHE_BASEDIR=ROOT,  # so that the second ABI compiles only the bindings
            _PYTHON_HOST_PLATFORM=f"linux-{machine}",
            SETUPTOOLS_EXT_SUFFIX=suffixes[abi],
        )
        policy = f"manylinux_{GLIBC.replace('.', '_')}_{machine}"
        repair = ("repair", "--only-plat", "--plat", policy, "--wheel-dir", folder)
        run(tools / "auditwheel", *repair, *Path(plain).iterdir(), PATH=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machine", action="append", choices=CONDA_PLATFORMS, help="default: both")
    parser.add_argument("--abi", action="append", choices=PYTHONS, help="default: both")
    parser.add_argument("--to", type=Path, default=ROOT / "dist", help="default: dist")
    arguments = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("Building wheels needs micromamba on PATH, to fetch conda-forge's compilers.")
    for machine in arguments.machine or CONDA_PLATFORMS:
        for abi in arguments.abi or PYTHONS:
            print(f"Building the {abi} wheel for {machine}", flush=True)
            build(machine, abi, arguments.to)


if __name__ == "__main__":
    main()
