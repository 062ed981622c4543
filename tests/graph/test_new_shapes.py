"""Long graphs at shapes that come only once, as a decoder's do."""

import contextlib

import numpy as np
import pytest

import transom
from support.cpu import ISAS, eager_device
from support.graphs import GRAPH_TARGETS, run_graph
from transom import GraphBuilder, Spec
from transom.backends import outline, reference
from transom.backends.program import compile_call
from transom.core.cache import DERIVED
from transom.core.request import OutputRequest, Request
from transom.core.stopping import CHECKPOINT
from transom.errors import DeadlineExceededError
from transom.graph.schedule import Binding
from transom.runtime.planner import CALLS
from transom.runtime.scheduler import prepare_job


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


def assert_right(target, graph, inputs):
    """Against the definitions, for a graph that has had no other shape."""
    fresh = transom.Graph(graph._structure)
    job = prepare_job(fresh.kernel, Request({k: transom.Tensor(x) for k, x in inputs.items()}))
    expected = reference.evaluate(job.plan.call, job.arrays)
    for made, right in zip(run_graph(target, graph, inputs).values(), expected, strict=True):
        assert (made.shape, made.tobytes()) == (right.shape, right.tobytes())


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_shape_gives_the_same_bytes_whichever_came_before(target):
    graph = decoder(2)
    for past, length in [(2, 2), (0, 2), (0, 3), (5, 1), (6, 1), (16, 16), (5, 1), (3, 32)]:
        assert_right(target, graph, feeds(graph, past, length))


def test_values_that_had_equal_shapes_can_part():
    graph = decoder(3)
    inputs = feeds(graph, 4)
    assert_right("cpu", graph, inputs)
    longer = feeds(graph, 7)
    assert_right("cpu", graph, inputs | {"k1": longer["k1"], "v1": longer["v1"]})
    with pytest.raises(transom.Error, match=r"node \d+ \(attention\)"):
        graph.run(inputs | {"v2": longer["v2"]})


def test_a_sum_is_fused_only_for_the_shapes_that_allow_it():
    build = GraphBuilder()
    x, y = (build.input(name, Spec("f32", (None, 8))) for name in "xy")
    total = build.add(build.gemm(x, np.eye(8, dtype=np.float32)), build.multiply(y, 2.0))
    graph, random = build.finish({"z": build.multiply(total, 3.0)}), np.random.default_rng(0)
    for rows, others, steps in [(4, 4, 3), (4, 1, 4), (5, 5, 3), (1, 6, 4), (1, 1, 3)]:
        inputs = {"x": random.random((rows, 8), "f"), "y": random.random((others, 8), "f")}
        assert_right("cpu", graph, inputs)
        assert len(graph.run(inputs, backend="cpu", profile=True)["z"].info.profile) == steps


def test_planning_that_was_stopped_can_start_again():
    graph, stops = decoder(4), 0
    inputs = {name: transom.Tensor(x) for name, x in feeds(graph, 1).items()}

    def checkpoint():
        if next(allowed, None) is None:
            raise DeadlineExceededError("the job passed its deadline")

    token = CHECKPOINT.set(checkpoint)
    try:
        for count in range(0, 10_000, 40):
            allowed = iter(range(count))
            with contextlib.suppress(DeadlineExceededError):
                call = graph.kernel.bind(
                    [x.spec for x in inputs.values()], {}, [OutputRequest()] * 9
                )
                compile_call(eager_device(ISAS[-1], 2), call)
                break
            stops += 1
    finally:
        CHECKPOINT.reset(token)
    assert 5 < stops < 100
    assert_right("cpu", graph, feeds(graph, 1))


def test_decoding_binds_only_what_changes_and_flushes_nothing(monkeypatch):
    graph, bound, bind = decoder(25), [], Binding.of
    for past in (0, 1, 2):
        graph.run(feeds(graph, past), backend="cpu")
    transom.add(np.ones(7, np.float32), np.ones(7, np.float32))
    latest, packed = next(reversed(CALLS._by_age)), set(DERIVED.entries)
    monkeypatch.setattr(Binding, "of", lambda *given: bound.append(given[0]) or bind(*given))
    monkeypatch.setattr(outline.Outline, "__init__", None)  # nothing goes over the nodes again
    for past in range(3, 203):
        graph.run(feeds(graph, past), backend="cpu")
    assert len(bound) == 2 * 200
    assert latest in CALLS._by_age
    assert set(DERIVED.entries) <= packed


def test_heads_are_split_and_merged_without_a_copy():
    graph = decoder(1)
    rows = graph.run(feeds(graph, 2, 3), profile=True)["y"].info.profile
    assert sum("(transpose)" in row.node or "(reshape)" in row.node for row in rows) == 0


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_result_is_computed_in_the_output_that_is_a_view_of_it(target):
    build = GraphBuilder()
    weights = build.softmax(build.input("x", Spec("f32", (None, 3, 16))))
    shown = build.reshape(weights, shape=[1, -1, 3, 16])
    doubled = build.add(build.reshape(shown, shape=[-1, 3, 16]), weights)
    again = build.reshape(weights, shape=[-1, 48])
    graph = build.finish({"a": shown, "b": build.transpose(doubled, axes=[1, 0, 2]), "c": again})
    for rows in (4, 1, 5):
        inputs = {"x": np.random.default_rng(rows).random((rows, 3, 16), np.float32)}
        assert_right(target, graph, inputs)
    assert len(graph.run(inputs, backend="cpu", profile=True)["a"].info.profile) == 3


def test_a_fault_in_a_first_run_names_its_node():
    build = GraphBuilder()
    x = build.input("x", Spec("s32", (None,)))
    for _ in range(40):
        x = build.maximum(x, 0)
    graph = build.finish({"y": build.gather(np.ones(2, np.float32), x, name="lookup")})
    with pytest.raises(transom.Error, match="node 40 'lookup'"):
        graph.run({"x": np.int32([5])})


@pytest.mark.parametrize("by_slice", [True, False])
def test_a_sequence_that_is_too_long_is_told_of_the_table_of_positions(by_slice):
    build, table = GraphBuilder(), np.ones((16, 4), np.float32)
    x = build.input("x", Spec("f32", (None, 4)))
    if by_slice:
        positions = build.slice(np.arange(16), stop=[x.shape[0]], name="first")
    else:
        positions = build.arange(stop=x.shape[0])
    graph = build.finish({"y": build.add(x, build.gather(table, positions))})
    assert graph.run({"x": table})["y"].shape == (16, 4)
    with pytest.raises(transom.Error) as caught:
        graph.run({"x": np.ones((17, 4), np.float32)})
    words = "17 positions, and the model's table, which node 0 'first' (slice) reads, has 16"
    assert (words if by_slice else "longer than it has positions for") in caught.value.hint


def test_a_new_length_makes_no_native_kernel_for_a_product_or_a_map(monkeypatch):
    build = GraphBuilder()
    x = build.gemm(build.input("x", Spec("f32", (None, 8))), np.eye(8, dtype=np.float32))
    graph = build.finish({"y": build.multiply(build.activation(x, function="relu"), x)})
    assert_right("cpu", graph, {"x": np.ones((20, 8), np.float32)})
    for name in ("Multiply", "Pack", "Map"):
        monkeypatch.setattr(transom._native, name, None)
    assert_right("cpu", graph, {"x": np.linspace(-1, 1, 248, dtype=np.float32).reshape(31, 8)})
