import platform
import subprocess
from pathlib import Path

from support.fuzzing import SECONDS
from support.programs import ROOT, tool

NATIVE = ROOT / "kernels" / "native"


def test_the_thread_pool_has_no_race(tmp_path):
    program = tmp_path / "pool_stress"
    core = NATIVE / "core"
    sources = Path(__file__).with_name("pool_stress.cpp"), core / "pool.cpp", core / "watch.cpp"
    flags = "-std=c++20", "-O1", "-g", "-fsanitize=thread", "-Wall", "-Wextra", "-Werror"
    subprocess.run([tool("g++"), *flags, f"-I{NATIVE}", *sources, "-o", program], check=True)
    # The sanitizer's fixed memory layout does not survive newer kernels' address randomisation.
    fixed_layout = tool("setarch"), platform.machine(), "-R"
    subprocess.run([*fixed_layout, program, f"{max(SECONDS / 10, 1):.0f}"], check=True)
