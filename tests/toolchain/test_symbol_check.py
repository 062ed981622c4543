"""The build's guard against code for one ISA standing in for another's."""

import subprocess

from support.programs import ROOT, tool

CHECK = ROOT / "kernels/native/check_symbols.cmake"
TWICE = "inline int twice(int x) { return 2 * x; }"
USER = "int four() { return twice(2); }"


def check(tmp_path, source):
    (tmp_path / "unit.cpp").write_text(source)
    subprocess.run([tool("c++"), "-O0", "-c", "unit.cpp"], cwd=tmp_path, check=True)
    command = [tool("cmake"), f"-DNM={tool('nm')}", "-DISA=avx2", "-DOBJECTS=unit.o", "-P", CHECK]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)


def test_an_inline_function_in_the_isas_namespace_passes(tmp_path):
    assert check(tmp_path, f"namespace transom::avx2 {{ {TWICE} {USER} }}").returncode == 0


def test_one_outside_it_fails_the_build(tmp_path):
    result = check(tmp_path, f"{TWICE} namespace transom::avx2 {{ {USER} }}")
    assert result.returncode != 0
    assert "twice" in result.stderr
