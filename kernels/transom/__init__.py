"""Exact, fast tensor kernels. The public interface is what this module exports."""

from transom import errors
from transom.api import functions
from transom.api.calls import devices, run, synchronize, validate
from transom.api.functions import *  # noqa: F403 - a function per kernel
from transom.core.dtypes import DType
from transom.core.info import Info
from transom.core.spec import Spec
from transom.core.tensor import Tensor, constant
from transom.errors import Error
from transom.graph import Graph, GraphBuilder, load_graph, load_onnx
from transom.runtime.verdict import Verdict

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
    "load_graph",
    "load_onnx",
    "run",
    "synchronize",
    "validate",
]
__all__ += functions.__all__
