"""Listing, naming and deleting, from both clients and from the command line."""

import asyncio
import json

import numpy as np
import pytest

import transom
from support.monitoring import host_scheduler
from support.onnx_models import model_of, node
from support.server import serving
from transom.errors import InUseError, InvalidParamsError, UnknownGraphError
from transom_client import AsyncClient, Client, stored
from transom_service.cli import main

X = {"x": np.float32([-1, 2])}


def plus(value):
    build = transom.GraphBuilder()
    x = build.input("x", transom.Spec("f32", (None,)))
    return build.finish({"y": build.add(x, np.float32([value]))})


@pytest.fixture
def server():
    with serving(host_scheduler()) as running:
        yield running


@pytest.fixture
def relu(tmp_path):
    path = tmp_path / "relu.onnx"
    path.write_bytes(model_of([node("Relu", "x")], {"x": [None]}).SerializeToString())
    return path


def test_the_client_lists_names_and_deletes(server, relu, monkeypatch):
    monkeypatch.setattr(stored, "_PAGE", 2)
    with Client(server.url) as client:
        constants = [client.constant(np.uint8([value])) for value in range(5)]
        assert [row["id"] for row in client.tensors()] == sorted(each.id for each in constants)
        for each in constants:
            client.delete_tensor(each)
        assert client.tensors() == []

        old, net = client.graph(relu, name="net"), client.graph("net")
        new = client.graph(plus(1))
        assert client.set_name("net", new) == old.id
        result = net.run(X)["y"]
        assert (result.tolist(), result.info.graph) == ([0, 3], new.id)
        assert [(row["name"], row["id"]) for row in client.names()] == [("net", new.id)]
        with pytest.raises(InUseError):
            client.delete_graph(new)
        client.delete_graph(old)
        assert old.run(X)["y"].tolist() == [0, 2]  # uploaded again, which must not move the name
        assert {row["id"]: row["names"] for row in client.graphs()} == {old.id: [], new.id: ["net"]}
        client.delete_graph("net")
        for name in ("net", "..", "a/b", "?"):
            with pytest.raises(transom.Error) as caught:
                client.delete_graph(name)
            assert caught.value.status == 404
        with pytest.raises(UnknownGraphError):
            net.run(X)
        with pytest.raises(InvalidParamsError, match="set_name"):
            client.graph(new.id, name="net")


def test_the_async_client_does_the_same(server, tmp_path):
    plus(1).save(tmp_path / "saved")

    async def use():
        async with AsyncClient(server.url) as client:
            old = await client.graph(tmp_path / "saved", name="net")
            assert await client.set_name("net", client.graph(plus(2))) == old.id == plus(1).id
            assert (await client.graph("net").run(X))["y"].tolist() == [1, 4]
            for each in ("net", old, plus(2)):
                await client.delete_graph(each)
            await client.delete_tensor(await client.constant(np.uint8([1])))
            return await client.graphs(), await client.names(), await client.tensors()

    assert asyncio.run(use()) == ([], [], [])


def test_the_command_line_does_the_same(server, relu, capsys, monkeypatch):
    def command(*words, status=0, url=("--url", server.url)):
        assert main([*words, *url]) == status
        return "".join(capsys.readouterr()).strip()

    def run(graph, **where):
        return json.loads(command("run", graph, "x.npy", **where))["outputs"]["y"]["data"]

    monkeypatch.chdir(relu.parent)
    np.save("x.npy", X["x"])
    plus(1).save("plus.msgpack")
    assert run("plus.msgpack", url=()) == run("plus.msgpack") == [0, 3]
    old, new = command("upload", "relu.onnx", "--name", "net"), command("upload", "plus.msgpack")
    assert command("name", "stable", "net") == ""
    assert command("name", "net", new) == f"net was {old}"
    assert (run("net"), run("stable")) == ([0, 3], [0, 2])
    assert command("names").split() == ["net", new, "ready", "stable", old, "ready"]
    assert [new, "net", "x", "->", "y"] in map(str.split, command("graphs").splitlines())
    assert "[in_use]" in command("delete", new, status=1)
    tensor = server.http.post("/v1/tensors", json={"dtype": "u8", "data": [1, 2]}).json()["id"]
    assert command("tensors") == f"{tensor}  u8 [2]  2 bytes"
    for target in ("net", new, tensor):
        command("delete", target)
        assert "has" in command("delete", target, status=1)
    assert [row["id"] for row in json.loads(command("graphs", "--json"))] == [old]
    assert command("tensors") == ""


def test_an_upload_that_moves_a_name_says_what_it_had(server, tmp_path, capsys):
    def upload(graph):
        graph.save(tmp_path / "saved")
        assert main(["upload", str(tmp_path / "saved"), "--name=net", "--url", server.url]) == 0
        printed, messages = capsys.readouterr()
        assert printed == f"{graph.id}\n"
        return messages

    assert upload(plus(1)) == ""
    assert upload(plus(2)) == f"net was {plus(1).id}\n"
    build = transom.GraphBuilder()
    other = build.finish({"y": build.add(build.input("z", transom.Spec("f32", (None,))), 1)})
    assert f"to go back: transom name net {plus(2).id}" in upload(other)


def test_a_file_may_have_any_suffix_and_a_name_may_look_like_a_file(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("saved.graph", "saved"):
        plus(1).save(name)
        assert (
            main(["run", name, "x=[1]"]) == main(["run", name, "x=[1]", "--url", server.url]) == 0
        )
    with Client(server.url) as client:
        assert client.graph("saved.graph", name="net.onnx").id == client.graph("net.onnx").id
        for name in (None, "net"):
            with pytest.raises(FileNotFoundError, match=r"'absent\.onnx'"):
                client.graph("absent.onnx", name=name)


def test_the_wrong_door_points_to_the_right_one(server, tmp_path):
    np.save(tmp_path / "x.npy", X["x"])
    (tmp_path / "tokenizer.json").write_text('{"version": "1.0", "model": {}}')
    with Client(server.url) as client:
        for load in (client.graph, transom.load_graph):
            for name in ("x.npy", "tokenizer.json"):
                with pytest.raises(transom.Error, match="give an ONNX file"):
                    load(tmp_path / name)
        with pytest.raises(transom.Error, match=r"graph\(name\)\.run"):
            client.run("net", **X)
    assert "/v1/graphs/NAME" in server.http.delete("/v1/names/net").json()["hint"]
