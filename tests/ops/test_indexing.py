"""The corners of gather, scatter, tile and pad's modes."""

import functools
from unittest import mock

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, scheduler_for
from support.jobs import job_for
from transom import GraphBuilder, Spec, Tensor
from transom.backends import reference
from transom.core.request import Request
from transom.errors import OutOfRangeError
from transom.graph import parse_graph
from transom.runtime.scheduler import prepare_job
from transom.runtime.scheduler.batching import run_batch

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def target(request):
    return request.param


@pytest.fixture
def run(target):
    def run(kernel, *inputs, **arguments):
        job = job_for(kernel, *inputs, **arguments, backend=backend_of(target))
        return scheduler_for(target).run(job)[0].numpy()

    return run


def refusal(function, *inputs, **arguments):
    with pytest.raises(OutOfRangeError) as caught:
        function(*inputs, **arguments)
    return caught.value


@pytest.mark.parametrize("windows", [None, 2, 7, 64])
@pytest.mark.parametrize(
    ("kernel", "x_shape", "shape", "params", "axis"),
    [
        ("gather", (9, 5), (8, 6, 2), {}, 0),
        ("gather", (3, 9), (8, 6, 2), {"axis": 1}, 1),
        ("gather", (8, 3, 9), (8, 6, 2), {"axis": 2, "batch_dims": 1}, 2),
        ("gather", (8, 9, 2), (8, 6, 2), {"form": "elements", "axis": 1}, 1),
        ("gather", (20, 9, 5), (8, 6, 2), {"form": "nd"}, 1),
        ("scatter", (8, 9, 2), (8, 6, 2), {"form": "elements", "axis": 1}, 1),
        ("scatter", (9, 6, 2), (8, 6, 2), {"form": "elements", "op": "add"}, 0),
        ("scatter", (20, 9, 5), (8, 6, 2), {"form": "nd"}, 1),
    ],
)
def test_the_first_index_out_of_range_is_named(run, kernel, x_shape, shape, params, axis, windows):
    inputs = [np.ones(x_shape, np.float32), np.zeros(shape, np.int32)]
    if kernel == "scatter":
        inputs.append(run("gather", *inputs, form=params["form"], axis=params.get("axis")))
    inputs[1][3, 4, 1], inputs[1][3, 5, 0], inputs[1][4:] = -10, 77, 99
    error = refusal(run, kernel, *inputs, **params, windows=windows)
    assert error.detail == (
        f"index -10 at indices[3, 4, 1] is outside axis {axis} of x, whose size is 9"
    )
    assert (error.status, error.hint) == (422, "use -9 to 8, or set out_of_range=ignore")
    run(kernel, *inputs, **params, out_of_range="ignore")


@pytest.mark.parametrize(
    "index",
    [np.int32(4), np.int32(-(2**31)), np.uint32(2**32 - 1), np.int64(2**32), np.int64(-(2**63))],
    ids=repr,
)
def test_no_index_wraps_into_range(run, index):
    x = Tensor(np.arange(4, dtype=np.uint8), "qasymm8", 0.5, 9)
    assert refusal(run, "gather", x, index).detail.startswith(f"index {index} at indices is")
    indices = np.array([1] * 9 + [index] + [2] * 9, index.dtype)
    assert run("gather", x, indices, out_of_range="ignore").tolist() == [1] * 9 + [9] + [2] * 9


def test_a_dense_line_goes_on_after_an_ignored_index(run):
    x, indices = RANDOM.standard_normal((3, 700)), RANDOM.integers(-700, 700, (3, 2501))
    want = np.take_along_axis(x, indices, 1)
    indices[1, [2, 1500]], want[1, [2, 1500]] = (700, -701), 0
    params = {"form": "elements", "axis": 1, "out_of_range": "ignore"}
    assert np.array_equal(run("gather", x, indices, **params), want)


def test_an_empty_axis_has_no_index(run):
    x, indices = np.ones((0, 3), np.float32), np.int32([[0]])
    assert run("gather", x, indices, out_of_range="ignore").tolist() == [[[0, 0, 0]]]


@pytest.mark.parametrize(("shape", "selection"), [((0, 3), (1, 3)), ((3, 0), (1, 0))])
def test_an_index_is_checked_even_if_x_is_empty(run, shape, selection):
    x, words = np.ones(shape, np.float32), rf"index 7 at indices\[0.*size is {shape[0]}"
    with pytest.raises(OutOfRangeError, match=words):
        run("gather", x, np.int32([7]))
    with pytest.raises(OutOfRangeError, match=words):
        run("scatter", x, np.int32([[7]]), np.ones(selection, np.float32))


