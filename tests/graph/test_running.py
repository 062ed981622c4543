"""A graph gives what its nodes give one by one, however it is cut, joined or laid out."""

import functools
import gc
import weakref

import numpy as np
import pytest

import transom
from support.backends import backend_of, scheduler_for
from support.graphs import GRAPH_TARGETS, classifier, classifier_graph, frames, run_graph
from support.samples import EFFORT, samples, scatter
from transom import GraphBuilder, Spec, Tensor
from transom.backends.outline import outline_of
from transom.backends.program import compile_call
from transom.backends.scratch import Layout
from transom.core.request import Request
from transom.core.storage import to_host
from transom.ops.registry import KERNELS
from transom.ops.sampling import Sampler
from transom.runtime.planner import Limits
from transom.runtime.scheduler import prepare_job

on_every_target = pytest.mark.parametrize("target", GRAPH_TARGETS)


def plan_of(graph, **inputs):
    return prepare_job(graph.kernel, Request({k: Tensor(v) for k, v in inputs.items()})).plan


def graph_of(function, **specs):
    build = GraphBuilder()
    return build.finish({"y": function(build, *map(build.input, specs, specs.values()))})


def assert_same(got, want):
    assert list(got) == list(want)
    for name, values in got.items():
        assert values.tobytes() == np.asarray(want[name]).tobytes(), name


class OneByOne:
    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, kernel):
        return functools.partial(transom.run, kernel, backend=self.backend)


@on_every_target
@pytest.mark.parametrize("batch", [0, 1, 5])
def test_a_graph_gives_the_bytes_of_its_nodes(target, batch):
    got = run_graph(target, classifier_graph(), {"image": frames(batch)})
    assert_same(got, classifier(OneByOne(target), frames(batch)))
    exact = classifier(OneByOne("reference"), frames(batch))["scores"]
    assert np.array_equal(got["scores"], exact)


@on_every_target
def test_windows_and_strides_change_no_bit(target):
    graph, image = classifier_graph(), frames(5)
    expected = run_graph(target, graph, {"image": image})
    for windows in (2, 64):
        strided = scatter(Sampler(windows), image)
        assert_same(run_graph(target, graph, {"image": strided}, windows=windows), expected)


def test_a_batch_is_cut_into_rows():
    call = plan_of(classifier_graph(), image=frames(5)).call
    assert [w.call.inputs[0].shape[0] for w in call.operation.windows(call, 3)] == [1, 2, 2]


@pytest.mark.parametrize(
    "mixing",
    [
        lambda b, x: b.softmax(x, axis=0),
        lambda b, x: b.subtract(x, b.reduce(x, op="mean", axis=0)),
        lambda b, x: b.gemm(x, x),
        lambda b, x: b.transpose(b.add(x, x)),
        lambda b, x: b.slice(x, step=[-1]),
        lambda b, x: b.pool2d(x, op="max", size=3, stride=1, padding=1),
        lambda b, x: b.add(x, np.arange(16, dtype=np.float32).reshape(4, 4)),
    ],
)
def test_rows_that_mix_are_not_cut(mixing):
    graph = graph_of(mixing, x=Spec("f32", (None, 4)))
    x = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    call = plan_of(graph, x=x).call
    assert len(call.operation.windows(call, 4)) == 1


def run_stacked(target, call, callers):
    """Each caller's outputs from one launch, or None if the call cannot be stacked."""
    shared = [all(each[i] is array for each in callers) for i, array in enumerate(callers[0])]
    stacked = call.operation.stack(call, len(callers), shared)
    if stacked is None:
        return None
    device = scheduler_for(target).pool.devices(backend_of(target))[0]
    inputs = [
        arrays[0] if same and new == old else np.stack(arrays).reshape(new.shape)
        for same, old, new, *arrays in zip(
            shared, call.inputs, stacked.inputs, *callers, strict=True
        )
    ]
    outputs = [device.allocate(spec.shape, spec.dtype.dtype) for spec in stacked.outputs]
    compile_call(device, stacked).run(
        list(map(device.fetch, inputs)), outputs, [None] * len(inputs)
    )
    pairs = zip(outputs, call.outputs, strict=True)
    return list(zip(*(to_host(o).reshape(len(callers), *s.shape) for o, s in pairs), strict=True))


