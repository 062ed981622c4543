"""Open sizes and shape rules, against plain integers and the kernels' own shapes."""

import operator
import random

import pytest

import transom
from support.samples import SEED, samples
from transom import GraphBuilder, Spec
from transom.graph import parse_graph, shape_rules, sizes
from transom.graph.size_format import read_sizes, write_size
from transom.ops.registry import KERNELS
from transom.runtime.planner import check_request

A, B = sizes.dimension(0, 0), sizes.dimension(0, 1)


def test_equal_sizes_compare_equal_and_factors_cancel():
    assert (A + 1) * (B - 1) == A * B - A + B - 1
    assert 12 * A * (B + 1) // (4 * (B + 1)) == 3 * A
    assert (2 * A + 5) // 2 - A == 2
    assert sizes.minimum(A, 2**63 - 1) == sizes.maximum(A, -1) == A


def test_any_expression_has_the_value_and_bounds_that_integers_give():
    draw = random.Random(SEED)
    functions = [(f, f) for f in (operator.add, operator.sub, operator.mul)]
    functions += [(operator.floordiv,) * 2, (operator.mod,) * 2]
    functions += [(sizes.minimum, min), (sizes.maximum, max)]

    def expression(lengths, depth):
        if not depth:
            return draw.choice([*zip((A, B), lengths, strict=True), (draw.randint(-4, 4),) * 2])
        (a, m), (b, n) = (expression(lengths, draw.randrange(depth)) for _ in range(2))
        ours, plain = draw.choice(functions if n else functions[:3])
        return ours(a, b), plain(m, n)

    for _ in range(1000):
        lengths = draw.randint(0, 9), draw.randint(0, 9)
        size, want = expression(lengths, 3)
        assert sizes.evaluate(size, lambda each, at=lengths: at[each.axis]) == want
        assert sizes.bounds(size)[0] <= want <= sizes.bounds(size)[1]
        assert read_sizes(write_size(size, {0: "x"}), {"x": (A, B)}) == size


@pytest.mark.parametrize("name", KERNELS)
def test_a_shape_rule_agrees_with_its_kernel(name):
    kernel = KERNELS[name]
    for _, request in samples(name, 8, budget=100):
        call = check_request(kernel, request).plan.call
        shapes = [
            tuple(sizes.dimension(value, axis) for axis in range(spec.rank))
            for value, spec in enumerate(call.inputs)
        ]
        params = kernel.parse(request.params, {})[0]
        for given in (shapes, [spec.shape for spec in call.inputs]):
            if not (derived := shape_rules.output_shape(kernel, given, params)):
                continue
            assert len(derived) == call.output.rank
            for spec in (each for each in call.outputs if each.rank == len(derived)):
                for size, want in zip(derived, spec.shape, strict=True):
                    got = sizes.evaluate(size, lambda d, c=call: c.inputs[d.value].shape[d.axis])
                    assert got in (None, want), request


def test_an_included_graph_measures_its_new_inputs():
    inner, outer = GraphBuilder(), GraphBuilder()
    x = inner.input("x", Spec("f32", (None,)))
    counting = inner.finish({"n": inner.arange(stop=2 * x.shape[0])})
    outer.input("other", Spec("f32", (None,)))
    y = outer.slice(outer.input("y", Spec("f32", (None,))), start=1)
    graph = outer.finish(outer.include(counting, {"x": y}))
    assert graph.run({"other": [0.0], "y": [1.0, 2.0, 3.0]})["n"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        ({"dim": ["x", 3]}, "out of range"),
        ({"dim": ["z", 0]}, "is called 'z'"),
        ({"dim": ["y", 0]}, "its own result"),
        ({"add": [1, "two"]}, "not a size"),
        ({"div": [{"dim": ["x", 0]}, 0]}, "divided by 0"),
        ({"mul": [{"dim": ["x", 0]}] * 300}, "256 parts"),
    ],
)
def test_a_faulty_size_says_why(stop, words):
    node = {"kernel": "arange", "params": {"stop": stop}, "outputs": {"out": "y"}}
    inputs = {"x": {"dtype": "f32", "shape": [None]}}
    with pytest.raises(transom.Error, match=words):
        parse_graph({"inputs": inputs, "nodes": [node], "outputs": ["y"]})
