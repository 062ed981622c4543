"""A real model through Triton's own gRPC client."""

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import transom
from bench import zoo
from support.grpc_calls import OPTIONS
from support.server import serving_process
from support.wire import assert_same


def test_minilm_gives_the_librarys_bytes_and_its_errors():
    def infer(feeds):
        inputs = [
            triton.InferInput(name, x.shape, "INT64").set_data_from_numpy(x)
            for name, x in feeds.items()
        ]
        return client.infer("minilm", inputs, parameters={"backend": "cpu"})

    path, feeds = zoo.path_of("minilm"), zoo.typed_text(4, 32)
    expected = transom.load_onnx(path).run(feeds, backend="cpu")
    with (
        serving_process(f"--graph=minilm={path}", grpc=True) as server,
        triton.InferenceServerClient(server.grpc_address, channel_args=OPTIONS) as client,
    ):
        declared = client.get_model_metadata("minilm").inputs
        assert {each.name: each.datatype for each in declared} == dict.fromkeys(feeds, "INT64")
        result = infer(feeds)
        for name, tensor in expected.items():
            assert_same(result.as_numpy(name), tensor.numpy())
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*999,?999"):
            infer({**feeds, "input_ids": 0 * feeds["input_ids"] + 999_999})
