"""Graphs of kernels: building, reading and writing them, and importing them from ONNX."""

from transom.graph.builder import GraphBuilder
from transom.graph.files import load_graph
from transom.graph.graph import Graph, backend_support
from transom.graph.onnx_files import OnnxFiles, import_onnx, load_onnx, read_onnx
from transom.graph.parsing import parse_graph, references
from transom.graph.structure import MAX_NODES

__all__ = [
    "MAX_NODES",
    "Graph",
    "GraphBuilder",
    "OnnxFiles",
    "backend_support",
    "import_onnx",
    "load_graph",
    "load_onnx",
    "parse_graph",
    "read_onnx",
    "references",
]
