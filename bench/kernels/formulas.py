"""Element-wise kernels that compute more than they move."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Case, Match, Timed
from bench.kernels.common import FRAME_4K, Subject, label, random
from bench.peers import Constant, OnnxOperator, pytorch

_HIDDEN = (512, 3072)
_MAPS = (1, 112, 112, 64)
_ANCHORS = 120_087
"""RetinaNet's, for 800x800 pixels."""


def cases() -> Iterator[Case]:
    hidden = label(_HIDDEN)
    yield Case(f"activation gelu f32 {hidden}", gelu, 1.0)
    for name, set_up in (
        *((f"unary {each} f32 {hidden}", partial(unary, each)) for each in ("exp", "log", "sin")),
        (f"divide f32 {hidden} by a column", divide),
        (f"power f32 {hidden} to 0.45", power),
        (f"prelu f32 {label(_MAPS)}", prelu),
        (f"where f32 {hidden}", where),
        (f"bitwise and u8 {label(FRAME_4K)}", bitwise),
        (f"decode_boxes {_ANCHORS}", decode_boxes),
    ):
        yield Case(name, set_up)


def _ufuncs(subject: Subject, name: str, *arrays: Any, torch_name: str = "") -> dict[str, Any]:
    torch = pytorch()
    in_torch: Callable[..., Any] = getattr(torch, torch_name or name)
    tensors = map(torch.from_numpy, arrays)
    return {
        "numpy": partial(getattr(np, name), *arrays, out=subject.output()),
        "torch": partial(in_torch, *tensors, out=torch.from_numpy(subject.output())),
    }


def gelu() -> Match:
    x, torch = random(_HIDDEN, "f32"), pytorch()
    subject = Subject("activation", x, function="gelu")
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {
        "onnxruntime": OnnxOperator("Gelu", [x], subject.output(), domain="com.microsoft"),
        "torch": partial(torch.ops.aten.gelu.out, source, out=out),
        "torch, allocating": partial(torch.nn.functional.gelu, source),
    }
    return subject.against(peers, atol=4e-6)


def unary(function: str) -> Match:
    x = random(_HIDDEN, "f32")
    if function == "log":
        x[...] = np.abs(x) + 1e-3
    subject = Subject("unary", x, function=function)
    peers = _ufuncs(subject, function, x)
    peers["onnxruntime"] = OnnxOperator(function.title(), [x], subject.output())
    return subject.against(peers, atol=2e-6 * float(np.abs(subject.expected).max()))


def divide() -> Match:
    a, b = random(_HIDDEN, "f32"), random((_HIDDEN[0], 1), "f32", 1)
    subject = Subject("divide", a, b)
    peers = _ufuncs(subject, "divide", a, b)
    return subject.against(peers | {"onnxruntime": OnnxOperator("Div", [a, b], subject.output())})


def power() -> Match:
    a, b = random(_HIDDEN, "f32"), np.array(0.45, np.float32)
    np.abs(a, out=a)
    subject = Subject("power", a, b)
    peers = _ufuncs(subject, "power", a, b, torch_name="pow")
    peers["onnxruntime"] = OnnxOperator("Pow", [a, b], subject.output())
    return subject.against(peers, atol=2e-6)


def prelu() -> Match:
    x, slope, torch = random(_MAPS, "f32"), random(_MAPS[-1:], "f32", 1), pytorch()
    subject = Subject("prelu", x, slope)
    rows, slopes = torch.from_numpy(x).flatten(0, 2), torch.from_numpy(slope)
    peers = {
        "onnxruntime": OnnxOperator("PRelu", [x, Constant(slope, np.float32)], subject.output()),
        "torch": lambda: torch.prelu(rows, slopes).view(_MAPS),
    }
    return subject.against(peers)


def where() -> Match:
    a, b, torch = random(_HIDDEN, "f32"), random(_HIDDEN, "f32", 1), pytorch()
    mask = a > 0
    subject = Subject("where", mask.view(np.uint8), a, b)
    tensors, out = map(torch.from_numpy, (mask, a, b)), torch.from_numpy(subject.output())
    peers = {
        "numpy": partial(np.where, mask, a, b),
        "onnxruntime": OnnxOperator("Where", [mask, a, b], subject.output()),
        "torch": partial(torch.where, *tensors, out=out),
    }
    return subject.against(peers)


def bitwise() -> Match:
    a, b = random(FRAME_4K, "u8"), random(FRAME_4K, "u8", 1)
    subject = Subject("bitwise", a, b, op="and")
    peers = _ufuncs(subject, "bitwise_and", a, b)
    return subject.against(peers)


def decode_boxes() -> Match:
    anchors, deltas, torch = (
        random((_ANCHORS, 4), "f32"),
        random((_ANCHORS, 4), "f32", 1),
        pytorch(),
    )
    subject = Subject("decode_boxes", anchors, deltas)

    def decode(library: Any, anchors: Any, deltas: Any) -> Any:
        (x1, y1, x2, y2), (dx, dy, dw, dh) = anchors.T, deltas.T
        w, h = x2 - x1, y2 - y1
        x, y = x1 + w / 2 + dx * w, y1 + h / 2 + dy * h
        u, v = (library.exp(d.clip(max=4.135167)) * size / 2 for d, size in ((dw, w), (dh, h)))
        return library.stack((x - u, y - v, x + u, y + v), 1)

    peers = {
        "numpy": partial(decode, np, anchors, deltas),
        "torch": partial(decode, torch, torch.from_numpy(anchors), torch.from_numpy(deltas)),
    }
    return subject.against({name: Timed(call, atol=1e-4) for name, call in peers.items()})
