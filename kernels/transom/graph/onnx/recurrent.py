"""RNN, GRU and LSTM. Each direction is one call of the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.graph.onnx.model import Operator, require
from transom.graph.onnx.table import Only
from transom.graph.onnx.terms import Term, composed, compute_all, concatenate

_COMMON: dict[str, Any] = {
    "activations": tuple,
    "direction": "forward",
    "hidden_size": int,
    "layout": 0,
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_GATES = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
"""Where ONNX has each of the kernel's gates."""
_PEEPHOLES = 0, 2, 1
_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


@composed("RNN", (3, 6), **_COMMON)
@composed("GRU", (3, 6), **_COMMON, linear_before_reset=0)
@composed("LSTM", (3, 8), **_COMMON, input_forget=Only(0))
def layer(operator: Operator, x: Term, *given: Term | None) -> list[Term]:
    directions = _DIRECTIONS.get(operator.attributes["direction"], ())
    require(directions, "its direction is unknown")
    weights, recurrent, bias, lengths, h0, c0, peephole = (*given, *[None] * 5)[:7]
    if batch_first := operator.attributes["layout"]:
        x, h0, c0 = x.moveaxis(0, 1), h0 and h0.moveaxis(0, 1), c0 and c0.moveaxis(0, 1)
    steps, batch, _ = x.shape
    passes = []
    for index, reverse in enumerate(directions):
        own = (each and each[index] for each in (weights, recurrent, bias, h0, c0, peephole))
        arguments = _arguments(operator, index, *own)
        arguments |= {"reverse": reverse, "lengths": lengths and lengths.to(np.int32)}
        out, *states = compute_all(operator.op_type.lower(), x, **arguments)
        width = arguments["recurrent"].shape[-1]
        states = [each.reshape([1, batch, width]) for each in states]
        passes.append([out.reshape([steps, batch, 1, width]), *states])
    outs, *last = zip(*passes, strict=True)
    # Side by side, as the Transpose that exporters put after the layer wants them.
    out, states = _joined(outs, 2), [_joined(each, 0) for each in last]
    if batch_first:
        return [each.moveaxis(1, 0) for each in (out, *states)]
    return [out.moveaxis(2, 1), *states]


def _arguments(operator: Operator, direction: int, *given: Term | None) -> dict[str, Any]:
    weights, recurrent, bias, h0, c0, peephole = given
    kind, gates = operator.op_type, _GATES[operator.op_type]
    arguments: dict[str, Any] = {
        "weights": _reordered(weights, gates),
        "recurrent": _reordered(recurrent, gates),
        "h0": h0,
    }
    if bias is not None:
        of_input, of_state = (_reordered(bias.reshape([2, -1])[half], gates) for half in (0, 1))
        if kind == "GRU":
            arguments |= {"bias": of_input, "recurrent_bias": of_state}
        else:
            arguments["bias"] = of_input + of_state
    usual = _ACTIVATIONS[kind]
    named = (operator.attributes["activations"] or usual * 2)[direction * len(usual) :]
    functions = [name.lower() for name in named[: len(usual)]]
    if kind == "RNN":
        return arguments | {"function": functions[0]}
    require(functions == usual, f"its activations must be {', '.join(usual)}")
    if kind == "GRU":
        return arguments | {"reset_after": bool(operator.attributes["linear_before_reset"])}
    return arguments | {"c0": c0, "peephole": peephole and _reordered(peephole, _PEEPHOLES)}


def _reordered(x: Term | None, gates: Sequence[int]) -> Term:
    assert x is not None
    by_gate = x.reshape([len(gates), x.shape[0] // len(gates), *x.shape[1:]])
    return by_gate.take(x.like(np.array(gates), np.int64), 0).reshape(x.shape)


def _joined(parts: Sequence[Term], axis: int) -> Term:
    return concatenate(parts, axis) if len(parts) > 1 else parts[0]
