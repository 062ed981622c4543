"""An aarch64 Python under qemu, and transom cross-built for it. Needs no root and no binfmt."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nanobind
import uv

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "arm"
PACKAGES = BUILD / "packages"
TOOLS = {
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "qemu-aarch64-static": "qemu-user-static",
    "apt-get": "apt",
}
DEBIAN_PACKAGES = ["python3", "libpython3-dev", "libstdc++6"]
TEST_PACKAGES = ["pytest", "pytest-timeout"]


def prepare(wheel=None):
    """Install the wheel, or else the checkout, and return the command that starts the Python."""
    if missing := [package for tool, package in TOOLS.items() if not shutil.which(tool)]:
        sys.exit(f"emulating Arm needs Debian's {' and '.join(missing)}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "transom", "aarch64")
    cache.mkdir(parents=True, exist_ok=True)
    system = cache / "system"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # checkouts share the cache
        if not system.exists():
            _unpack_system(system)
        version = (system / "usr/bin/python3").readlink().name.removeprefix("python")
        site = _install_packages(cache, version)
    python = _write_launcher(system, site)
    shutil.rmtree(PACKAGES, ignore_errors=True)
    if wheel:
        _install(PACKAGES, version, "--no-deps", wheel)
    else:
        _cross_build(system, version, python)
    _compile_bytecode(PACKAGES)
    return python


def _run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def _unpack_system(system):
    print("Unpacking Debian's aarch64 Python", flush=True)
    work = system.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)
    for folder in ("lists/partial", "debs/partial"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()  # with nothing installed, apt fetches every dependency
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",  # its own user may not be able to enter the cache
        "Debug::NoLocking": "1",
        "Dir::Cache": work,
        "Dir::Cache::archives": work / "debs",
        "Dir::State::lists": work / "lists",
        "Dir::State::status": work / "status",
    }
    apt = ["apt-get", "-qq", *(f"--option={key}={value}" for key, value in settings.items())]
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN_PACKAGES)
    for package in (work / "debs").glob("*.deb"):
        _run("dpkg-deb", "--extract", package, work / "root")
    if not (work / "root/lib").exists():
        (work / "root/lib").symlink_to("usr/lib")
    _compile_bytecode(work / "root/usr/lib")
    (work / "root").rename(system)
    shutil.rmtree(work)


def _install_packages(cache, version):
    """The folder of aarch64 wheels for today's requirements."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *TEST_PACKAGES]
    constraints = ROOT / "constraints.txt"
    digest = hashlib.sha256(repr((version, wanted, constraints.read_text())).encode())
    site = cache / f"site-{digest.hexdigest()[:12]}"
    if not site.exists():
        work = cache / "site.partial"
        shutil.rmtree(work, ignore_errors=True)
        _install(work, version, f"--constraints={constraints}", *wanted)
        _compile_bytecode(work)
        work.rename(site)
    return site


def _install(folder, version, *arguments):
    options = {
        "target": folder,
        "python": sys.executable,
        "python-version": version,
        "python-platform": "aarch64-manylinux_2_36",
        "only-binary": ":all:",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    _run(uv.find_uv_bin(), "pip", "install", "--quiet", *flags, *arguments)


def _compile_bytecode(folder):
    """Compile at the host's speed what would take minutes under emulation."""
    skipped = r"/(tests?|lib2to3)/"
    _run(sys.executable, "-m", "compileall", "-qq", "-j0", "-x", skipped, folder)


def _write_launcher(system, site):
    python = BUILD / "python"
    guest = {
        # Without this, any arm64 libraries that the host has would be used.
        "LD_LIBRARY_PATH": f"{system}/usr/lib/aarch64-linux-gnu:{system}/lib/aarch64-linux-gnu",
        "PYTHONHOME": system / "usr",
        "PYTHONPATH": f"{PACKAGES}:{site}",
    }
    command = [
        *("qemu-aarch64-static", "-L", system),
        *(part for name, value in guest.items() for part in ("-E", f"{name}={value}")),
        *("-0", python),  # so that sys.executable starts another emulated Python
        system / "usr/bin/python3",
    ]
    BUILD.mkdir(parents=True, exist_ok=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    return python


def _cross_build(system, version, python):
    cmake = BUILD / "cmake"
    if not (cmake / "build.ninja").exists():
        definitions = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_SYSTEM_NAME": "Linux",
            "CMAKE_SYSTEM_PROCESSOR": "aarch64",
            "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
            "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
            "CMAKE_CXX_FLAGS": f"-idirafter {system}/usr/include",
            "Python_EXECUTABLE": python,
            "Python_INCLUDE_DIR": system / f"usr/include/python{version}",
            "nanobind_DIR": nanobind.cmake_dir(),
            "TRANSOM_WERROR": "ON",
        }
        defined = [f"-D{name}={value}" for name, value in definitions.items()]
        source = ROOT / "kernels/native"
        _run("cmake", "-S", source, "-B", cmake, "-G", "Ninja", "--log-level=WARNING", *defined)
    _run("ninja", "-C", cmake, "--quiet")

    for source in ROOT.glob("*/transom*/__init__.py"):
        unwanted = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(source.parent, PACKAGES / source.parent.name, ignore=unwanted)
    _run("cmake", "--install", cmake, "--prefix", PACKAGES, stdout=subprocess.DEVNULL)
