"""Fourier transforms, and recurrent layers named by T x N x H. Their inputs are H wide too."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, empty, label, random
from bench.peers import Array, Constant, OnnxOperator, pytorch

_ONNX_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}
"""Where each of ONNX's gates lies in PyTorch's order."""
_LAYERS = ((200, 1, 128), (100, 1, 512), (200, 16, 128), (100, 16, 512))


def cases() -> Iterator[Case]:
    for shape in ((3000, 400, 1), (3000, 512, 1), (3000, 512, 2), (1 << 20, 2), (4096, 2)):
        yield Case(f"fft {label(shape)}", partial(fft, shape))
    for shape in ((65537, 2), (256, 1009, 2)):
        yield Case(f"fft prime {label(shape)}", partial(fft, shape))
    yield Case("fft image 1024x1024x2", partial(fft_image, (1024, 1024, 2)))
    for kernel, sizes in itertools.product(_ONNX_GATES, _LAYERS):
        yield Case(f"{kernel} {label(sizes)}", partial(layer, kernel, sizes))
    for sizes in _LAYERS:
        yield Case(f"lstm_quantized {label(sizes)}", partial(quantized_layer, sizes))


def _numbers(parts: Array) -> Array:
    return (parts.view(np.complex64) if parts.shape[-1] == 2 else parts)[..., 0]


def _parts(numbers: Any) -> Array:
    return np.ascontiguousarray(numbers)[..., None].view(np.float32)


def fft(shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    subject, signal = Subject("fft", x), _numbers(x)
    atol, lines = subject.rounding, x.reshape(-1, *shape[-2:])
    onnx = OnnxOperator("DFT", [lines], empty((*lines.shape[:2], 2), np.float32), axis=1)
    peers = {
        # Given `out`, PyTorch computes elsewhere and copies.
        "torch": Timed(partial(torch.fft.fft, torch.from_numpy(signal)), _parts, atol=atol),
        "numpy": Timed(
            partial(np.fft.fft, signal, out=_numbers(subject.output())), _parts, atol=atol
        ),
        "onnxruntime": Timed(onnx, lambda out: out.reshape(subject.expected.shape), atol=atol),
    }
    return subject.against(peers)


def fft_image(shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    rows, out, image = empty(shape, np.float32), empty(shape, np.float32), _numbers(x)
    expected = _parts(np.fft.fft2(image.astype(np.complex128)).astype(np.complex64))
    atol = 1e-5 * float(np.abs(expected).max())

    def ours() -> Any:
        return transom.fft(transom.fft(x, out=rows, backend="cpu"), axis=0, out=out, backend="cpu")

    peers = {
        "torch": Timed(partial(torch.fft.fft2, torch.from_numpy(image)), _parts, atol=atol),
        "numpy": Timed(partial(np.fft.fft2, image), _parts, atol=atol),
    }
    return Match(Timed(ours, atol=atol), peers, expected, 2 * x.nbytes)


def _operands(kernel: str, sizes: Shape) -> list[Array]:
    """x, W, R and the bias."""
    units, rows = sizes[2], len(_ONNX_GATES[kernel]) * sizes[2]
    shapes = (rows, units), (rows, units), (rows,)
    weights = [
        random(shape, "f32", seed) / np.float32(2 * units**0.5)
        for seed, shape in enumerate(shapes, 1)
    ]
    return [random(sizes, "f32"), *weights]


def _float_peers(kernel: str, operands: list[Array], atol: float) -> tuple[Array, dict[str, Timed]]:
    """The outputs in f64, since the reference backend would take minutes, and the peers."""
    (x, *weights), torch, order = operands, pytorch(), _ONNX_GATES[kernel]
    steps, batch, units = x.shape
    module = getattr(torch.nn, kernel.upper())(units, units).eval()
    for parameter, values in zip(module.parameters(), [*weights, 0 * weights[2]], strict=True):
        parameter.copy_(torch.from_numpy(values))
    expected = module.double()(torch.from_numpy(x).double())[0].float().numpy()
    w, r, bias = (v.reshape(len(order), -1)[order].reshape(1, *v.shape) for v in weights)
    onnx = OnnxOperator(
        kernel.upper(),
        [x, Constant(w), Constant(r), Constant(np.hstack([bias, 0 * bias]))],
        empty((steps, 1, batch, units), np.float32),
        hidden_size=units,
        **({"linear_before_reset": 1} if kernel == "gru" else {}),
    )
    return expected, {
        "onnxruntime": Timed(onnx, lambda out: out[:, 0], atol=atol),
        "torch": Timed(
            partial(module.float(), torch.from_numpy(x)), lambda out: out[0].numpy(), atol=atol
        ),
    }


def layer(kernel: str, sizes: Shape) -> Match:
    x, *weights = operands = _operands(kernel, sizes)
    expected, peers = _float_peers(kernel, operands, atol=1e-4)
    call = partial(getattr(transom, kernel), x, *map(transom.constant, weights), backend="cpu")
    ours = Timed(call, lambda outputs: outputs[0].numpy(), atol=1e-4)
    nbytes = sum(each.nbytes for each in (*operands, expected))
    return Match(ours, peers, expected, nbytes, 4 * weights[0].size * sizes[0] * sizes[1])


def quantized_layer(sizes: Shape) -> Match:
    x, *weights, bias = operands = _operands("lstm", sizes)
    (steps, batch, units), atol = sizes, 0.05
    expected, peers = _float_peers("lstm", operands, atol)

    def quantize(values: Array, dtype: str) -> transom.Tensor:
        return transom.quantize(values, out=transom.Spec(dtype, scale=np.abs(values).max() / 127))

    stored, (w, r) = quantize(x, "qasymm8_signed"), (quantize(v, "qsymm8") for v in weights)
    sums = np.rint(bias / (stored.spec.scales * w.spec.scales)).astype(np.int32)
    h0 = transom.Tensor(np.zeros((batch, units), np.int8), "qasymm8_signed", 2**-7)
    c0 = transom.Tensor(np.zeros((batch, units), np.int16), "qsymm16", 2**-11)
    call = partial(
        transom.lstm_quantized, stored, *map(transom.constant, (w, r, sums)), h0, c0, backend="cpu"
    )
    ours = Timed(call, lambda outputs: transom.dequantize(outputs[0]).numpy(), atol=atol)

    def reorder(values: Array) -> Array:
        return values.reshape(4, -1)[_ONNX_GATES["lstm"]].reshape(values.shape)

    dynamic = OnnxOperator(
        "DynamicQuantizeLSTM",
        [
            x,
            *(Constant(reorder(v.numpy()).T[None]) for v in (w, r)),
            Constant(np.hstack([reorder(bias), 0 * bias])[None]),
            Constant([steps] * batch, np.int32),
            *(
                Constant(np.zeros(s, np.float32))
                for s in [(1, batch, units)] * 2 + [(1, 3 * units)]
            ),
            *(c for v in (w, r) for c in (Constant(v.spec.scales), Constant([0], np.int8))),
        ],
        empty((steps, 1, batch, units), np.float32),
        domain="com.microsoft",
        hidden_size=units,
    )
    peers["onnxruntime 8-bit"] = Timed(dynamic, lambda out: out[:, 0], atol=atol)
    note = "no peer has this arithmetic; all come within 0.05 of the float layer"
    nbytes = 2 * (stored.nbytes + w.nbytes)
    return Match(ours, peers, expected, nbytes, 4 * w.spec.size * steps * batch, note)
