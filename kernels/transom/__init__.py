"""Exact, fast tensor kernels. The public interface is what this module exports."""

from transom import errors, functions
from transom.api import devices, run, synchronize, validate
from transom.dtypes import DType
from transom.errors import Error
from transom.functions import *  # noqa: F403 - a function per kernel
from transom.graph import Graph, GraphBuilder, load_onnx
from transom.info import Info
from transom.spec import Spec
from transom.tensor import Tensor, constant
from transom.verdict import Verdict

__version__ = "0.1.0"

__all__ = [
    "DType",
    "Error",
    "Graph",
    "GraphBuilder",
    "Info",
    "Spec",
    "Tensor",
    "Verdict",
    "constant",
    "devices",
    "errors",
    "load_onnx",
    "run",
    "synchronize",
    "validate",
]
__all__ += functions.__all__
