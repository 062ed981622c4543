"""The types that bare numbers take, and when 64-bit inputs are converted."""

import math

import numpy as np
import pytest

import transom
from support.backends import TARGETS, scheduler_for
from transom import DType, Spec, Tensor
from transom.errors import InvalidTensorError, OutOfRangeError, UnsupportedTypesError
from transom.graph import parse_graph
from transom.ops.coercion import convert_input

F64, S64 = np.array([[0.1, 2.0]]), np.array([[3, -4]])
ONES = np.ones((2, 2), np.float32)


def in_a_graph(kernel, *inputs, **arguments):
    """The same call, with its first array as the graph's input and all else as constants."""
    build = transom.GraphBuilder()
    position = next(i for i, each in enumerate(inputs) if not isinstance(each, int | float))
    x = Tensor(inputs[position])
    operands = [*inputs[:position], build.input("x", x.spec), *inputs[position + 1 :]]
    graph = build.finish({"y": build.apply(kernel, *operands, **arguments)})
    assert parse_graph(graph.to_dict()).id == graph.id
    return graph.run({"x": x})["y"]


@pytest.fixture(params=[transom.run, in_a_graph])
def run(request):
    return request.param


@pytest.mark.parametrize(
    ("dtype", "number", "want"),
    [
        ("u8", 10, 17),
        ("u8", 2.0, 9),
        ("s16", -300, -293),
        ("u32", 2**32 - 8, 2**32 - 1),
        ("s64", 2**62 + 1, 2**62 + 8),
        ("f16", 0.5, 7.5),
        ("f32", 2, 9),
        ("f32", -math.inf, -math.inf),
        ("f32", 10**30, float(np.float32(1e30))),
        ("f64", 0.1, 7.1),
    ],
)
def test_a_number_takes_the_other_operand_s_type(run, dtype, number, want):
    a = Tensor([7], dtype)
    for result in (run("add", a, number), run("add", number, a)):
        assert (result.dtype, result.tolist(), result.info.notes) == (dtype, [want], [])


@pytest.mark.parametrize(
    ("dtype", "number", "wide"),
    [
        ("s32", 2**40, "s64"),
        ("f32", 1e300, "f64"),
        ("f32", 1e-60, "f64"),
        ("f32", 2**24 + 1, "f64"),
    ],
)
def test_a_number_that_does_not_fit_is_never_clipped(run, dtype, number, wide):
    result = run("add", Tensor([0], dtype), number)
    assert (result.dtype, result.tolist()) == (wide, [number])


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, 0.5, math.nan, math.inf])
def test_s64_refuses_a_number_that_it_lacks(run, number):
    with pytest.raises(UnsupportedTypesError, match="does not fit s64"):
        run("add", S64, number)


def test_numbers_alone_have_64_bits():
    assert transom.multiply(50000, 50000).tolist() == 2_500_000_000
    assert transom.add(1e300, -1e300).tolist() == 0
    assert transom.add(1, 0.1).tolist() == 1.1
    assert transom.cast(1700000001.0, out="s32").tolist() == 1700000001
    assert transom.activation(-3, function="relu").tolist() == 0
    for huge in (2**63, 10**400):
        with pytest.raises(transom.Error, match="does not fit"):
            transom.add(huge, 1)


def test_a_number_may_take_the_named_output_s_type(run):
    assert run("add", np.uint8([200]), 300, out="s16").tolist() == [500]


def test_a_numpy_scalar_keeps_its_type(run):
    assert transom.add(ONES, np.float64(0.1)).dtype == "f64"
    assert run("add", np.uint8([200]), np.int16(100)).tolist() == [300]


@pytest.mark.parametrize("dtype", ["qasymm8", "qasymm8_signed"])
@pytest.mark.parametrize("number", [0, 2, -2, 0.3, -0.3, 1000, 1e-6])
def test_beside_a_quantized_operand_a_number_is_a_real_value(run, dtype, number):
    q = Tensor([10, 14, 20], dtype, 0.5, 10)  # 0, 2 and 5
    reals = np.float32([0, 2, 5])
    for op, compare in (("eq", np.equal), ("lt", np.less)):
        assert (run("compare", q, number, op=op) > 0).tolist() == compare(reals, number).tolist()
    step = (abs(number) + 5) / 100
    total = run(
        "add",
        q,
        number,
        out=Spec(
            "qasymm8_signed" if dtype != "qasymm8" else dtype,
            scale=step,
            zero_point=0 if dtype != "qasymm8" else 128,
        ),
    )
    assert transom.dequantize(total).tolist() == pytest.approx(reals + number, abs=step * 0.501)


@pytest.mark.parametrize(
    ("declared", "number", "stored"),
    [
        (Spec("u8", ()), 25, 25),
        (Spec("f32", ()), 25, 25),
        (Spec("qasymm8", (), 0.5, 3), 25, 53),
        (Spec("u8", ()), 300, None),
        (Spec("s32", ()), 0.5, None),
        (Spec("f32", ()), 1e300, None),
        (Spec("qasymm8", (), 0.5, 3), 200, None),
    ],
)
def test_a_number_takes_a_graph_s_declared_type(declared, number, stored):
    build = transom.GraphBuilder()
    graph = build.finish({"y": build.input("x", declared)})
    if stored is None:
        with pytest.raises(InvalidTensorError, match="does not fit"):
            graph.run({"x": number})
    else:
        assert graph.run({"x": number})["y"].tolist() == stored