def embedding_graph(table):
    build = GraphBuilder()
    ids = build.input("ids", Spec("s64", (None, None)))
    return build.finish({"rows": build.gather(table, ids, name="embed")})


@pytest.mark.parametrize("windows", [1, 3])
def test_a_graph_names_the_node_and_the_callers_position(target, windows):
    graph, ids = embedding_graph(np.eye(5, dtype=np.float32)), np.zeros((6, 4), np.int64)
    options = {"backend": backend_of(target), "windows": windows}
    assert graph.run({"ids": ids}, **options)["rows"].info.windows == windows
    ids[3, 2] = ids[5, 0] = 5
    detail = refusal(graph.run, {"ids": ids}, **options).detail
    assert detail.startswith("node 0 'embed' (gather): index 5 at indices[3, 2] ")


def test_a_batch_shares_its_table_and_a_bad_index_fails_as_a_value(target):
    """The dispatcher then runs each job alone, as tests/runtime/test_contract.py shows."""
    table, scheduler = RANDOM.standard_normal((50, 8), np.float32), scheduler_for(target)
    kernel, options = embedding_graph(table).kernel, {"backend": backend_of(target)}

    def together(*callers):
        jobs = [prepare_job(kernel, Request({"ids": Tensor(c)}, options=options)) for c in callers]
        return run_batch(scheduler._place(jobs[0]), jobs, [0] * len(jobs))

    good = np.array([[1, -1]]), np.array([[7, 3]])
    refusal(together, good[0], np.array([[50, 0]]))
    for ids, [rows] in zip(good, together(*good), strict=True):
        assert np.array_equal(rows, table[ids])


def test_a_large_table_costs_only_the_rows_read():
    table, ids = Spec("f32", (2_000_000, 1024)), Spec("s64", (1, 16))
    verdict = transom.validate("gather", table, ids, backend="cpu")
    assert verdict.cost == {"ops": 16 * 1024, "bytes": 2 * 16 * 4096 + 16 * 8}
    huge = np.broadcast_to(np.arange(1024, dtype=np.float32), table.shape)
    job = job_for("gather", huge, np.arange(8), backend="cpu")
    assert job.plan.traffic < 100_000
    assert np.array_equal(scheduler_for("cpu").run(job)[0], huge[:8])


@pytest.mark.skipif("opencl" not in TARGETS, reason="opencl is not a target")
def test_a_constant_table_is_sent_once_and_a_fault_does_not_fetch_it():
    [device, *_] = scheduler_for("opencl").pool.devices("opencl")
    table = transom.constant(np.ones((5000, 16), np.float32))
    look_up = functools.partial(transom.gather, table, device=device.id)
    look_up(np.int32([1]))
    with (
        mock.patch.object(device, "upload", wraps=device.upload) as upload,
        mock.patch.object(device, "download", wraps=device.download) as download,
        mock.patch.object(reference, "evaluate", side_effect=AssertionError),
    ):
        look_up(np.int32([1, 2, 3, 4]), windows=2)
        refusal(look_up, np.int32([1, 5000]))
    moved = [call.args[0].nbytes for call in upload.mock_calls + download.mock_calls]
    assert 0 < max(moved) <= 4 * 64


@pytest.mark.parametrize("columns", [(), (3,), (130,)])
def test_updates_apply_in_row_major_order(run, columns):
    indices = RANDOM.integers(-7, 7, (50, 50, 1))
    updates = np.ldexp(RANDOM.standard_normal((50, 50, *columns)), indices[0, 0]).astype("f4")
    x = np.ones((7, *columns), np.float32)
    summed, replaced = x.copy(), x.copy()
    for at in np.ndindex(50, 50):
        summed[indices[at][0]] += updates[at]
        replaced[indices[at][0]] = updates[at]
    assert np.array_equal(run("scatter", x, indices, updates, op="add"), summed)
    assert np.array_equal(run("scatter", x, indices, updates), replaced)


def test_f16_updates_are_rounded_once(run):
    ones = np.ones(3000, np.float16)
    assert run("scatter", ones[:1], np.zeros((3000, 1), np.int32), ones, op="add") == [3000]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_order_zeros_and_keep_nans(run, dtype):
    x, updates = dtype([0.0, -0.0, np.nan, 1]), dtype([-0.0, 0.0, 1, np.nan])
    for op, sign in (("min", True), ("max", False)):
        out = run("scatter", x, np.arange(4), updates, form="elements", op=op)
        assert np.signbit(out[:2]).tolist() == [sign, sign]
        assert np.isnan(out[2:]).all()


