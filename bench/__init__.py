"""Benchmarks: `python -m bench [suite ...] [-k filter]`.

A suite is a module of this package, named in `SUITES`, whose `cases()` yields `harness.Case`s. It
may also have a `hardware()` that names what it runs on beyond the CPU. This module imports
nothing, because thread limits have to be set before NumPy loads.
"""

SUITES = ("kernels", "models", "served", "scaling", "scheduling", "gles", "gpu", "http")
