"""Where a shortcut of the importer could lose a check, a NaN, a limit or a weight's one copy."""

import tracemalloc

import numpy as np
import pytest
from onnx import numpy_helper, parser

from support.onnx_models import kernels_of, run_onnxruntime
from transom import errors
from transom.core.stopping import CHECKPOINT
from transom.core.tensor import Tensor
from transom.graph import import_onnx
from transom.graph.graph import graph_request
from transom.runtime.scheduler import default_scheduler
from transom.runtime.scheduler.job import prepare_job


def model(text, **constants):
    made = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    made.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return made.SerializeToString()


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def agreeing(data, **feeds):
    graph = import_onnx(data)
    [want] = run_onnxruntime(data, feeds)
    np.testing.assert_allclose(graph.run(feeds)["y"].numpy(), want, 1e-4, 1e-5, strict=True)
    return graph


def loop(step, **constants):
    body = f"b (int64 i, bool c, float[1,?] s) => (bool d, float[1,?] o) {{d = Identity(c) {step}}}"
    text = f"(float[1,k] x, int64 n) => (float[1,?] y) {{y = Loop<body = {body}>(n, yes, x)}}"
    return model(text, yes=True, **constants)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x, zero)",
        "s = Squeeze(x, zero) y = Unsqueeze(s, zero)",
        "s = Squeeze(x, zero) y = Reshape(s, pairs)",
        "s = Shape<start = 1>(x) t = Concat<axis = 0>(s, one) y = Reshape(x, t)",
    ],
)
def test_a_reshape_checks_its_only_open_size(nodes):
    data = model(f"(float[n,k] x) => (y) {{{nodes}}}", zero=[0], one=[1], pairs=[-1, 2])
    graph = agreeing(data, x=normal(1, 4))
    with pytest.raises(errors.IncompatibleShapesError, match="cannot become"):
        graph.run({"x": normal(2, 4)})


