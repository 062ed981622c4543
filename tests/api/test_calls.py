"""The in-process API as its users call it."""

import inspect
import multiprocessing
import pickle
import pydoc

import numpy as np
import pytest

import transom
from support.backends import scheduler_for
from transom import Spec, Tensor
from transom.ops.registry import KERNELS

A = np.array([[1, 2, 3], [250, 251, 252]], np.uint8)
B = np.array([3, 4, 5], np.uint8)
REPEATS = 5
"""Enough for a call to take every short cut that there is for repeats."""


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_has_a_documented_function(name):
    function, kernel = getattr(transom, name), KERNELS[name]
    declared = [each.name for each in (*kernel.inputs, *kernel.params)]
    assert list(inspect.signature(function).parameters)[: len(declared)] == declared
    assert kernel.summary in function.__doc__
    assert name in transom.__all__


def test_a_result_says_what_it_is_and_how_it_ran():
    y = transom.add(A, B, policy="wrap", out="s16")
    assert y.tolist() == [[4, 6, 8], [253, 255, 257]]
    assert (y.dtype, y.shape, y.scale, y.device) == ("s16", (2, 3), None, "cpu:0")
    assert (y.info.backend, y.info["devices"], y.info.batch_size) == ("cpu", ["cpu:0"], 1)
    assert np.shares_memory(np.asarray(y), np.from_dlpack(y))


@pytest.mark.parametrize(
    "options", [{}, {"backend": "reference"}, {"backend": "cpu", "windows": 2}]
)
def test_a_repeated_call_gives_the_same_account(options):
    def account():
        info = transom.multiply(A, B, **options).info
        return {key: value for key, value in info.items() if not key.endswith("_ms")}

    first = account()
    assert [account() for _ in range(REPEATS)] == [first] * REPEATS


def test_several_outputs_come_as_a_named_tuple():
    result = transom.top_k(np.array([1, 5, 3], np.float32), k=2)
    values, indices = result
    assert (values.tolist(), result.indices.tolist()) == ([5, 3], [1, 2])
    assert indices is result.indices


def test_a_repeated_call_uses_its_own_data_in_its_own_order():
    for a, b in [(A, A), (A, A[::-1].copy()), (A[::-1].copy(), A)]:
        want = a.astype(np.int16) - b
        assert np.array_equal(transom.subtract(a, b, out="s16"), want)
        assert np.array_equal(transom.subtract(b=b, out="s16", a=a), want)


def test_a_repeated_call_does_not_confuse_equal_values():
    assert transom.reduce(A, op="max", axis=1).tolist() == [3, 252]
    with pytest.raises(transom.Error, match="axis must be a whole number"):
        transom.reduce(A, op="max", axis=True)
    x = np.array([-1], np.float32)
    for zero in (0.0, -0.0):
        clamped = transom.activation(x, function="clamp", min=zero, max=1)
        assert np.signbit(clamped.numpy()[0]) == np.signbit(zero)


def test_an_output_array_is_filled_each_time_unless_it_is_read_only():
    for _ in range(REPEATS):
        out = np.zeros((3, 2), np.int16).T
        assert np.shares_memory(transom.add(A, B, out=out), out)
        assert out.tolist() == [[4, 6, 8], [253, 255, 257]]
    out.flags.writeable = False
    with pytest.raises(transom.Error, match="out: it is read-only"):
        transom.add(A, B, out=out)


def test_an_output_that_overlaps_an_input_acts_as_if_that_were_copied():
    for _ in range(REPEATS):
        x = np.arange(1000, dtype=np.int32)
        transom.add(x[:-1], x[:-1], out=x[1:])
        assert np.array_equal(x[1:], 2 * np.arange(999))


def test_a_bare_array_takes_a_quantized_result():
    q, out = Tensor(B, "qasymm8", scale=0.5, zero_point=3), np.zeros(3, np.uint8)
    assert transom.add(q, q, out=out).spec == q.spec
    assert out.tolist() == [3, 5, 7]


def test_a_constant_is_a_read_only_copy():
    weights = np.ones((3, 2), np.int8)
    constant = transom.constant(weights)
    weights[:] = 9
    assert transom.gemmlowp(A, constant).tolist() == [[6, 6], [753, 753]]
    with pytest.raises(ValueError, match="read-only"):
        constant.numpy()[:] = 0


def test_default_types_are_converted_and_noted_every_time():
    for _ in range(2):
        y = transom.add(np.array([1, 2]), np.array([3, 4]), out="s32")
        assert (y.dtype, y.tolist()) == ("s32", [4, 6])
        assert y.info.notes == ["a: int64 converted to s32", "b: int64 converted to s32"]
    assert transom.softmax(np.ones(1)).info.notes[0] == "x: float64 rounded to f32"
    assert transom.concatenate([np.array([2**40])]).dtype == "s64"


def test_validate_predicts_the_output():
    verdict = transom.validate("add", a=Spec("u8", (2, 3)), b=Spec("s16", (3,)))
    assert verdict.valid
    assert verdict.outputs == {"out": Spec("s32", (2, 3))}
    assert verdict.backends["cpu"] == {"supported": True}
    assert verdict.cost == {"ops": 6, "bytes": 36}


def quantized(scale, dtype="qasymm8"):
    return Tensor(A, dtype, scale)


