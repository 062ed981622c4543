import msgspec
import pytest

from support.conformance import KERNELS_WITH_CASES, assert_conforms, load_cases, to_tensor
from transom.ops.registry import KERNELS


@pytest.mark.parametrize("kernel", KERNELS_WITH_CASES)
def test_cases_pass_over_http_on_cpu(server, kernel):
    for case in load_cases(kernel):
        body = msgspec.msgpack.encode(case["request"])
        reply = server.http.post(f"/v1/kernels/{kernel}/run?backend=cpu", content=body)
        assert reply.status_code == 200, f"{case['id']}: {reply.text}"
        result = msgspec.msgpack.decode(reply.content)
        assert result["info"]["backend"] == "cpu"
        assert_conforms(case, {name: to_tensor(out) for name, out in result["outputs"].items()})


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_example_runs_as_json(server, kernel):
    reply = server.http.post(f"/v1/kernels/{kernel}/run", json=KERNELS[kernel].example)
    assert reply.status_code == 200, reply.text
    assert tuple(reply.json()["outputs"]) == KERNELS[kernel].outputs
