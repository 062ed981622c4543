"""Image classifiers and a transformer as ONNX models with seeded random weights.

The classifiers have the operators that PyTorch's exporters write, in one of three styles:

    dynamo       the current exporter: ReduceMean and Reshape before the classifier
    torchscript  the earlier one: GlobalAveragePool, Flatten, and Constant nodes for Clip
    unfolded     as in model zoos: BatchNormalization, Dropout, shape arithmetic, MatMul and Softmax
"""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT, OUTPUT = "input.1", "logits"


class Features(NamedTuple):
    name: str
    channels: int


class Writer:
    """Collects the nodes and weights of one model."""

    def __init__(self, style: str, width: float) -> None:
        self.style = style
        self.width = width
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def normal(self, shape: Sequence[int], deviation: float, mean: float = 0) -> str:
        return self.constant(self._random.standard_normal(shape, np.float32) * deviation + mean)

    def scaled(self, channels: int) -> int:
        return max(round(channels * self.width / 4), 1) * 4

    def conv(
        self,
        x: Features,
        channels: int,
        size: int = 1,
        stride: int = 1,
        activation: str | None = None,
        *,
        depthwise: bool = False,
        padded: bool = True,
    ) -> Features:
        depth = 1 if depthwise else x.channels
        gain = 2 if activation else 0.5  # keeps the values' spread from layer to layer
        weights = self.normal((channels, depth, size, size), (gain / (depth * size * size)) ** 0.5)
        bias = [] if self.style == "unfolded" else [self.normal([channels], 0.1)]
        y = self.node(
            "Conv",
            x.name,
            weights,
            *bias,
            kernel_shape=[size, size],
            strides=[stride, stride],
            pads=[size // 2 * padded] * 4,
            group=x.channels // depth,
        )
        if self.style == "unfolded":
            statistics = (self.normal([channels], 0.1, mean) for mean in (1, 0, 0, 1))
            y = self.node("BatchNormalization", y, *statistics)
        return Features(self.activate(y, activation), channels)

    def activate(self, x: str, activation: str | None) -> str:
        if activation == "HardSigmoid":
            return self.node(activation, x, alpha=1 / 6)
        if activation == "SiLU":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if activation != "Clip":
            return x if activation is None else self.node(activation, x)
        if self.style == "dynamo":
            return self.node("Clip", x, self.constant(0), self.constant(6))
        bounds = (numpy_helper.from_array(np.array(bound, np.float32)) for bound in (0, 6))
        return self.node("Clip", x, *(self.node("Constant", value=bound) for bound in bounds))

    def add(self, a: Features, b: Features) -> Features:
        op_type = "Sum" if self.style == "unfolded" else "Add"
        return a._replace(name=self.node(op_type, a.name, b.name))

    def max_pool(self, x: Features, **attributes: Any) -> Features:
        pooled = self.node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], **attributes)
        return x._replace(name=pooled)

    def mean(self, x: Features) -> Features:
        if self.style == "dynamo":
            return x._replace(name=self.node("ReduceMean", x.name, self.constant([-1, -2], "i8")))
        return x._replace(name=self.node("GlobalAveragePool", x.name))

    def flatten(self, x: Features) -> Features:
        if self.style == "torchscript":
            return x._replace(name=self.node("Flatten", x.name))
        if self.style == "dynamo":
            shape = self.constant([-1, x.channels], "i8")
            return x._replace(name=self.node("Reshape", x.name, shape, allowzero=1))
        batch = self.node("Gather", self.node("Shape", INPUT), self.constant(0, "i8"))
        sizes = self.node("Unsqueeze", batch, self.constant([0], "i8")), self.constant([-1], "i8")
        rows = self.node("Reshape", x.name, self.node("Concat", *sizes, axis=0))
        return x._replace(name=self.node("Dropout", rows))

    def linear(self, x: Features, outputs: int, activation: str | None = None) -> Features:
        bias, deviation = self.normal([outputs], 0.1), x.channels**-0.5
        if self.style == "unfolded":
            product = self.node("MatMul", x.name, self.normal((x.channels, outputs), deviation))
            y = self.node("Add", product, bias)
        else:
            weights = self.normal((outputs, x.channels), deviation)
            y = self.node("Gemm", x.name, weights, bias, transB=1)
        return Features(self.activate(y, activation), outputs)

    def finish(self, name: str, takes: Sequence[int | str], gives: Sequence[int | str]) -> bytes:
        """The model, from INPUT to its last node's result, which have these shapes."""
        self.nodes[-1].output[0] = OUTPUT
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, takes)],
            [helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, gives)],
            self.weights,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return bytes(model.SerializeToString())


