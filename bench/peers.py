"""The peers, each held to transom's thread budget and called in its fastest way."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from bench.machine import threads

Array = np.ndarray[Any, Any]
_OPSETS = {"": 17, "com.microsoft": 1}


@functools.cache
def opencv() -> ModuleType:
    import cv2

    cv2.setNumThreads(threads())
    return cv2


@functools.cache
def pytorch() -> ModuleType:
    import torch

    torch.set_num_threads(threads())
    torch.set_grad_enabled(False)
    return torch


def onnxruntime_session(model: bytes | str, config: Mapping[str, str] | None = None) -> Any:
    """A CPU session for a serialized model or a path, with `config` as its extra entries."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    options.log_severity_level = 3
    # Long enough to stay awake from one call to the next, short enough not to wait for.
    entries = {"session.intra_op.spin_duration_us": "2000", **(config or {})}
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino_call(model: bytes, feeds: Mapping[str, Array]) -> Callable[[], Array] | None:
    """A model's first output in f32 throughout, or None if OpenVINO is not installed."""
    run = openvino_model(model, feeds)
    return run and (lambda: run(feeds)[0])


def openvino_model(
    model: bytes | str, like: Mapping[str, Array] | None = None
) -> Callable[[Mapping[str, Array]], Sequence[Array]] | None:
    """Compiled for the shapes of `like`, or else for any. Each run reuses the results' memory."""
    # It reports its use over the network if it can import this, and has a stub for when it cannot.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ModuleNotFoundError:
        return None
    core = openvino.Core()
    network = core.read_model(model)
    if like is not None:
        network.reshape({name: list(array.shape) for name, array in like.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # it would otherwise take bf16 where the CPU has it
        "INFERENCE_NUM_THREADS": threads(),
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that calls the others too
    }
    compiled = core.compile_model(network, "CPU", settings)
    # With open shapes two take turns, so that a decoder's cache can be fed back without a copy.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(1 if like else 2)])
    return lambda feeds: (
        next(requests).infer(dict(feeds), share_inputs=True, share_outputs=True).to_tuple()
    )


class Constant:
    """An input that ONNX Runtime gets as an initializer, and so may pack once."""

    def __init__(self, value: Any, dtype: Any = None) -> None:
        self.value = np.asarray(value, dtype)


def quantization(scale: float, zero_point: int, dtype: Any = np.uint8) -> list[Constant]:
    """The two inputs with which an ONNX operator describes a quantized tensor."""
    return [Constant(scale, np.float32), Constant(zero_point, dtype)]


class OnnxOperator:
    """One ONNX Runtime operator as a call that fills `out`, or allocates the like of it."""

    def __init__(
        self,
        operator: str,
        inputs: Sequence[Array | Constant],
        out: Array | list[Array],
        *,
        allocate: bool = False,
        domain: str = "",
        **attributes: Any,
    ) -> None:
        from onnx import helper, numpy_helper

        def declare(arrays: Mapping[str, Array]) -> list[Any]:
            return [
                helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
                for k, v in arrays.items()
            ]

        named = {f"input{index}": value for index, value in enumerate(inputs)}
        self._feeds = {k: v for k, v in named.items() if not isinstance(v, Constant)}
        self._out, self._allocate = out, allocate
        outputs = {f"out{i}": v for i, v in enumerate(out if isinstance(out, list) else [out])}
        graph = helper.make_graph(
            [helper.make_node(operator, list(named), list(outputs), domain=domain, **attributes)],
            operator,
            declare(self._feeds),
            declare(outputs),
            [numpy_helper.from_array(named[k].value, k) for k in named.keys() - self._feeds.keys()],
        )
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        self._session = onnxruntime_session(model.SerializeToString())
        self._binding = self._session.io_binding()
        for name, array in self._feeds.items():
            self._binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            self._binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def __call__(self) -> Any:
        if self._allocate:
            results = self._session.run(None, self._feeds)
            return results if isinstance(self._out, list) else results[0]
        self._session.run_with_iobinding(self._binding)
        return self._out