def test_integers_wrap_only_in_a_named_output(run):
    inputs = np.uint8([250, 1]), np.int32([[0], [0]]), np.uint8([5, 5])
    assert run("scatter", *inputs, op="add").tolist() == [260, 1]
    assert run("scatter", *inputs, op="add", out="u8").tolist() == [4, 1]
    build = GraphBuilder()
    out = build.scatter(build.input("x", Spec("u8", (2,))), *inputs[1:], op="add")
    stored = parse_graph(build.finish({"out": out}).to_dict())
    assert stored.run({"x": inputs[0]})["out"].tolist() == [260, 1]


@pytest.mark.parametrize(
    ("op", "fits", "passes"),
    [("add", 2**62 - 1, 2**62), ("subtract", 1 - 2**62, -(2**62)), ("multiply", -2, 2)],
)
def test_a_result_past_s64_is_refused(run, op, fits, passes):
    scatter = functools.partial(run, "scatter", np.int64([2**62]), np.int32([[0]]), op=op)
    assert scatter(np.int64([fits])) == [-(2**63) if op == "multiply" else 2**63 - 1]
    error = refusal(scatter, np.int64([passes]))
    assert error.detail == f"{op} of {2**62} and {passes} does not fit s64"


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("shape", [(1, 1, 4), (2, 3, 8), (5, 40, 3)])
def test_pads_wider_than_the_axis_match_numpy(run, mode, shape):
    x, widths = RANDOM.integers(99, size=shape, dtype=np.int16), [[11, 0], [97, 130], [0, 0]]
    for windows in (None, 50):
        padded = run("pad", x, widths=widths, mode=mode, windows=windows)
        assert np.array_equal(padded, np.pad(x, widths, mode))


@pytest.mark.parametrize(
    ("kernel", "inputs", "params", "words"),
    [
        ("pad", [(0, 2)], {"widths": 1, "mode": "edge"}, "use mode=constant"),
        ("pad", [(2,)], {"widths": 1, "mode": "edge", "value": 3}, "has no value"),
        ("gather", [(2, 2), (1, 3)], {"form": "nd"}, "holds coordinates"),
        ("gather", [(2, 2), (1, 1)], {"form": "nd", "axis": 1}, "has no axis"),
        ("gather", [(2, 2), (1, 3)], {"form": "elements"}, "larger on axis 0 only"),
        ("gather", [(2, 2), (3, 1)], {"axis": 1, "batch_dims": 1}, "leading sizes must match"),
        ("gather", [(2,) * 5, (2,) * 5], {}, "select 9 axes"),
        ("scatter", [(2, 2), (1, 1), (2,)], {}, "select [1, 2]"),
        ("squeeze", [(1, 2)], {"axis": -1}, "not of size 1"),
        ("expand_dims", [(2,)], {"axis": [0, -3]}, "repeats an axis"),
    ],
)
def test_a_refusal_names_its_cause(kernel, inputs, params, words):
    specs = [Spec("s32", shape) for shape in inputs]
    assert words in str(transom.validate(kernel, *specs, **params).error)


def test_an_image_of_any_size_can_be_convolved(target):
    build = GraphBuilder()
    batch = build.expand_dims(build.input("x", Spec("f32", (None, None))), axis=[0, -1])
    summed = build.squeeze(build.conv2d(batch, np.ones((1, 2, 2, 1), np.float32)), axis=[0, -1])
    assert (batch.spec.shape, summed.spec.shape) == ((1, None, None, 1), (None, None))
    graph = build.finish({"y": build.add(summed, summed)})
    for shape in (2, 2), (5, 9), (30, 7):
        x = RANDOM.integers(9, size=shape).astype(np.float32).T
        y = graph.run({"x": x}, backend=backend_of(target))["y"]
        assert np.array_equal(y, 2 * (x[1:, 1:] + x[1:, :-1] + x[:-1, 1:] + x[:-1, :-1]))
        program = prepare_job(graph.kernel, Request({"x": Tensor(x)})).plan.call.params.program
        assert [step.call.operation.name for [step] in program.phases] == ["conv2d", "add"]


def test_an_open_axis_can_be_dropped_if_it_turns_out_to_be_1():
    build = GraphBuilder()
    x = build.input("x", Spec("u8", (None, None, None)))
    graph = build.finish({"y": build.squeeze(x, axis=1)})
    assert graph.run({"x": np.ones((4, 1, 3), np.uint8)})["y"].shape == (4, 3)
    assert "not of size 1" in graph.validate({"x": Spec("u8", (4, 2, 3))}).error.detail
