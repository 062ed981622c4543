"""Whole networks on the CPU, against peers that read the same ONNX file.

They are ONNX Runtime, for int8 in its exact and its default mode, and OpenVINO.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from bench.harness import Case, Match, Timed
from bench.peers import Array, Constant, OnnxOperator, onnxruntime_session, openvino_call
from transom.graph import import_onnx

EXACT_MODE = {"session.x64quantprecision": "1"}
"""Without it, ONNX Runtime's AVX2 kernels saturate pairs of products at 16 bits."""
_RUNTIME, _EXACT, _OPENVINO = "ONNX Runtime", "ONNX Runtime, exact", "OpenVINO"
_CASES = (
    ("ResNet-18", 1, 1.5, (_OPENVINO, _EXACT)),
    ("ResNet-18", 8, 1.25, _RUNTIME),
    ("SqueezeNet 1.1", 1, 1.0, _RUNTIME),
    ("MobileNetV2", 1, 1.3, (_OPENVINO, _EXACT)),
    ("MobileNetV3-small", 1, None, ""),
)
_FLOAT_CASES = (
    ("ResNet-50", 1.1),
    ("EfficientNet-B0", 1.0),
    ("ResNet-18", 1.0),
    ("MobileNetV2", 1.0),
)
_FLOAT_LEEWAY = 1e-4
_NOTE = "224x224 f32 in, seeded random weights"
_LEEWAY = 0.1
"""How far the peer's scores may lie from ours, as a share of their spread: its fused kernels can
round a near tie the other way, which carries through the later layers."""


def cases() -> Iterator[Case]:
    for name, batch, target, against in _CASES:
        set_up = functools.partial(_match, name, batch)
        yield Case(f"int8 {name}, batch {batch}", set_up, target, against)
    for name, target in _FLOAT_CASES:
        yield Case(f"f32 {name}, batch 1", functools.partial(_float_match, name), target)


@functools.lru_cache(maxsize=1)
def int8_model(name: str) -> bytes:
    """Unsigned activations and per-channel signed weights, in the form that the peer runs fastest:
    with GlobalAveragePool, every node stays quantized."""
    from bench import networks

    return networks.quantized(networks.float_model(name, style="torchscript"), networks.images(2))


@functools.cache
def default_mode_is_exact() -> bool:
    """Whether the peer's largest pairs of products survive on this CPU, as they do with VNNI."""
    side = 64
    a, b = np.full((side, side), 255, np.uint8), np.full((side, side), 127, np.int8)
    sums = OnnxOperator("MatMulInteger", [a, Constant(b)], np.empty((side, side), np.int32))()
    return bool(np.all(sums == side * 255 * 127))


def _peers(
    model: bytes, feeds: Mapping[str, Array], modes: Mapping[str, Mapping[str, str]]
) -> dict[str, Callable[[], Array]]:
    def session_call(config: Mapping[str, str]) -> Callable[[], Array]:
        session = onnxruntime_session(model, config)
        return lambda: session.run(None, feeds)[0]

    calls = {name: session_call(config) for name, config in modes.items()}
    if call := openvino_call(model, feeds):
        calls[_OPENVINO] = call
    return calls


def _note(peers: Collection[str]) -> str:
    return _NOTE + ("" if _OPENVINO in peers else "; OpenVINO is not installed")


def _match(name: str, batch: int) -> Match:
    from bench.networks import INPUT, OUTPUT, images

    graph, feeds = import_onnx(int8_model(name)), {INPUT: images(batch, seed=1)}
    expected = graph.run(feeds, backend="reference")[OUTPUT].numpy()
    calls = _peers(int8_model(name), feeds, {_EXACT: EXACT_MODE, f"{_RUNTIME}, default": {}})
    leeway = _LEEWAY * float(np.std(expected))
    return Match(
        Timed(lambda: graph.run(feeds, backend="cpu")[OUTPUT]),
        {peer: Timed(call, atol=leeway) for peer, call in calls.items()},
        expected=expected,
        operations=graph.validate(feeds).cost["ops"],
        note=_note(calls),
    )


def _float_match(name: str) -> Match:
    from bench.networks import INPUT, OUTPUT, float_model, images

    model, feeds = float_model(name, style="torchscript"), {INPUT: images(1, seed=1)}
    graph, calls = import_onnx(model), _peers(model, feeds, {_RUNTIME: {}})
    expected = calls[_RUNTIME]()  # the reference would take minutes
    leeway = _FLOAT_LEEWAY * float(np.std(expected))
    return Match(
        Timed(lambda: graph.run(feeds, backend="cpu")[OUTPUT], atol=leeway),
        {peer: Timed(call, atol=leeway) for peer, call in calls.items()},
        expected=expected,
        operations=graph.validate(feeds).cost["ops"],
        note=_note(calls),
    )
