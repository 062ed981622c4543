"""The instruction sets follow the compiler's target, whatever the kernel says that it is."""

import platform

import pytest

from support.programs import ROOT, run, tool

PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(probe LANGUAGES CXX)
include({ROOT}/kernels/native/isas.cmake)
message(STATUS "ISAs: ${{TRANSOM_ISAS}}")
"""


def configure(tmp_path, source, compiler, kernel):
    system = ("-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={kernel}")
    chosen = f"-DCMAKE_CXX_COMPILER={tool(compiler)}"
    return run(tool("cmake"), "-S", source, "-B", tmp_path / "build", *system, chosen, check=False)


def test_32_bit_arm_on_a_64_bit_kernel_is_refused(tmp_path):
    done = configure(tmp_path, ROOT / "kernels/native", "arm-linux-gnueabihf-g++", "aarch64")
    assert done.returncode != 0
    assert "transom needs a 64-bit little-endian system" in done.stderr


@pytest.mark.parametrize("machine", sorted({"aarch64", platform.machine()}))
def test_the_compiler_outranks_the_kernel(tmp_path, machine):
    kernel, tier = {"aarch64": ("x86_64", "neon"), "x86_64": ("aarch64", "avx2")}[machine]
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    done = configure(tmp_path, tmp_path, f"{machine}-linux-gnu-g++", kernel)
    assert f"ISAs: scalar;{tier};" in done.stdout
