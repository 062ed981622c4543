"""A float ResNet-50 has one set of logits, on every backend and CPU."""

import functools
import hashlib
import math

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, scheduler_for
from transom.core.request import Request
from transom.runtime.scheduler import prepare_job

SHA_256 = "b40635984b8552da9130cd93df994655a3698304981c61e00bb4d9c40502d3f2"
SIDE = 40


class Numbers:
    """Uniform values from PCG64's raw words, which NumPy keeps the same in every version."""

    def __init__(self):
        self._words = np.random.PCG64(50)

    def __call__(self, *shape, deviation):
        integers = self._words.random_raw(math.prod(shape) // 4).view("<i2").reshape(shape)
        return integers * np.float32(deviation * math.sqrt(3) / 2**15)


def resnet50(ops, x, numbers):
    """`ops` is a `GraphBuilder`, or has the same few methods."""

    def conv(x, inputs, outputs, size=1, stride=1, relu=True):
        deviation = math.sqrt((2 if relu else 0.5) / (inputs * size * size))
        weights = numbers(outputs, size, size, inputs, deviation=deviation)
        bias = numbers(outputs, deviation=0.1)
        y = ops.conv2d(x, weights, bias, stride=stride, padding=size // 2)
        return ops.activation(y, function="relu") if relu else y

    x, channels = ops.pool2d(conv(x, 3, 64, 7, 2), op="max", size=3, stride=2, padding=1), 64
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in (first_stride, *[1] * (blocks - 1)):
            y = conv(conv(x, channels, width), width, width, 3, stride)
            y = conv(y, width, 4 * width, relu=False)
            if channels != 4 * width:
                x, channels = conv(x, channels, 4 * width, 1, stride, relu=False), 4 * width
            x = ops.activation(ops.add(y, x), function="relu")
    features = ops.reshape(ops.pool2d(x, op="average"), shape=[-1, channels])
    weights = numbers(channels, 1000, deviation=1 / math.sqrt(channels))
    return ops.gemm(features, weights, numbers(1000, deviation=0.1))


def image():
    return Numbers()(1, SIDE, SIDE, 3, deviation=1)


@pytest.fixture(scope="module")
def logits_on():
    build = transom.GraphBuilder()
    x = build.input("x", transom.Spec("f32", (1, SIDE, SIDE, 3)))
    kernel = build.finish({"logits": resnet50(build, x, Numbers())}).kernel

    @functools.cache
    def run(target):
        request = Request({"x": transom.Tensor(image())}, options={"backend": backend_of(target)})
        [logits] = scheduler_for(target).run(prepare_job(kernel, request))
        assert logits.info.backend == backend_of(target)
        return logits.numpy()

    return run


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "gles"])
def test_the_logits_have_one_hash(logits_on, target):
    assert hashlib.sha256(logits_on(target).tobytes()).hexdigest() == SHA_256


class OnnxWriter:
    """The builder's methods, as nodes on images whose channels come first."""

    def __init__(self, make_node):
        self._make_node, self.nodes, self.constants = make_node, [], {}

    def _add(self, op_type, x, *others, **attributes):
        name, inputs = f"v{len(self.nodes)}", [x]
        for each in others:
            if not isinstance(each, str):
                self.constants[f"{name}_{len(inputs)}"], each = each, f"{name}_{len(inputs)}"
            inputs.append(each)
        self.nodes.append(self._make_node(op_type, " ".join(inputs), name, **attributes))
        return name

    def conv2d(self, x, weights, bias, stride, padding):
        filters = weights.transpose(0, 3, 1, 2)
        return self._add("Conv", x, filters, bias, strides=[stride] * 2, pads=[padding] * 4)

    def pool2d(self, x, op, size=None, stride=None, padding=None):
        if op == "average":
            return self._add("GlobalAveragePool", x)
        footprint = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        return self._add("MaxPool", x, **footprint)

    def activation(self, x, function):
        return self._add(function.title(), x)

    def add(self, a, b):
        return self._add("Add", a, b)

    def reshape(self, x, shape):
        return self._add("Reshape", x, np.array(shape))

    def gemm(self, a, b, bias):
        return self._add("Gemm", a, b, bias)


def test_the_logits_are_close_to_onnx_runtimes(logits_on):
    models = pytest.importorskip("support.onnx_models")  # an emulated machine has no ONNX
    writer, x = OnnxWriter(models.node), np.ascontiguousarray(image().transpose(0, 3, 1, 2))
    output = resnet50(writer, "x", Numbers())
    model = models.model_of(writer.nodes, {"x": x}, writer.constants, [output])
    [want] = models.run_onnxruntime(model.SerializeToString(), {"x": x})
    assert np.linalg.norm(logits_on("cpu") - want) <= 2e-6 * np.linalg.norm(want)
