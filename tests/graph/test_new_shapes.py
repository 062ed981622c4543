"""Long graphs at shapes that come only once, as a decoder's do."""

import numpy as np
import pytest

import transom
from support.graphs import GRAPH_TARGETS, run_graph
from transom import GraphBuilder, Spec
from transom.core.cache import DERIVED
from transom.graph import binding
from transom.graph.structure import Node
from transom.runtime.planner import CALLS, PROGRAMS


def decoder(layers, width=32, heads=2):
    random, build = np.random.default_rng(0), GraphBuilder()
    x = build.input("x", Spec("f32", (None, None, width)))
    (batch, length, _), outputs = x.shape, {}

    def project(value):
        return build.gemm(value, random.normal(0, width**-0.5, (width, width)).astype(np.float32))

    def by_head(value):
        split = build.reshape(value, shape=[batch, length, heads, width // heads])
        return build.transpose(split, axes=[0, 2, 1, 3])

    for layer in range(layers):
        q, k, v = (by_head(project(x)) for _ in range(3))
        for name, new in ((f"k{layer}", k), (f"v{layer}", v)):
            past = build.input(name, Spec("f32", (None, heads, None, width // heads)))
            outputs[f"new_{name}"] = build.concatenate([past, new], axis=2)
        mixed = build.attention(q, outputs[f"new_k{layer}"], outputs[f"new_v{layer}"])
        merged = build.reshape(build.transpose(mixed, axes=[0, 2, 1, 3]), shape=x.shape)
        x = build.activation(build.add(project(merged), x), function="tanh")
    return build.finish({"y": x, **outputs})


def feeds(graph, past, length=1):
    random = np.random.default_rng(past)
    return {
        name: random.random(
            (1, length, s.shape[2]) if name == "x" else (1, s.shape[1], past, s.shape[3]),
            np.float32,
        )
        for name, s in graph.inputs.items()
    }


def programs_of(graph):
    return sum(key[0] is graph.kernel and len(key) == 3 for key in PROGRAMS._entries)


@pytest.mark.parametrize("target", GRAPH_TARGETS)
@pytest.mark.parametrize(("past", "length"), [(0, 3), (5, 1)])
def test_a_shape_gives_the_same_bytes_before_and_after_it_has_a_program(target, past, length):
    graph = decoder(3)
    inputs = feeds(graph, past, length)
    first = run_graph(target, graph, inputs)
    assert not programs_of(graph)
    for _ in range(3):
        for name, again in run_graph(target, graph, inputs).items():
            assert again.tobytes() == first[name].tobytes()
    assert programs_of(graph)


def test_decoding_binds_only_what_changes_and_flushes_nothing(monkeypatch):
    monkeypatch.setattr(binding, "_memo", [binding._Memo()])  # other tests may have filled it
    graph, bound, bind = decoder(25), [], Node.bind
    graph.run(feeds(graph, 0), backend="cpu")
    transom.add(np.ones(7, np.float32), np.ones(7, np.float32))
    latest, packed = next(reversed(CALLS._by_age)), set(DERIVED._entries)
    monkeypatch.setattr(Node, "bind", lambda *given: bound.append(given[0]) or bind(*given))
    for past in range(1, 201):
        graph.run(feeds(graph, past), backend="cpu")
    assert len(bound) == 2 * 200
    assert latest in CALLS._by_age
    assert set(DERIVED._entries) <= packed


def test_heads_are_split_without_a_copy():
    graph = decoder(1)
    rows = graph.run(feeds(graph, 2, 3), profile=True)["y"].info.profile
    assert sum("(transpose)" in row.node or "(reshape)" in row.node for row in rows) == 1


def test_a_fault_in_a_first_run_names_its_node():
    build = GraphBuilder()
    x = build.input("x", Spec("s32", (None,)))
    for _ in range(40):
        x = build.maximum(x, 0)
    graph = build.finish({"y": build.gather(np.ones(2, np.float32), x, name="lookup")})
    with pytest.raises(transom.Error, match="node 40 'lookup'"):
        graph.run({"x": np.int32([5])})