def resnet18(net: Writer, x: Features) -> Features:
    x = net.max_pool(net.conv(x, net.scaled(64), 7, 2, "Relu"), pads=[1] * 4)
    for channels in map(net.scaled, (64, 64, 128, 128, 256, 256, 512, 512)):
        stride = 1 if channels == x.channels else 2
        y = net.conv(net.conv(x, channels, 3, stride, "Relu"), channels, 3)
        y = net.add(y, x if stride == 1 else net.conv(x, channels, 1, stride))
        x = y._replace(name=net.activate(y.name, "Relu"))
    return net.linear(net.flatten(net.mean(x)), net.scaled(1000))


def resnet50(net: Writer, x: Features) -> Features:
    x = net.max_pool(net.conv(x, net.scaled(64), 7, 2, "Relu"), pads=[1] * 4)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        hidden, out = net.scaled(width), net.scaled(4 * width)
        for stride in (first_stride, *[1] * (blocks - 1)):
            y = net.conv(net.conv(x, hidden, activation="Relu"), hidden, 3, stride, "Relu")
            y = net.add(net.conv(y, out), x if out == x.channels else net.conv(x, out, 1, stride))
            x = y._replace(name=net.activate(y.name, "Relu"))
    return net.linear(net.flatten(net.mean(x)), net.scaled(1000))


def squeezenet1_1(net: Writer, x: Features) -> Features:
    x = net.conv(x, net.scaled(64), 3, 2, "Relu", padded=False)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.max_pool(x, ceil_mode=1)
        for channels in map(net.scaled, stage):
            squeezed = net.conv(x, channels, activation="Relu")
            halves = (net.conv(squeezed, 4 * channels, size, 1, "Relu").name for size in (1, 3))
            x = Features(net.node("Concat", *halves, axis=1), 8 * channels)
    return net.flatten(net.mean(net.conv(x, net.scaled(1000), activation="Relu")))


