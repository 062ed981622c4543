"""The Python examples in the docs run as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest

from support.backends import scheduler_for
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
