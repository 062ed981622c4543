"""The conformance cases; see tests/conformance/README.md."""

import functools
from pathlib import Path

import msgspec
import numpy as np

from transom import DType, Tensor
from transom.core.request import OutputRequest, Request

CASES = Path(__file__).parents[1] / "conformance" / "cases"
KERNELS_WITH_CASES = sorted({path.stem for path in CASES.rglob("*.msgpack")})


@functools.cache
def load_cases(kernel):
    """Each names its outputs' types and quantization, since the defaults may be wider."""
    files = sorted(CASES.rglob(f"{kernel}.msgpack"))
    cases = [case for path in files for case in msgspec.msgpack.decode(path.read_bytes())]
    for case in cases:
        case["request"]["outputs"] = {
            name: {k: v for k, v in fields.items() if k not in ("data", "shape")}
            for name, fields in case["expect"].items()
        }
    return cases


def to_tensor(fields):
    if isinstance(fields, list):
        return [to_tensor(each) for each in fields]
    values = np.frombuffer(fields["data"], DType(fields["dtype"]).dtype).reshape(fields["shape"])
    return Tensor(values, **{k: v for k, v in fields.items() if k not in ("data", "shape")})


def to_request(case):
    body = case["request"]
    return Request(
        {name: to_tensor(fields) for name, fields in body["inputs"].items()},
        body.get("params", {}),
        {name: OutputRequest.parse(**out) for name, out in body["outputs"].items()},
    )


def assert_conforms(case, outputs):
    for name, fields in case["expect"].items():
        got, want = outputs[name], to_tensor(fields)
        assert got.spec == want.spec, case["id"]
        got, want = got.numpy(), want.numpy()
        with np.errstate(invalid="ignore"):
            wide, room = want.astype(np.float64), case["tolerance"]
            near = np.abs(got - wide) <= room["abs"] + room["rel"] * np.abs(wide)
        is_right = (got == want) | (near & np.isfinite(wide)) | (np.isnan(got) & np.isnan(want))
        assert is_right.all(), f"{case['id']}: {got[~is_right]} for {want[~is_right]} in {name}"
