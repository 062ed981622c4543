"""Running graphs on the test targets, and a small graph with the usual parts of a network."""

import numpy as np

import transom
from support.backends import TARGETS, backend_of, scheduler_for
from transom import Spec, Tensor

GRAPH_TARGETS = [target for target in TARGETS if target in ("reference", "cpu", "opencl")]


def run_graph(target, graph, inputs, **options):
    """The outputs as arrays, having checked that the target's backend made them."""
    scheduler_for(target)
    outputs = graph.run(inputs, backend=backend_of(target), **options)
    assert {each.info.backend for each in outputs.values()} == {backend_of(target)}
    return {name: each.numpy() for name, each in outputs.items()}


def classifier(ops, image):
    """Frames to their best three classes. `ops` is `transom` itself or a `GraphBuilder`."""
    random = np.random.default_rng(7)

    def weights(*shape, axis=0):
        scales = random.uniform(0.002, 0.004, shape[axis])
        values = random.integers(-128, 128, shape, np.int8)
        return Tensor(values, "qsymm8_per_channel", scales, axis=axis)

    def quantized(scale):
        return Spec("qasymm8", scale=scale, zero_point=120)

    x = ops.cast(ops.resize(image, size=[10, 12]), out="f32")
    x = ops.quantize(ops.subtract(x, [120.0, 125.0, 130.0]), out=quantized(1))
    bias = random.integers(-999, 999, 8)
    x = ops.conv2d(x, weights(8, 3, 3, 3), bias, padding=1, min=0, out=quantized(1))
    side = ops.depthwise_conv2d(x, weights(3, 3, 8, axis=2), padding=1, out=quantized(0.7))
    x = ops.concatenate([ops.add(x, side), ops.activation(side, function="hard_swish")], axis=3)
    x = ops.slice(x, start=[None, 1, 2], stop=[None, -1])
    x = ops.transpose(ops.pool2d(x, op="average"), axes=[0, 3, 1, 2])
    scores = ops.gemmlowp(ops.reshape(x, shape=[-1, 16]), weights(16, 9, axis=1), out="f32")
    return {"scores": scores, **ops.top_k(ops.softmax(scores, beta=0.1), k=3)._asdict()}


def classifier_graph():
    build = transom.GraphBuilder()
    return build.finish(classifier(build, build.input("image", Spec("u8", (None, None, None, 3)))))


def frames(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 15, 17, 3), np.uint8)
