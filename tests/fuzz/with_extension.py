"""Runs pytest with another build of the extension. Usage: with_extension.py FILE PYTEST_ARGS..."""

import importlib.util
import sys

import pytest

_, path, *arguments = sys.argv
spec = importlib.util.spec_from_file_location("transom._native", path)
sys.modules[spec.name] = extension = importlib.util.module_from_spec(spec)
spec.loader.exec_module(extension)

import transom.memory  # noqa: E402 - it must find the extension already loaded

transom._native = extension
# Every tensor gets an allocation of its own, whose ends a sanitizer can watch.
transom.memory.SMALLEST_POOLED_BYTES = sys.maxsize
sys.exit(pytest.main(arguments))