def test_a_described_constant_takes_a_type_at_each_node():
    inputs = {"u": {"dtype": "u8", "shape": [1]}, "f": {"dtype": "f32", "shape": [1]}}
    nodes = [
        {"kernel": "multiply", "inputs": {"a": name, "b": "two"}, "outputs": {"out": name * 2}}
        for name in inputs
    ]
    graph = parse_graph(
        {"inputs": inputs, "constants": {"two": 2}, "nodes": nodes, "outputs": ["uu", "ff"]}
    )
    results = graph.run({"u": np.uint8([3]), "f": np.float32([0.25])})
    assert [(y.dtype, y.tolist()) for y in results.values()] == [("u8", [6]), ("f32", [0.5])]


def test_64_bits_are_kept():
    for values in (F64, S64 << 40):
        result = transom.add(values, values)
        assert (result.tolist(), result.info.notes) == ((values * 2).tolist(), [])


@pytest.mark.parametrize("wide", [F64, S64 << 40])
def test_32_bits_join_64_without_loss(wide):
    narrow = np.ones((1, 2), f"{wide.dtype.kind}4")
    joined = transom.concatenate([narrow, wide], axis=0)
    np.testing.assert_array_equal(joined, np.concatenate([narrow, wide]), strict=True)


def test_an_input_that_exists_only_in_32_bits_is_converted(run):
    result = run("gemm", ONES[:1], F64.T)
    assert result.tolist() == [[np.float32(0.1) + 2]]
    with pytest.raises(InvalidTensorError, match=r"b: value 1e\+300 at index \[1, 0\]"):
        run("gemm", ONES[:1], np.array([[math.inf], [1e300]]))


@pytest.mark.parametrize(
    "backend", [name for name in TARGETS if name in ("reference", "cpu", "opencl")]
)
@pytest.mark.parametrize(
    ("wide", "too_large"),
    [(F64, -1e300), (np.array([[math.inf, math.nan]]), 4e38), (S64, 2**31)],
)
def test_a_graph_converts_a_value_that_is_no_constant(backend, wide, too_large):
    scheduler_for(backend)
    narrow = np.dtype(f"{wide.dtype.kind}4")
    build = transom.GraphBuilder()
    x = build.input("x", Tensor(wide).spec)
    graph = build.finish({"y": build.add(x, x, out=narrow)})
    assert parse_graph(graph.to_dict()).id == graph.id
    result = graph.run({"x": wide}, backend=backend)["y"]
    np.testing.assert_array_equal(result, wide.astype(narrow) * 2, strict=True)
    with pytest.raises(OutOfRangeError, match=r"node 0 \(add\), input a: .* does not fit"):
        graph.run({"x": np.array([[0, too_large]])}, backend=backend)["y"].numpy()


def test_a_constant_is_converted_once_and_a_resident_tensor_stays_resident():
    weights = transom.constant(F64.T)
    first, second = (convert_input("b", weights, DType.F32) for _ in range(2))
    assert first is second
    assert first._memo is not None
    scheduler_for("opencl")
    assert transom.gemm(ONES[:1], Tensor(F64.T).to("opencl:0")).device == "opencl:0"


def test_a_named_output_may_call_for_32_bits():
    total = transom.add(F64, F64, out="f32")
    assert total.tolist() == (F64.astype(np.float32) * 2).tolist()
    assert transom.add(S64, S64, out="s32").tolist() == [[6, -8]]
    stored = transom.quantize(F64, out=Spec("qasymm8", scale=0.1))
    assert (stored.tolist(), stored.info.notes) == ([[1, 20]], ["x: float64 rounded to f32"])
    with pytest.raises(InvalidTensorError, match="does not fit s32"):
        transom.add(S64 << 40, S64, out="s32")


def test_a_graph_s_declared_32_bits_are_converted():
    build = transom.GraphBuilder()
    graph = build.finish({"y": build.input("x", Spec("f32", (1, 2)))})
    assert graph.run({"x": F64})["y"].info.notes == ["x: float64 rounded to f32"]
    with pytest.raises(InvalidTensorError, match="does not fit f32"):
        graph.run({"x": F64 * 1e300})


@pytest.mark.parametrize(
    ("data", "dtype"),
    [([1e300], "f32"), (np.array([1e300]), "f32"), (70000.0, "f16"), ([70000], "f16")],
)
def test_a_named_dtype_makes_no_value_infinite(data, dtype):
    with pytest.raises(InvalidTensorError, match=f"does not fit {dtype}"):
        Tensor(data, dtype)
    assert Tensor([math.inf], dtype).tolist() == [math.inf]


def test_a_default_type_that_follows_from_an_open_size_is_the_wider_one():
    build = transom.GraphBuilder()
    a, b = build.input("a", Spec("u8", (1, None))), build.input("b", Spec("u8", (None, 1)))
    graph = build.finish({"y": build.gemmlowp(a, b)})
    for depth in (2, 40_000):
        row = np.full((1, depth), 255, np.uint8)
        result = graph.run({"a": row, "b": row.T})["y"]
        assert (result.dtype, result.item()) == (graph.outputs["y"].dtype, 255 * 255 * depth)
