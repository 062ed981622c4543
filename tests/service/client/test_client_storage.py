"""The clients' constants and graphs, also on a server that loses them."""

import asyncio

import httpx
import numpy as np
import pytest

import transom
from support.graphs import classifier_graph, frames
from support.onnx_models import model_of, node
from support.server import serving
from support.wire import assert_same, npy, npz, output
from transom import Tensor
from transom.errors import UnknownGraphError, UnknownRefError
from transom_client import AsyncClient, Client, Ref
from transom_service.cli import main

X = np.array([[-1, 2]], np.float32)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "relu.onnx"
    model = model_of([node("Relu", "input.1")], {"input.1": [None, 2]})
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture(scope="module")
def server(model_file):
    with serving(graph=[f"relu={model_file}"], warm_up=False) as running:
        yield running


@pytest.fixture
def sent():
    return []


@pytest.fixture
def client(server, sent):
    with Client(server.url, event_hooks={"request": [sent.append]}, verify=False) as connected:
        yield connected


def test_a_constant_travels_once_and_again_if_it_is_lost(server, client, sent):
    values = np.random.default_rng(0).integers(-128, 128, (256, 64), np.int8)
    weights = Tensor(values, "qsymm8_per_channel", np.linspace(0.1, 0.2, 64), axis=1)
    x = Tensor(np.ones((1, 256), np.uint8), "qasymm8", scale=0.5)
    expected = transom.gemmlowp(x, weights).numpy()
    stored = client.constant(weights)
    values[:] = 0  # the constant is a copy
    assert_same(client.run("gemmlowp", x, stored).numpy(), expected)
    assert int(sent[-1].headers["content-length"]) < 1024
    assert_same(transom.gemmlowp(x, stored).numpy(), expected)

    server.http.delete(f"/v1/tensors/{stored.id}").raise_for_status()
    with pytest.raises(UnknownRefError):
        client.run("gemmlowp", x, Ref(stored.id))
    assert client.validate("gemmlowp", x, stored).valid
    server.http.delete(f"/v1/tensors/{stored.id}").raise_for_status()
    assert_same(client.run("gemmlowp", x, stored).numpy(), expected)


def test_a_server_that_keeps_losing_a_constant_is_given_up_on(server):
    class Forgetful(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.url.path.endswith("/run"):
                server.http.delete(f"/v1/tensors/{stored.id}")
            return super().handle_request(request)

    with Client(server.url, transport=Forgetful(verify=False)) as client:
        stored = client.constant(X * 7)
        with pytest.raises(UnknownRefError):
            client.run("add", X, stored)


def test_refs_leave_their_places_to_files(server, client):
    ref = client.constant(X * 10).id
    reply = server.http.post(f"/v1/kernels/subtract/run?a.ref={ref}", content=npy(X))
    assert_same(output(reply), X * 9)
    path = f"/v1/kernels/concatenate/run?axis=0&tensors.1.ref={ref}"
    assert_same(output(server.http.post(path, content=npz(X, -X))), np.vstack([X, X * 10, -X]))


def test_the_command_takes_refs_only_with_a_server(server, client, capsys):
    words = ["run", "add", *(f"{name}.ref={client.constant(X).id}" for name in "ab")]
    assert (main(words), main([*words, "--url", server.url])) == (1, 0)
    printed, messages = capsys.readouterr()
    assert "--url" in messages
    assert '"data":[[-2.0,4.0]]' in printed


def test_a_graph_gives_what_it_gives_in_process_even_after_it_is_lost(server, client):
    net, inputs = classifier_graph(), {"image": frames(2)}
    remote = client.graph(net)
    assert (remote.id, remote.inputs, remote.outputs) == (net.id, net.inputs, net.outputs)
    by_id = client.graph(net.id)
    server.http.delete(f"/v1/graphs/{net.id}").raise_for_status()
    with pytest.raises(UnknownGraphError):
        by_id.run(inputs)
    for graph in (remote, by_id):
        outputs = graph.run(inputs, backend="reference")
        for name, expected in net.run(inputs, backend="reference").items():
            assert_same(outputs[name].numpy(), expected.numpy())


def test_a_graph_may_be_a_path_or_a_name(client, model_file):
    for source in (model_file, str(model_file), "relu"):
        assert client.graph(source).run({"input.1": X})["y"].tolist() == [[0, 2]]
    with pytest.raises(UnknownGraphError):
        client.graph("relu?")


def test_a_dotted_input_name_takes_fields_in_the_query_string(server):
    path = "/v1/graphs/relu/run?input.1.dtype=f32"
    assert output(server.http.post(path, content=npy(X.astype(int)))).tolist() == [[0, 2]]


def test_the_async_client_has_constants_and_graphs(server, model_file):
    async def call():
        async with AsyncClient(server.url) as client:
            inputs = {"input.1": await client.constant(X)}
            awaited = await client.graph(model_file)
            assert list(awaited.inputs) == ["input.1"]
            return [await graph.run(inputs) for graph in (awaited, client.graph("relu"))]

    assert [outputs["y"].tolist() for outputs in asyncio.run(call())] == [[[0, 2]]] * 2
