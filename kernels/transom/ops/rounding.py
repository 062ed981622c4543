"""The param that chooses whose arithmetic turns a real result into a quantized one."""

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import TensorSpec
from transom.ops.arithmetic import saturate
from transom.ops.params import Choice

ROUNDING = Choice(
    "rounding",
    "How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.",
    ("acl", "onnx"),
    default="acl",
)


@np.errstate(over="ignore")
def quantize_linear(reals: HostArray, spec: TensorSpec) -> HostArray:
    """ONNX's `sat(rne(r / s) + z)`, for f32 values other than NaN."""
    return saturate(np.rint(reals / np.float32(spec.uniform_scale)) + spec.zero_point, spec.dtype)
