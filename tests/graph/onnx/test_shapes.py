"""Shapes that a model works out from its inputs' sizes or values."""

import numpy as np

from support.onnx_models import kernels_of, model_of, node
from transom.graph.onnx_files import import_onnx


def graph_of(*arguments, **options):
    return import_onnx(model_of(*arguments, **options).SerializeToString())


def test_a_reshape_may_keep_several_open_sizes():
    nodes = [
        node("Shape", "x", "s"),
        node("Gather", "s zero", "n"),
        node("Mul", "n two", "twice"),
        node("Concat", "twice rest", "new", axis=0),
        node("Reshape", "x new"),
        node("Cast", "twice", "z", to=1),
    ]
    constants = {"zero": [0], "two": [2], "rest": [-1, 2]}
    graph = graph_of(nodes, {"x": ["n", "m", 4]}, constants, outputs=["y", "z"])
    assert graph.outputs["y"].shape == (None, None, 2)
    made = graph.run({"x": np.ones((3, 5, 4), np.float32)})
    assert (made["y"].shape, made["z"].tolist()) == ((6, 5, 2), [6])
