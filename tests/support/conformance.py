"""The conformance cases; see tests/conformance/README.md."""

import functools
from pathlib import Path

import msgspec
import numpy as np

from transom import DType, Tensor
from transom.core.request import OutputRequest, Request
from transom.ops.operation import Tolerance
from transom.runtime.agreement import difference

CASES = Path(__file__).parents[1] / "conformance" / "cases"
KERNELS_WITH_CASES = sorted(path.stem for path in CASES.glob("*.msgpack"))


@functools.cache
def load_cases(kernel):
    return msgspec.msgpack.decode((CASES / f"{kernel}.msgpack").read_bytes())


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
        {name: OutputRequest.parse(**out) for name, out in body.get("outputs", {}).items()},
    )


def assert_conforms(case, got):
    want = to_tensor(case["expect"]["out"])
    assert got.dtype == want.dtype, case["id"]
    problem = difference(got.numpy(), want.numpy(), Tolerance(**case["tolerance"]))
    assert problem is None, f"{case['id']}: {problem}"
