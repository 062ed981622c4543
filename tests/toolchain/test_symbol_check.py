"""The build's guard against code for one ISA standing in for another's."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "kernels/native/check_symbols.cmake"
TWICE = "inline int twice(int x) { return 2 * x; }"
USER = "int four() { return twice(2); }"


def check(tmp_path, source):
    if not all(map(shutil.which, ("c++", "cmake", "nm"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs c++, cmake and nm")
    (tmp_path / "unit.cpp").write_text(source)
    subprocess.run(["c++", "-O0", "-c", "unit.cpp"], cwd=tmp_path, check=True)
    command = ["cmake", "-DNM=nm", "-DISA=avx2", "-DOBJECTS=unit.o", "-P", CHECK]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)


def test_an_inline_function_in_the_isas_namespace_passes(tmp_path):
    assert check(tmp_path, f"namespace transom::avx2 {{ {TWICE} {USER} }}").returncode == 0


def test_one_outside_it_fails_the_build(tmp_path):
    result = check(tmp_path, f"{TWICE} namespace transom::avx2 {{ {USER} }}")
    assert result.returncode != 0
    assert "twice" in result.stderr