@pytest.mark.parametrize("filling", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("masking", ["z = Where(m, p, f)", "a = Where(m, p, f) z = Add(a, b)"])
def test_a_nan_reaches_only_the_queries_that_see_its_key(filling, masking):
    ports = "float[1,l,4] q, float[1,4,s] k, float[1,s,4] v, bool[l,s] m"
    text = f"({ports}) => (y) {{p = MatMul(q, k) {masking} w = Softmax(z) y = MatMul(w, v)}}"
    k, kept = normal(1, 4, 3), np.tri(4, 3, -1, dtype=bool)
    k[..., 2] = np.nan
    data = model(text, f=np.float32(filling), b=normal(3))
    graph = agreeing(data, q=normal(1, 4, 4), k=k, v=normal(1, 3, 4), m=kept)
    assert ("attention" in kernels_of(graph)) == ("Add" not in masking)


@pytest.mark.parametrize("heads", [(1, 2, 2, 1), (2, 1, 2, 1), (2, 2, 1, 2), (1, 1, 1, 2)])
def test_open_heads_broadcast_and_so_does_a_batch_against_a_fixed_mask(heads):
    ports = "float[a,b,3,4] q, float[c,d,4,5] k, float[e,f,5,4] v, float[2,g,3,5] m"
    text = f"({ports}) => (y) {{p = MatMul(q, k) z = Add(p, m) w = Softmax(z) y = MatMul(w, v)}}"
    q, k, v, m = heads
    feeds = {"q": normal(1, q, 3, 4), "k": normal(1, k, 4, 5), "v": normal(1, v, 5, 4)}
    assert "attention" in kernels_of(agreeing(model(text), **feeds, m=normal(2, m, 3, 5)))


def test_a_normalization_is_broadcast_by_its_weights():
    nodes = "p = Mul(x, x) v = ReduceMean(p, a) t = Add(v, e) s = Sqrt(t) d = Div(x, s)"
    text = f"(float[n,4] x) => (y) {{{nodes} y = Mul(d, w)}}"
    agreeing(model(text, a=[-1], e=np.float32(1e-5), w=normal(3, 4)), x=normal(1, 4))


def test_int32_sizes_wrap():
    nodes = "s = Shape(x) a = Cast<to = 6>(s) b = Mul(a, c) y = Cast<to = 7>(b)"
    agreeing(model(f"(float[n] x) => (y) {{{nodes}}}", c=np.int32([2**30])), x=normal(3))


def test_an_else_branch_of_another_rank_is_refused_by_name():
    branches = (
        "then_branch = t () => (a) {a = Squeeze(x, z)}, else_branch = e () => (b) {b = Neg(x)}"
    )
    graph = import_onnx(model(f"(float[n,k] x, bool c) => (y) {{y = If<{branches}>(c)}}", z=[1]))
    with pytest.raises(errors.IncompatibleShapesError, match=r"\(If\).*else branch"):
        graph.run({"x": normal(2, 3), "c": np.array(False)})


def test_a_stage_does_not_take_a_value_for_the_bool_input_of_its_name():
    ports = "float[n] x, bool[n] v0, int64[1] s"
    graph = import_onnx(model(f"({ports}) => (y) {{a = Where(v0, x, x) y = Reshape(a, s)}}"))
    assert graph.run({"x": [3.0], "v0": np.array([True]), "s": [1]})["y"].tolist() == [3]


def test_a_call_with_a_bool_input_is_checked_once(monkeypatch):
    graph = import_onnx(model("(bool[n] x) => (y) {y = Not(x)}"))
    flipped = graph.run({"x": np.array([True, False])})["y"]
    monkeypatch.setattr(graph.kernel, "adapted", None)
    assert graph.run({"x": np.array([False, False])})["y"].tolist() == [True, True]
    assert graph.run({"x": flipped})["y"].tolist() == [True, False]


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
def test_each_step_of_a_loop_draws_its_own_values(seed):
    data = loop(f"o = RandomUniformLike{seed}(s)")
    graph = import_onnx(data)
    draws = [
        each.run({"x": normal(1, 2), "n": np.array(n)})["y"].numpy().tobytes()
        for each, n in [(graph, 1), (graph, 2), (import_onnx(data), 2)]
    ]
    assert draws[0] != draws[1] == draws[2]


def deferred(graph):
    return graph._structure.nodes[-1].kernel


def test_an_expansion_keeps_to_the_limit_on_nodes():
    with pytest.raises(errors.InvalidTensorError, match="more than 20 nodes"):
        import_onnx(loop("o = Sin(s)"), 20).run({"x": normal(1, 2), "n": np.array(30)})


def test_an_expansion_stops_at_the_deadline():
    node, checks = deferred(import_onnx(loop("o = Sin(s)"))), []

    def check():
        checks.append(None)
        if len(checks) > 20:
            raise errors.DeadlineExceededError("late")

    token = CHECKPOINT.set(check)
    try:
        with pytest.raises(errors.DeadlineExceededError):
            node.expand([Tensor(np.array(500)), Tensor(normal(1, 2))])
    finally:
        CHECKPOINT.reset(token)
    assert len(checks) == 21


def test_the_limits_refuse_the_indices_of_non_zero_before_they_are_made():
    graph = import_onnx(model("(float[a,b,c,d] x) => (y) {y = NonZero(x)}"))
    job = prepare_job(graph.kernel, graph_request({"x": np.ones((2, 2, 256, 256), "f")}, {}))

    def admit(stage, _):
        if stage.scratch_bytes > 4 << 20:
            raise errors.OutputTooLargeError("too large")

    job.admit, scheduler = admit, default_scheduler()
    tracemalloc.start()
    try:
        with pytest.raises(errors.OutputTooLargeError):
            scheduler.run(job)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20  # the indices' size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("step", ["o = MatMul(s, w)", "t = Transpose(w) o = MatMul(s, t)"])
def test_steps_and_expansions_share_a_weight(step):
    node = deferred(import_onnx(loop(step, w=normal(1024, 1024))))
    kernels = [node.expand([Tensor(np.array(n)), Tensor(normal(1, 1024))])[0] for n in (2, 30)]
    weights = [x for each in kernels for x in each.structure.constants.values() if x.size > 1024]
    assert len(weights) == 2
    assert weights[0]._memo is weights[1]._memo


def test_overriding_an_initializer_copies_no_other():
    text = "(float[1,64] x, float[1] a) => (y) {m = MatMul(x, w) y = Mul(m, a)}"
    graph = import_onnx(model(text, w=normal(64, 64), a=normal(1)))
    [weights] = graph._structure.overrides.rebuild(("a",)).structure.constants.values()
    assert any(each._memo is weights._memo for each in graph.constants)
