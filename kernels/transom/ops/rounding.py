"""The param that chooses whose arithmetic turns a real result into a quantized one."""

from transom.ops.params import Choice

ROUNDING = Choice(
    "rounding",
    "How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.",
    ("acl", "onnx"),
    default="acl",
)