def _inverted_residual(
    net: Writer, x: Features, hidden: int, out: int, size: int, stride: int, kind: str, gate: bool
) -> Features:
    y = x if hidden == x.channels else net.conv(x, hidden, activation=kind)
    y = net.conv(y, hidden, size, stride, kind, depthwise=True)
    if gate:
        channels, inner, outer = -(-hidden // 32) * 8, "Relu", "HardSigmoid"
        if kind == "SiLU":
            channels, inner, outer = max(x.channels // 4, 1), kind, "Sigmoid"
        squeezed = net.conv(net.mean(y), channels, activation=inner)
        weights = net.conv(squeezed, hidden, activation=outer)
        y = y._replace(name=net.node("Mul", weights.name, y.name))
    y = net.conv(y, out)
    return net.add(x, y) if stride == 1 and out == x.channels else y


def mobilenet_v2(net: Writer, x: Features) -> Features:
    x = net.conv(x, net.scaled(32), 3, 2, "Clip")
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, blocks, first_stride in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            hidden = x.channels * (1 if channels == 16 else 6)
            x = _inverted_residual(net, x, hidden, net.scaled(channels), 3, stride, "Clip", False)
    x = net.conv(x, net.scaled(1280), activation="Clip")
    return net.linear(net.flatten(net.mean(x)), net.scaled(1000))


def mobilenet_v3_small(net: Writer, x: Features) -> Features:
    x = net.conv(x, net.scaled(16), 3, 2, "HardSwish")
    early = (16, 16, 3, 2), (72, 24, 3, 2), (88, 24, 3, 1)
    middle = (96, 40, 5, 2), (240, 40, 5, 1), (240, 40, 5, 1), (120, 48, 5, 1), (144, 48, 5, 1)
    late = (288, 96, 5, 2), (576, 96, 5, 1), (576, 96, 5, 1)
    for hidden, out, size, stride in (*early, *middle, *late):
        kind, gate = "Relu" if size == 3 else "HardSwish", out != 24
        x = _inverted_residual(
            net, x, net.scaled(hidden), net.scaled(out), size, stride, kind, gate
        )
    x = net.flatten(net.mean(net.conv(x, net.scaled(576), activation="HardSwish")))
    return net.linear(net.linear(x, net.scaled(1024), "HardSwish"), net.scaled(1000))


def efficientnet_b0(net: Writer, x: Features) -> Features:
    x = net.conv(x, net.scaled(32), 3, 2, "SiLU")
    early = (16, 1, 3, 1), (24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2)
    late = (112, 3, 5, 1), (192, 4, 5, 2), (320, 1, 3, 1)
    for channels, blocks, size, first_stride in (*early, *late):
        for stride in (first_stride, *[1] * (blocks - 1)):
            hidden = x.channels * (1 if channels == 16 else 6)
            x = _inverted_residual(net, x, hidden, net.scaled(channels), size, stride, "SiLU", True)
    x = net.conv(x, net.scaled(1280), activation="SiLU")
    return net.linear(net.flatten(net.mean(x)), net.scaled(1000))


NETWORKS: dict[str, Callable[[Writer, Features], Features]] = {
    "ResNet-18": resnet18,
    "ResNet-50": resnet50,
    "SqueezeNet 1.1": squeezenet1_1,
    "MobileNetV2": mobilenet_v2,
    "MobileNetV3-small": mobilenet_v3_small,
    "EfficientNet-B0": efficientnet_b0,
}


def float_model(name: str, side: int = 224, style: str = "dynamo", width: float = 1) -> bytes:
    """A network for [N, 3, side, side], with its channel counts scaled by `width`."""
    net = Writer(style, width)
    scores = NETWORKS[name](net, Features(INPUT, 3))
    if style == "unfolded":
        net.node("Softmax", scores.name)
    return net.finish(name, ["N", 3, side, side], ["N", scores.channels])


def encoder_model(layers: int = 6, heads: int = 12, depth: int = 32) -> bytes:
    """A transformer's encoder for embedded tokens, [N, T, heads * depth]; MiniLM's by default."""
    net, x = Writer("unfolded", 1), Features(INPUT, heads * depth)

    def reshape(name: str, *last: int) -> str:
        return net.node("Reshape", name, net.constant([0, 0, *last], "i8"))

    def in_heads(*order: int) -> str:
        projected = reshape(net.linear(x, x.channels).name, heads, depth)
        return net.node("Transpose", projected, perm=order)

    def add_and_normalize(y: Features) -> Features:
        affine = (net.normal([x.channels], 0.1, mean) for mean in (1, 0))
        total = net.node("Add", net.linear(y, x.channels).name, x.name)
        return x._replace(name=net.node("LayerNormalization", total, *affine))

    for _ in range(layers):
        scores = net.node("MatMul", in_heads(0, 2, 1, 3), in_heads(0, 2, 3, 1))
        weights = net.node("Softmax", net.node("Mul", scores, net.constant(depth**-0.5)))
        mixed = net.node("MatMul", weights, in_heads(0, 2, 1, 3))
        merged = reshape(net.node("Transpose", mixed, perm=[0, 2, 1, 3]), x.channels)
        x = add_and_normalize(x._replace(name=merged))
        x = add_and_normalize(net.linear(x, 4 * x.channels, "Gelu"))
    return net.finish("encoder", ["N", "T", x.channels], ["N", "T", x.channels])


def images(count: int, side: int = 224, seed: int = 0) -> np.ndarray[Any, Any]:
    return np.random.default_rng(seed).standard_normal((count, 3, side, side), np.float32)


def quantized(
    model: bytes,
    calibration: np.ndarray[Any, Any],
    *,
    form: str = "QDQ",
    activations: str = "QUInt8",
    weights: str = "QInt8",
    per_channel: bool = True,
    **extra_options: Any,
) -> bytes:
    """The model as ONNX Runtime's static quantizer writes it."""
    from onnxruntime import quantization

    proto = onnx.load_from_string(model)
    batches = iter([{proto.graph.input[0].name: calibration}])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(batches, None)

    logging.disable(logging.WARNING)  # it advises pre-processing, which real users skip too
    try:
        with tempfile.TemporaryDirectory() as directory:
            source, target = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
            source.write_bytes(model)
            quantization.quantize_static(
                source,
                target,
                Reader(),
                quant_format=quantization.QuantFormat[form],
                per_channel=per_channel,
                activation_type=quantization.QuantType[activations],
                weight_type=quantization.QuantType[weights],
                extra_options=extra_options,
            )
            return target.read_bytes()
    finally:
        logging.disable(logging.NOTSET)
