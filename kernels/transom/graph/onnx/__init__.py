"""From an ONNX model to a graph. Only reading a file needs the `onnx` package."""
