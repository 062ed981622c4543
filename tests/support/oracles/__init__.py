"""Extreme requests for every kernel, and their true results in exact arithmetic.

Nothing here uses a kernel's definition. An oracle takes a source of extreme values, the input
types, the output type if one has to be named, and any params that select a row of the type table.
"""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
