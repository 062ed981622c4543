"""The Python examples in the docs run as they are written."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.backends import scheduler_for
from support.server import serving
from support.wire import tool
from transom.api import call_kernel

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)
    assert blocks
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)
    return names


@pytest.mark.parametrize("page", ["python.md", "opencl.md"])
def test_the_pages_that_use_a_device(page):
    scheduler_for("opencl")
    run_examples(page)


def test_the_kernel_of_the_how_to_page_runs():
    kernel = run_examples("adding-a-kernel.md")["AbsoluteDifference"]()
    a, b = np.array([[1, 200], [7, 7]], np.uint8), np.array([9, 100], np.uint8)
    out = call_kernel(kernel, (a, b), {"backend": "reference", "windows": 2})
    assert out.tolist() == [[8, 100], [2, 93]]


def test_the_readme(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        address = server.url.removeprefix("http://")
        text = (DOCS.parent / "README.md").read_text().replace("localhost:8000", address)
        [commands] = re.findall(r"^```sh\n(curl.*?)^```", text, re.S | re.M)
        tool("curl")
        printed = subprocess.run(["sh", "-ec", commands], capture_output=True, check=True).stdout
        [program] = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
        exec(program, names := {})
    assert np.array_equal(np.load("sum.npy"), np.minimum(names["there"], 255))
    assert b"cast b to f32" in printed