REFUSED = [
    ("addd", {}, "unknown_kernel", "did you mean 'add'"),
    ("add", {"a": A}, "invalid_params", "input b is missing"),
    ("add", {"a": A, "b": B, "polcy": "wrap"}, "unknown_field", "did you mean 'policy'"),
    ("add", {"a": A, "b": B, "policy": "warp"}, "invalid_params", "did you mean 'wrap'"),
    ("add", {"a": A, "b": B[:2]}, "incompatible_shapes", r"\[2, 3\] and \[2\]"),
    ("add", {"a": A.astype("f4"), "b": B}, "unsupported_types", "cast b to f32"),
    ("add", {"a": np.r_[1, 2**31], "b": 1, "out": "s32"}, "invalid_tensor", r"48 at index \[1\]"),
    ("add", {"a": A, "b": B, "out": np.zeros(3, "u1")}, "incompatible_shapes", "out has shape"),
    ("add", {"a": A, "b": [[1], [2, 3]]}, "invalid_tensor", "b: data is ragged"),
    ("add", {"a": A, "b": B, "windows": 0}, "invalid_params", "windows must be"),
    ("add", {"a": A, "b": B, "device": "cpu:7"}, "unsupported_backend", "no device"),
    ("add", {"a": quantized(1e30), "b": quantized(1), "out": Spec("qasymm8", scale=1e-30)},
     "invalid_params", "overflows f32"),
    ("reduce", {"x": A}, "invalid_params", "op is required"),
    ("reduce", {"x": A, "op": "sum", "axis": [0, -2]}, "invalid_params", "twice"),
    ("reduce", {"x": A[:0], "op": "max"}, "incompatible_shapes", "no elements"),
    ("reduce", {"x": quantized(1), "op": "sum_square"}, "unsupported_types", "dequantize x"),
    ("concatenate", {"tensors": [A, B]}, "incompatible_shapes", "tensors.1"),
    ("depth_concatenate", {"tensors": [A[None], A[None, :1]]}, "incompatible_shapes", "even"),
    ("gemmlowp", {"a": A, "b": A}, "incompatible_shapes", "transpose_b=true"),
    ("gemmlowp", {"a": A, "b": A.T, "qmin": 0}, "invalid_params", "quantized outputs"),
    ("gemmlowp", {"a": quantized(1), "b": A.T, "out": "qasymm8"}, "invalid_params", "a scale"),
]  # fmt: skip


@pytest.mark.parametrize(("kernel", "arguments", "code", "words"), REFUSED)
def test_run_and_validate_refuse_in_the_same_words(kernel, arguments, code, words):
    with pytest.raises(transom.Error, match=words) as raised:
        transom.run(kernel, **arguments)
    verdict = transom.validate(kernel, **arguments)
    assert raised.value.code == code
    assert not verdict.valid
    assert verdict.error.to_problem() == raised.value.to_problem()
    assert pickle.loads(pickle.dumps(raised.value)).to_problem() == raised.value.to_problem()


def add_in_windows():
    return transom.add(A, B, windows=3).tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_scheduler_of_its_own():
    expected = add_in_windows()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(add_in_windows).get(60) == expected


def test_an_output_spec_may_leave_sizes_open():
    assert transom.add(A, B, out=Spec("s16", (None, 3))).shape == (2, 3)
    for shape in ((None, 2), (None,)):
        assert transom.validate("add", A, B, out=Spec("s16", shape)).error.code == (
            "incompatible_shapes"
        )


def test_several_outputs_survive_pickling():
    result = pickle.loads(pickle.dumps(transom.top_k(B, k=1)))
    assert (result.values.tolist(), result.indices.tolist()) == ([5], [2])


def test_one_plain_value_converts_to_a_number():
    assert (int(transom.reduce(B, op="sum")), float(Tensor([0.5]))) == (12, 0.5)
    for tensor in (Tensor(B), Tensor([1], "qasymm8", 0.5)):
        with pytest.raises(TypeError, match="not one plain number"):
            float(tensor)


def test_relabelling_leaves_a_tensor_on_its_device():
    scheduler_for("opencl")
    labelled = Tensor(Tensor(B).to("opencl:0"), "qasymm8", 0.5)
    assert (labelled.device, labelled.scale, labelled.tolist()) == ("opencl:0", 0.5, [3, 4, 5])


def test_a_result_that_no_memory_could_hold_is_not_worth_retrying():
    column = np.broadcast_to(np.uint8(1), (1 << 28, 1))
    with pytest.raises(transom.errors.OutputTooLargeError, match="more than this machine has"):
        transom.add(column, column.T)


@pytest.mark.parametrize("backend", ["auto", "opencl", "cpu", "reference"])
def test_validate_knows_who_can_fill_a_resident_output(backend):
    scheduler_for("opencl")
    arguments = {"a": B, "b": B, "out": Tensor(B).to("opencl:0"), "backend": backend}
    verdict = transom.validate("add", **arguments)
    if backend in ("auto", "opencl"):
        assert transom.add(**arguments).tolist() == [6, 8, 10]
        assert [name for name, each in verdict.backends.items() if each["supported"]] == ["opencl"]
    else:
        with pytest.raises(transom.Error) as refusal:
            transom.add(**arguments)
        assert verdict.error.to_problem() == refusal.value.to_problem()


def test_an_output_inherits_a_zero_point_only_if_it_states_none():
    q = Tensor(B, "qasymm8", 0.5, zero_point=2)
    for stated, expected in [(None, 2), (0, 0), (7, 7)] * REPEATS:
        out = pickle.loads(pickle.dumps(Spec("qasymm8", zero_point=stated)))
        total = transom.add(q, q, out=out)
        assert (total.scale, total.zero_point) == (0.5, expected)
        assert total.tolist() == [2 + expected, 4 + expected, 6 + expected]


def test_a_kernels_function_passes_for_a_plain_one():
    assert pickle.loads(pickle.dumps(transom.add)) is transom.add
    assert repr(transom.add).startswith("<function add ")
    assert "\nadd(a" in pydoc.render_doc(transom.add, renderer=pydoc.plaintext)
