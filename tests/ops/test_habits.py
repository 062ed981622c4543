"""Calls as users of NumPy and PyTorch write them give the right answer, or say how to get it."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom import Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

P, Q = np.array([True, True, False, False]), np.array([True, False, True, False])


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def refusal(kernel, *inputs, **arguments):
    with pytest.raises(transom.Error) as caught:
        transom.run(kernel, *inputs, **arguments)
    return f"{caught.value.detail}: {caught.value.hint}"


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def run(request):
    def call(kernel, *inputs, **arguments):
        made = build_request(KERNELS[kernel], inputs, arguments)[0]
        return run_on(request.param, kernel, made)[0].numpy()

    return call


@pytest.mark.parametrize("wrap", [np.array, np.ndarray.tolist, Tensor, transom.constant])
def test_bools_keep_their_truth_through_bitwise(wrap):
    def truth(*inputs, op):
        return (transom.bitwise(*inputs, op=op) != 0).tolist()

    for p in (P, ~P):  # the second call may be a cached one
        assert truth(wrap(p), op="not") == (~p).tolist()
        assert truth(wrap(p), 1, op="xor") == (~p).tolist()
        for q in (wrap(Q), transom.compare(Q, 0, op="ne")):
            for op, want in {"and": p & Q, "or": p | Q, "xor": p ^ Q}.items():
                assert truth(transom.bitwise(wrap(p), q, op=op), op="not") == (~want).tolist()
    assert transom.bitwise(wrap(P), np.uint8(2), op="left_shift").tolist() == [4, 4, 0, 0]
    assert transom.add(wrap(P), wrap(Q)).tolist() == [2, 1, 1, 0]


def test_pool3d_refuses_channels_that_are_plainly_first():
    x = ones(1, 3, 16, 16, 16)
    with pytest.raises(IncompatibleShapesError, match="channels first"):
        transom.pool3d(x, op="max", size=2)
    assert transom.pool3d(x, op="max", size=2, layout="cdhw").shape == (1, 3, 8, 8, 8)
    assert transom.pool3d(x, op="max", size=2, layout="dhwc").shape == (1, 1, 8, 8, 16)
    assert transom.pool3d(ones(3, 16, 16, 3), op="max", size=2).shape == (1, 8, 8, 3)


def test_an_attention_mask_of_whole_numbers_keeps_and_drops():
    operands, mask = (ones(1, 1, 2), ones(1, 2, 2), np.float32([[[10], [20]]])), np.array([1, 0])
    assert transom.attention(*operands, [1, 0]).item() == 10
    assert transom.attention(*operands, [0.0, 0.0]).item() == 15
    assert "compare mask with 0 (op=ne)" in refusal("attention", *operands, mask)
    assert transom.attention(*operands, transom.compare(mask, 0, op="ne")).item() == 10
    assert "write floats" in refusal("attention", *operands, [0, -10000])
    with pytest.raises(InvalidParamsError, match="without causal"):
        transom.attention(*operands, offset=1)


@pytest.mark.parametrize(("kernel", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_lengths_lie_within_the_sequence(run, kernel, gates):
    operands = ones(3, 2, 1), ones(gates, 1), ones(gates, 1)
    assert run(kernel, *operands, lengths=[0, 3])[2, :, 0].astype(bool).tolist() == [False, True]
    for length in (-1, 4):
        with pytest.raises(OutOfRangeError, match=f"lengths has {length}, .* 0 to 3"):
            run(kernel, *operands, lengths=[1, length])


@pytest.mark.parametrize("wrap", [np.asarray, transom.constant])
def test_zero_points_fit_the_weights_width(run, wrap):
    operands, zero = (ones(8), ones(1, 1, 8, dtype="u1"), ones(1, 1)), wrap(np.uint8([[16]]))
    assert run("gemm_blockwise", *operands, zero, bits=8).item() == -120
    for _ in range(2):
        with pytest.raises(OutOfRangeError, match="zero_points has 16"):
            run("gemm_blockwise", *operands, zero)


def test_a_graph_checks_lengths_too():
    build = transom.GraphBuilder()
    lengths = build.input("lengths", transom.Spec("s32", [2]))
    x = build.input("x", transom.Spec("f32", [3, 2, 1]))
    graph = build.finish({"y": build.rnn(x, ones(1, 1), ones(1, 1), lengths=lengths)[0]})
    with pytest.raises(OutOfRangeError, match="lengths has 9"):
        graph.run({"x": ones(3, 2, 1), "lengths": np.int32([1, 9])})


S8, CODES = np.int8([-128]), ones(1, 1, 8, dtype="i1")
SIGNED = Tensor([1], "qasymm8", 1, 9)


@pytest.mark.parametrize(
    ("kernel", "inputs", "params", "words"),
    [
        ("where", (np.array([-1, 0]), 1, 0), {}, "compare condition with 0"),
        ("where", ([-1, 0], 1, 0), {}, "compare condition with 0"),
        ("where", (np.float32([0.5]), ones(1), ones(1)), {}, "compare condition with 0"),
        ("gather", (ones(4), P), {}, "if indices is a mask"),
        ("scatter", (ones(4), P, ones(4)), {}, "if indices is a mask"),
        ("gather", (ones(4), ones(1)), {}, "only integers"),
        ("divide", (ones(1), ones(1)), {"op": "mod"}, "only integers"),
        ("divide", (7, 0), {"op": "mod"}, "mod of 7 and 0 divides by zero"),
        ("divide", (S8, -1), {"op": "floor_divide"}, "does not fit s8: cast a and b to s64"),
        ("gemm_blockwise", (ones(8), CODES, ones(1, 1)), {"bits": 8}, "add 128 to b"),
        ("gemm", (ones(1, 1), [[16777217]]), {}, "write them as floats"),
        ("activation", (ones(1),), {"function": "swish"}, "use function=silu"),
        ("activation", (ones(1),), {"function": "ReLU6"}, "clamp with min=0 and max=6"),
        ("unary", (ones(1),), {"function": "tanh"}, "the activation kernel"),
        ("unary", (SIGNED,), {"function": "sqrt"}, "no real result"),
        (
            "unary",
            (np.array([4]),),
            {"function": "sqrt"},
            ": cast x to f64; f64 is exact up to 2^53",
        ),
        ("fft", (ones(4, dtype="c8"),), {}, "floats [..., 2]"),
        ("pad", (ones(2),), {"widths": 1, "mode": "replicate"}, "use mode=edge"),
    ],
)
def test_a_refusal_gives_the_right_remedy(kernel, inputs, params, words):
    assert words in refusal(kernel, *inputs, **params)


def test_the_hint_for_pytorch_s_transposed_weights_gives_its_result():
    x, weights = (np.arange(n, dtype="f4").reshape(-1, 2, 2, 2) for n in (8, 16))
    weights = weights.reshape(2, 2, 1, 4)
    image = x.transpose(0, 2, 3, 1)
    assert "weights with axes [1, 2, 3, 0]" in refusal("conv_transpose2d", image, weights)
    out = transom.conv_transpose2d(image, weights.transpose(1, 2, 3, 0))
    want = np.zeros((1, 2, 5, 2))
    for row, column in np.ndindex(2, 2):  # each pixel adds its filters, which are not flipped
        want[0, row, column : column + 4] += np.einsum(
            "i,iok->ko", x[0, :, row, column], weights[:, :, 0]
        )
    assert out.tolist() == want.tolist()


def test_a_tensor_of_one_element_serves_as_a_number():
    x = np.float32([-51, 0, 204])
    stored, scale, zero_point = transom.quantize_dynamic(x)
    assert transom.dequantize(Tensor(stored, "qasymm8", scale, zero_point)).tolist() == x.tolist()
    for count in (1, 2):  # the second call must not be taken for the first
        boxes = [[i, 0, i + 1, 1] for i in range(count)]
        found = transom.non_max_suppression(np.float32(boxes), ones(count), k=5).count
        assert transom.slice(x, stop=found).tolist() == x[:count].tolist()
    assert "must be" in refusal("softmax", x, axis=Tensor([0], "qasymm8", 0.5))


@pytest.mark.parametrize("number", [127.5, 256, -2])
@pytest.mark.parametrize(("dtype", "real"), [("u1", "f4"), ("i4", "f8")])
def test_integers_divide_by_any_number(run, number, dtype, real):
    x = np.array([1, 255], dtype)
    assert run("divide", x, number).tobytes() == (x.astype(real) / number).tobytes()
    assert run("divide", number, x).tobytes() == (number / x.astype(real)).tobytes()


def test_a_scalar_serves_as_all_of_scatter_s_updates(run):
    x, rows = np.zeros((3, 2), np.int32), [[2], [0], [2]]
    assert run("scatter", x, rows, 7).tolist() == [[7, 7], [0, 0], [7, 7]]
    assert run("scatter", x, rows, 1, op="add").tolist() == [[1, 1], [0, 0], [2, 2]]
    with pytest.raises(OutOfRangeError, match="index 3"):
        run("scatter", x, [[3]], 1)
