"""Every hint about types is followed, word for word, and must work and lose nothing."""

import itertools
import re

import numpy as np
import pytest

import transom
from transom import DType, Spec, Tensor
from transom.core.request import OutputRequest
from transom.errors import UnsupportedTypesError
from transom.ops.coercion import conversions
from transom.ops.registry import KERNELS

LOSSY = "no conversion keeps every value; if rounding or clipping will do, "
STEP = re.compile(
    r"(cast|dequantize|quantize|declare|ask for|compare|add 128 to) (.+?)"
    r" (?:with 0 .op=ne. )?(?:to make it|to|as) (\w+)"
)
RECODED = ("compare", "add 128 to")
PLAIN = [dtype for dtype in DType if not dtype.is_quantized]


def extremes(dtype):
    """Values of which a type that does not hold `dtype` changes at least one."""
    if dtype.is_float:
        limits = np.finfo(dtype.dtype)
        return Tensor(np.array([limits.min, limits.max, 1 + limits.eps], dtype.dtype))
    values = [dtype.bounds[0], dtype.bounds[1], dtype.bounds[1] - 1]
    if dtype is DType.QSYMM8_PER_CHANNEL:
        return Tensor(values, dtype, [0.1, 0.2, 0.3], axis=0)
    return Tensor(values, dtype, 0.1 if dtype.is_quantized else None)


def real_values(tensor):
    return (transom.dequantize(tensor) if tensor.dtype.is_quantized else tensor).tolist()


def take_step(verb, tensor, target):
    if verb == "compare":
        return transom.compare(tensor, 0, op="ne")
    if verb == "add 128 to":
        return transom.cast(transom.add(transom.cast(tensor, out="s16"), 128), out=target)
    if verb == "declare":
        channels = {"scale": [1] * 3, "axis": 0} if target == "qsymm8_per_channel" else {"scale": 1}
        return Tensor(tensor, target, **channels)
    return transom.run(verb, tensor, out=Spec(target, scale=1 if verb == "quantize" else None))


def follow(hint, tensors):
    """The tensors after the hint's steps, and the outputs that it says to ask for."""
    changed, asked, kept = dict(tensors), {}, dict(tensors)
    for step in hint.removeprefix(LOSSY).partition(";")[0].split(" and "):
        verb, name, target = STEP.match(step).groups()
        if verb == "ask for":
            asked[name] = DType(target)
        else:
            changed[name] = take_step(verb, changed[name], target)
        if verb in RECODED or f"{target} is exact" in hint:
            kept.pop(name, None)
    if not hint.startswith(LOSSY):
        for name, tensor in kept.items():
            assert real_values(changed[name]) == real_values(tensor), hint
    return changed, asked


def param_choices(kernel):
    """Values of the params that select each different set of rows."""
    names = sorted({name for row in kernel.types for name in row.when})
    choices = [next(p.choices for p in kernel.params if p.name == name) for name in names]
    every = [dict(zip(names, values, strict=True)) for values in itertools.product(*choices)]
    return {tuple(map(id, kernel.rows(params))): params for params in every}.values()


def combinations(kernel):
    """Every pair of input types, and a seeded choice among further inputs and named outputs."""
    random = np.random.default_rng(0)
    required = 2 if kernel.inputs[0].variadic else sum(not each.optional for each in kernel.inputs)
    types = list(DType)
    for given in itertools.product(types, repeat=min(required, 2)):
        for out in (None, *(types if len(given) == 1 else random.choice(types, 1))):
            count = random.integers(required, max(required, len(kernel.inputs)), endpoint=True)
            yield [*given, *random.choice(types, count - len(given))], out


def has_lossless_way(kernel, params, given):
    def keeps(old, new):
        return old is new or new.holds(DType.F32 if old.is_quantized else old)

    rows = (kernel.input_types(row, len(given)) for row in kernel.rows(params))
    return any(all(map(keeps, given, row)) for row in rows)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_s_hints_work_and_lose_nothing(name):
    kernel = KERNELS[name]
    for params, (given, out) in itertools.product(param_choices(kernel), combinations(kernel)):
        labels = [each.name for each in kernel.inputs]
        if kernel.inputs[0].variadic:
            labels = [f"each {dtype} of {labels[0]}" for dtype in given]
        outputs = dict.fromkeys(kernel.outputs) | {kernel.outputs[0]: out}
        try:
            kernel._choose_types(given, params, list(map(OutputRequest, outputs.values())))
            continue
        except UnsupportedTypesError as error:
            hint = error.hint
        if conversions(kernel, given, params, list(map(OutputRequest, outputs.values()))):
            continue  # a call would not get this far
        if offered := re.fullmatch(r"give \w+\.dtype as one of (\w+).*", hint):
            hint = f"ask for {kernel.outputs[0]} as {offered[1]}"
        changed, asked = follow(hint, dict(zip(labels, map(extremes, given), strict=False)))
        taken = [changed[label].dtype for label in labels[: len(given)]]
        wanted = list(map(OutputRequest, (outputs | asked).values()))
        narrowed = conversions(kernel, taken, params, wanted)
        kernel._choose_types([narrowed.get(i, t) for i, t in enumerate(taken)], params, wanted)
        loses = hint.startswith(LOSSY) or "is exact" in hint
        assert not (loses and has_lossless_way(kernel, params, given)), hint


