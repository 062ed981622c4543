"""Exact, fast tensor kernels. The public interface is what this module exports."""

from transom.api import devices, run, synchronize, validate
from transom.dtypes import DType
from transom.errors import Error
from transom.info import Info
from transom.spec import Spec
from transom.tensor import Tensor, constant
from transom.verdict import Verdict

__version__ = "0.1.0"

__all__ = [
    "DType",
    "Error",
    "Info",
    "Spec",
    "Tensor",
    "Verdict",
    "constant",
    "devices",
    "run",
    "synchronize",
    "validate",
]
