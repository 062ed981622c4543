"""Descriptions that release 0.1.0 stored, which left types to the defaults of its kernels.

They are completed in memory as they are loaded, and their entries stay as they are. That release
wrote them itself: nodes in order, nested graphs inlined, and every input and constant with a dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from transom.core.tensor import Tensor

REVISION = 2
"""Since this one, a stored description states the type and quantization of every output."""

_FIXED_TYPES = {
    "compare": "u8",
    "dequantize": "f32",
    "integral_image": "u32",
    "gemmlowp": "s32",
    "gemmlowp_matrix_a_reduction": "s32",
    "gemmlowp_matrix_b_reduction": "s32",
}
_LAYOUTS = {"resize": "hwc", "pool2d": "hwc", "integral_image": "chw", "depth_concatenate": "chw"}
"""What these kernels took any shape for."""


def migrate(description: Any, read_constant: Callable[[object], Tensor]) -> None:
    """Make a description state what it meant. A named type has that release's quantization."""
    types = {name: spec["dtype"] for name, spec in description["inputs"].items()}
    for name, constant in description["constants"].items():
        types[name] = constant.get("dtype") or str(read_constant(constant).dtype)
    for node in description["nodes"]:
        kernel, params = node["kernel"], node["params"]
        reads = node["inputs"].get("tensors") or node["inputs"].values()
        given = [types[name] for name in reads]
        for key, output in node["outputs"].items():
            default = _default_type(kernel, key, given, params)
            types[output["name"]] = output.setdefault("dtype", default)
        if kernel in _LAYOUTS:
            params["layout"] = _LAYOUTS[kernel]


def _default_type(kernel: str, output: str, inputs: list[str], params: Mapping[str, Any]) -> str:
    op = params["op"] if kernel == "reduce" else None
    if output == "indices" or op in ("argmin", "argmax"):
        return "s32"
    if op in ("sum", "sum_square", "prod") and inputs[0] in ("u8", "s8", "u16", "s16"):
        return "s64"
    return _FIXED_TYPES.get(kernel, "s16" if inputs == ["u8", "s16"] else inputs[0])