@pytest.mark.parametrize("declared", DType)
def test_a_graph_s_hints_work_and_lose_nothing(declared):
    build = transom.GraphBuilder()
    x = build.input(
        "x",
        take_step("declare", extremes(DType.S8), declared).spec
        if declared == "qsymm8_per_channel"
        else Spec(declared, [3], 1 if declared.is_quantized else None),
    )
    graph = build.finish({"y": build.dequantize(x) if declared.is_quantized else x})
    for given in DType:
        error = graph.validate({"x": extremes(given).spec}, backend="reference").error
        if error is not None and error.code == "unsupported_types":
            if "stored integers" in error.hint:
                assert declared.is_quantized
                continue
            changed, _ = follow(error.hint, {"x": extremes(given)})
            graph.run({"x": changed["x"]}, backend="reference")


@pytest.mark.parametrize(("wide", "narrow"), list(itertools.product(PLAIN, PLAIN)))
def test_a_type_holds_another_if_a_cast_changes_nothing(wide, narrow):
    values = extremes(narrow)
    assert wide.holds(narrow) == (transom.cast(values, out=wide).tolist() == values.tolist())


def test_a_hint_does_not_make_different_values_equal():
    a, b = np.uint16([40000]), np.int16([32767])
    hint = transom.validate("compare", a, b, op="gt").error.hint
    changed, _ = follow(hint, {"a": Tensor(a), "b": Tensor(b)})
    assert transom.compare(**changed, op="gt")


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("u8", 300), ("u8", -1), ("u8", 0.5), ("s16", 2**40), ("u32", -1), ("s32", 0.5), ("f16", 1e9)],
)
def test_the_hint_for_a_number_that_does_not_fit_gives_the_true_result(dtype, number):
    a = Tensor([100], dtype)
    error = transom.validate("multiply", a, number).error
    assert error.detail == f"b: {number} does not fit {dtype}"
    changed, _ = follow(error.hint, {"a": a})
    assert transom.multiply(changed["a"], number).tolist() == pytest.approx([100 * number], 1e-7)


@pytest.mark.parametrize("kernel", ["add", "subtract", "multiply"])
@pytest.mark.parametrize("types", ["u16 u8", "s32 u8", "s8 u8", "u32 s8", "s16 s8", "u16 s16"])
def test_a_hint_for_unlike_integers_leads_to_no_saturation(kernel, types):
    a, b = (extremes(DType(name)) for name in types.split())
    operands = {"a": Tensor(a.numpy()[:, None]), "b": b}
    changed, _ = follow(transom.validate(kernel, **operands).error.hint, operands)
    want = getattr(np, kernel)(*(each.numpy().astype(object) for each in operands.values()))
    assert transom.run(kernel, **changed).tolist() == want.tolist()


def test_a_hint_says_to_scale_fractions_before_a_cast_drops_them():
    hint = transom.validate("integral_image", np.full((2, 2), 0.5)).error.hint
    assert hint.startswith(LOSSY)
    assert "first scale x to span 0 to 255" in hint


def test_a_hint_leaves_out_what_is_narrowed_anyway():
    x, weights = np.full((1, 2, 2, 1), 200, np.uint8), np.full((1, 1, 1, 1), 0.5)
    hint = transom.validate("conv2d", x, weights).error.hint
    assert hint.startswith("cast x to f32;")
    assert transom.conv2d(transom.cast(x, out="f32"), weights).max() == 100


def test_a_hint_blames_the_output_that_narrows_an_input():
    x = np.array([2**31, 1])
    assert "leave the output's type out" in transom.validate("add", x, x, out="s32").error.hint
    error = transom.validate("reduce", x, op="mean", out="f32").error
    assert error is None or "leave the output's type out" in error.hint
    assert transom.cast(transom.reduce(x, op="mean"), out="f32") == 2**30