@on_every_target
def test_joined_callers_each_get_their_own_bytes(target):
    graph, images = classifier_graph(), [frames(2, seed) for seed in range(3)]
    results = run_stacked(target, plan_of(graph, image=images[0]).call, [[i] for i in images])
    for image, outputs in zip(images, results, strict=True):
        alone = run_graph(target, graph, {"image": image})
        assert_same(dict(zip(alone, outputs, strict=True)), alone)


# Callers who differ only in the first input are not joined: another has an entry for each of its
# rows, or the result depends on all of it.
APART = {
    *("gemmlowp_offset_contribution", "lstm", "lstm_quantized", "scatter", "non_max_suppression"),
    *("grid_sample", "roi_align", "roi_pool", "crop_resize", "quantize_dynamic", "optical_flow"),
    "polar",
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_kernel_is_a_node_and_keeps_callers_apart(kernel):
    definition, joined = KERNELS[kernel], 0
    for draw, request in samples(kernel, max(12, 6 / EFFORT), budget=300):
        build, job = GraphBuilder(), prepare_job(definition, request)
        name, first = next(iter(request.inputs.items()))
        listed = first if isinstance(first, list) else [first]
        values = [build.input(f"x{index}", each.spec) for index, each in enumerate(listed)]
        outputs = dict(zip(definition.outputs, job.plan.call.outputs, strict=True))
        inputs = {**request.inputs, name: values if isinstance(first, list) else values[0]}
        made = build.apply(kernel, **inputs, **request.params, **outputs)
        graph = build.finish(made._asdict() if len(outputs) > 1 else {"out": made})
        arrays = [each.numpy() for each in listed]
        shuffled = [draw.random.permutation(a.ravel()).reshape(a.shape) for a in arrays]
        callers = [dict(zip(graph.inputs, each, strict=True)) for each in (arrays, shuffled)]
        alone = [run_graph("reference", graph, each, windows=3) for each in callers]
        with np.errstate(all="ignore"):
            direct = job.plan.call.operation.reference(job.plan.call, job.arrays)
        for got, want in zip(alone[0].values(), direct, strict=True):
            np.testing.assert_array_equal(got, want)
        together = run_stacked("reference", plan_of(graph, **callers[0]).call, [arrays, shuffled])
        for want, got in zip(alone, together or (), strict=False):
            joined += 1
            for ours, theirs in zip(got, want.values(), strict=True):
                np.testing.assert_array_equal(ours, theirs)
    assert joined or kernel in APART


def test_reshapes_and_plain_slices_copy_nothing():
    plan = plan_of(classifier_graph(), image=frames(2))
    names = [window.call.operation.name for (window,) in plan.kernel.lower(plan.call).phases]
    assert not {"reshape", "slice", "transpose"} & set(names)


@on_every_target
def test_views_of_strided_inputs_and_of_outputs(target):
    build = GraphBuilder()
    x = build.input("x", Spec("s16", (4, 6)))
    doubled = build.add(x, x)
    block = build.slice(build.add(doubled, x), start=[1, 2])
    outputs = {"flat": x, "again": doubled, "block": block}
    flat = {k: build.add(r := build.reshape(v, shape=[-1]), r) for k, v in outputs.items()}
    graph = build.finish({**flat, "x": x, "a": doubled, "b": doubled, "c": build.constant([1, 2])})
    values = np.arange(24, dtype=np.int16).reshape(6, 4).T
    want = {"flat": values * 2, "again": values * 4, "block": values[1:, 2:] * 6, "x": values}
    want |= {"a": values * 2, "b": values * 2, "c": np.array([1, 2])}
    assert_same(run_graph(target, graph, {"x": values}), want)


def joins(ops, x):
    """Those called `saved` can have their parts computed in place."""
    named = {"name": "saved"} if isinstance(ops, GraphBuilder) else {}
    weights = np.random.default_rng(0).random((16, 3, 3, 16), np.float32) / 99

    def layer(value):
        return ops.activation(ops.conv2d(value, weights, padding=1), function="silu")

    first = layer(x)
    second = ops.slice(ops.add(layer(first), first))
    inner = ops.concatenate([first, second], axis=3, **named)
    outer = ops.concatenate([inner, layer(second)], axis=3)
    shown, twice = layer(ops.slice(outer, start=[0, 0, 0, 32])), ops.multiply(x, x)
    return {
        "rows": ops.concatenate([ops.add(outer, outer), ops.softmax(outer)], axis=1, **named),
        "shown": shown,
        "of an output": ops.concatenate([shown, ops.softmax(x)], axis=3),
        "of an input": ops.concatenate([x, ops.subtract(x, shown)], axis=3),
        "of one value": ops.concatenate([twice, twice], axis=0),
    }


@on_every_target
def test_the_parts_of_a_join_are_computed_in_place(target):
    build = GraphBuilder()
    graph = build.finish(joins(build, build.input("x", Spec("f32", (None, None, 5, 16)))))
    for shape in [(2, 4), (0, 4), (1, 1), (3, 2)]:
        x = np.random.default_rng(shape).random((*shape, 5, 16), np.float32)
        assert_same(run_graph(target, graph, {"x": x}), joins(OneByOne("cpu"), x))
    rows = graph.run({"x": x}, backend="cpu", profile=True)["rows"].info.profile
    assert [row.node for row in rows if "saved" in row.node or "activation" in row.node] == []
    assert sum("concatenate" in row.node for row in rows) == 4


@on_every_target
def test_an_intermediate_may_be_empty(target):
    def total(build, x):
        return build.reduce(build.reshape(build.add(x, x), shape=[-1, 2]), op="sum", axis=0)

    graph = graph_of(total, x=Spec("s32", (None,)))
    assert run_graph(target, graph, {"x": np.zeros(0, np.int32)})["y"].tolist() == [0, 0]


def test_intermediates_count_only_while_they_live():
    def chain(build, x):
        for _ in range(50):
            x = build.add(x, x)
        return x

    plan = plan_of(graph_of(chain, x=Spec("u8", (None,))), x=np.zeros(1000, np.uint8))
    assert (plan.scratch_bytes, plan.ops) == (2000, 50_000)
    with pytest.raises(transom.Error, match="intermediates"):
        plan.check(Limits(output_bytes=1999))


def test_a_shape_is_planned_once():
    graph = classifier_graph()
    assert plan_of(graph, image=frames(2)) is plan_of(graph, image=frames(2, seed=1))
    assert plan_of(graph, image=frames(2)) is not plan_of(graph, image=frames(3))


def test_plans_do_not_keep_a_dropped_graph_alive():
    graph = classifier_graph()
    plan_of(graph, image=frames(1))
    kernel = weakref.ref(graph.kernel)
    del graph
    classifier_graph()
    gc.collect()
    assert kernel() is None


def test_plain_integers_stand_for_a_quantized_input():
    spec = Spec("qasymm8", (2,), 0.5, 3)
    graph = graph_of(lambda build, x: build.dequantize(x), x=spec)
    assert graph.run({"x": np.array([3, 7], np.uint8)})["y"].tolist() == [0, 2]
    with pytest.raises(transom.Error, match=r"scale 0\.25 .* takes 0\.5"):
        graph.run({"x": Tensor([3, 7], "qasymm8", 0.25, 3)})


@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({}, "invalid_params", "input image is missing"),
        ({"imag": frames(1)}, "unknown_field", "did you mean 'image'"),
        ({"image": frames(1)[0]}, "incompatible_shapes", "[null, null, null, 3]"),
        ({"image": frames(1).astype(np.float32)}, "unsupported_types", "takes u8"),
        ({"image": frames(1)[:, :0]}, "incompatible_shapes", "node 0 (resize)"),
        (frames(1), "invalid_params", "as a mapping"),
    ],
)
def test_run_and_validate_refuse_in_the_same_words(inputs, code, words):
    graph = classifier_graph()
    with pytest.raises(transom.Error) as caught:
        graph.run(inputs)
    assert caught.value.code == code
    assert words in str(caught.value)
    assert graph.validate(inputs).error.to_problem() == caught.value.to_problem()


@on_every_target
@pytest.mark.parametrize(("steps", "shared"), [(2, True), (12, False)])
def test_small_survivors_do_not_pin_large_buffers(target, steps, shared):
    def survivors(build, x):
        sums = [
            build.reduce(build.add(build.cast(x, out="s32"), step), op="sum", keepdims=True)
            for step in range(steps)
        ]
        return build.concatenate(sums)

    graph, x = graph_of(survivors, x=Spec("u8", (2000,))), np.ones(2000, np.uint8)
    assert run_graph(target, graph, {"x": x})["y"].tolist() == [
        2000 * (1 + n) for n in range(steps)
    ]
    call = plan_of(graph, x=x).call
    outline, filling = outline_of(call, graph.kernel.lower(call))
    assert bool(Layout(outline).sizes(filling.specs)) == shared
