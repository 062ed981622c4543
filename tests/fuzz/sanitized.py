"""A pytest plugin that swaps in the extension that TRANSOM_TEST_EXTENSION names."""

import importlib.util
import os
import sys

spec = importlib.util.spec_from_file_location(
    "transom._native", os.environ["TRANSOM_TEST_EXTENSION"]
)
sys.modules[spec.name] = extension = importlib.util.module_from_spec(spec)
spec.loader.exec_module(extension)

import transom.core.memory  # noqa: E402 - it must find the extension already loaded

transom._native = extension
# Every tensor gets an allocation of its own, whose ends a sanitizer can watch.
transom.core.memory.SMALLEST_POOLED_BYTES = sys.maxsize
