"""From an ONNX model to a graph. Only `reading` needs the `onnx` package."""
