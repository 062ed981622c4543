"""Chains of matrix products, of any size, whose results are known exactly."""

import re
from pathlib import Path

import numpy as np
import onnx

from support.onnx_models import model_of, node

_GAIN = np.float32(1.001)
"""It needs all 32 bits, or the packed weights would take half the room."""


def write_chain(path, layers, width, *, external):
    """Layer i scales a row, and rotates it by i + 1 places. One is in memory if `external`."""
    nodes = [node("MatMul", f"v{i} w{i}", f"v{i + 1}") for i in range(layers)]
    model = model_of(nodes, {"v0": ["n", width]}, outputs=[f"v{layers}"])
    data = path.with_name(f"{path.name}.data")
    for index in range(layers):
        matrix = np.zeros((width, width), np.float32)
        matrix[np.arange(width), (np.arange(width) + index + 1) % width] = _GAIN
        tensor = model.graph.initializer.add(name=f"w{index}", data_type=1, dims=matrix.shape)
        if not external:
            tensor.raw_data = matrix.tobytes()
            continue
        tensor.data_location = onnx.TensorProto.EXTERNAL
        with data.open("ab") as file:
            place = {"location": data.name, "offset": file.tell(), "length": matrix.nbytes}
            file.write(matrix.data)
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def rows_and_result(count, layers, width):
    rows = np.arange(count * width, dtype=np.float32).reshape(count, width)
    result = np.roll(rows, layers * (layers + 1) // 2, axis=1)
    for _ in range(layers):
        result *= _GAIN
    return rows, result


def resident_bytes(pages):
    """How much of a mapping is in this process's memory."""
    address = np.frombuffer(pages, np.uint8).ctypes.data
    maps = Path("/proc/self/smaps").read_text()
    return (
        int(re.search(rf"^{address:x}-.*?^Rss:\s*(\d+)", maps, re.MULTILINE | re.DOTALL)[1]) << 10
    )
