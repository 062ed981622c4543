"""Formulas as C++ for the cpu backend's build. Each operation is a function of lanes/pack.h."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from transom.core.dtypes import DType
from transom.expr.formula import Code, Statement

_NARROWING = ("saturate", "round_to")
_CONVERSIONS = ("view", "convert", "truncate", *_NARROWING)
_FREE = ("input", "literal", "parameter", "view")
_LONG_FORMULA = 12
"""Statements. Each waits for the last, so several vectors then go through them side by side."""
_NOT_FINITE = {"inf": "__builtin_inf()", "-inf": "-__builtin_inf()", "nan": '__builtin_nan("")'}
_BYTE_CHOICES = {*_FREE, "subtract", "less_equal", "select"}
_WIDE_RESULTS = (DType.U8, DType.S16, DType.S32)
_WORK = {"sqrt": 4, "look_up": 48, "divide": 4, "rescale": 4}


def unit(codes: Sequence[Code]) -> str:
    """A source file that exports a row loop for each formula, under the formula's name."""
    exports = ",\n".join(f'row<{code.name}>("{code.name}")' for code in codes)
    steps = "".join(map(_step, codes))
    return _in_namespace("ops/rows.h", f"namespace {{\n{steps}}}\nTRANSOM_EXPORTS({exports});\n")


def gains_from_width(code: Code) -> bool:
    """Whether it is long, divides or chooses among bytes, and has only what lanes/avx512.h has."""
    stored, computed = {code.output, *code.inputs}, {each.dtype for each in code.statements}
    if computed <= {DType.U8, DType.S8}:  # AVX2 can neither compare nor select them in one step
        return code.uses("select") and {each.op for each in code.statements} <= _BYTE_CHOICES
    has_lanes = stored <= {DType.F32, DType.F16} and computed <= {DType.F32, DType.S32, DType.S64}
    if set(code.inputs) == {DType.S16} and DType.F32 in computed:  # as for gradients
        inner = {each.dtype for each in code.statements[:-1] if each.op != "input"}
        has_lanes = inner <= {DType.F32, DType.S32} and code.output in _WIDE_RESULTS
    is_slow = _is_long(code) or code.uses("divide")
    return has_lanes and is_slow and not code.uses("truncate", "round_to", "checked")


def header(functions: Mapping[str, Code]) -> str:
    """A header with each formula of one input and no constants as a function of a pack."""
    text = "".join(
        f"template <Index N>\ninline auto {name}(const Pack<{code.inputs[0]}, N>& x0) {{\n"
        f"{''.join(_body(code, in_memory=False))}  return v{len(code.statements) - 1};\n}}\n"
        for name, code in functions.items()
    )
    return "#pragma once\n" + _in_namespace("lanes/pack.h", text)


def _in_namespace(include: str, text: str) -> str:
    return f'#include "{include}"\nnamespace transom::TRANSOM_ISA {{\n{text}}}\n'


def _step(code: Code) -> str:
    types = ", ".join(map(str, (code.output, *code.inputs)))
    pointers = "".join(f", [[maybe_unused]] const Byte* x{i}" for i in range(len(code.inputs)))
    faults = [f"any(v{each.args[1]})" for each in code.statements if each.op == "checked"]
    return (
        f"struct {code.name} : Step<kLanesOf<{_narrowest(code)}>, {types}> {{\n"
        f"static constexpr int kCost = {_cost(code)};\n"
        f"bool operator()(Byte* out{pointers}) const {{\n"
        f"{''.join(_body(code, in_memory=True))}"
        f"  store_pack<{code.output}>(out, v{len(code.statements) - 1});\n"
        f"  return {' | '.join(faults) or 'false'};\n}}\n}};\n"
    )


def _is_long(code: Code) -> bool:
    return sum(statement.op not in _FREE for statement in code.statements) > _LONG_FORMULA


def _narrowest(code: Code) -> DType:
    """The type of which a step takes one vector. Narrowing is cheapest for four vectors at once."""
    if _is_long(code) or code.uses(*_NARROWING):
        return DType.U8
    return min((statement.dtype for statement in code.statements), key=lambda t: t.itemsize)


def _cost(code: Code) -> int:
    """Its time per byte, as a multiple of a plain copy's; this only decides on threads."""
    working = (code.statements[at] for at in _usual(code) if code.statements[at].op not in _FREE)
    work = sum(each.dtype.itemsize * _WORK.get(each.op, 1) for each in working)
    return max(round(work / (4 * sum(t.itemsize for t in (code.output, *code.inputs)))), 1)


def _body(code: Code, *, in_memory: bool) -> Iterator[str]:
    """What only `seldom` needs is computed inside its branch."""
    usual, put_off = _usual(code), ""
    for at, statement in enumerate(code.statements):
        value = _value(code, statement, in_memory)
        if statement.op == "select_seldom":
            mask, _, otherwise = statement.args
            value = f"any(v{mask}) ? [&] {{\n{put_off}  return {value};\n  }}() : v{otherwise}"
        line = f"  [[maybe_unused]] const auto v{at} = {value};\n"
        if at in usual:
            yield line
        else:
            put_off += line


def _usual(code: Code) -> set[int]:
    needed = {len(code.statements) - 1}
    for at, (op, _, args, _) in reversed(list(enumerate(code.statements))):
        if at in needed:
            needed.update(args[::2] if op == "select_seldom" else args)
    return needed


def _value(code: Code, statement: Statement, in_memory: bool) -> str:
    op, dtype, sources, detail = statement
    args = ", ".join(f"v{source}" for source in sources)
    if op == "convert" and in_memory and _widens_an_input(code, statement):
        op, detail = "input", code.statements[sources[0]].detail  # loads can widen for free
    match op:
        case "input" if in_memory:
            return f"load_pack<{dtype}, {code.inputs[int(detail)]}, N>(x{detail})"
        case "input":
            return f"x{detail}"
        case "literal":
            return f"fill<{dtype}, N>({_literal(detail, dtype)})"
        case "parameter":
            kind = "floats" if dtype.is_float else "integers"
            return f"fill<{dtype}, N>(constants.{kind}[{detail}])"
        case "convert" if _converts_a_count(code, statement):
            return f"fill<{dtype}, N>(read<s64>(&{args}))"  # which leaves the loop
        case "look_up":
            return f"look_up(constants.table, {args})"
        case "select_seldom":
            return f"select({args})"
        case "checked":
            return f"v{sources[0]}"
    return f"{op}<{dtype}>({args})" if op in _CONVERSIONS else f"{op}({args})"


def _widens_an_input(code: Code, conversion: Statement) -> bool:
    source = code.statements[conversion.args[0]]
    is_wider = conversion.dtype.itemsize > source.dtype.itemsize
    return source.op == "input" and not source.dtype.is_float and is_wider


def _converts_a_count(code: Code, conversion: Statement) -> bool:
    """Whether an s64 that all lanes share becomes a float. Few ISAs do that in vectors."""
    varying: set[int] = set()
    for at, statement in enumerate(code.statements):
        if statement.op == "input" or varying.intersection(statement.args):
            varying.add(at)
    [at] = conversion.args
    is_count = code.statements[at].dtype is DType.S64 and at not in varying
    return is_count and conversion.dtype.is_float


def _literal(text: str, dtype: DType) -> str:
    if not dtype.is_float:
        return f"{int(text) % 2**64}u"  # C++ cannot write the lowest s64, but it wraps
    value = float(text)
    return value.hex() if math.isfinite(value) else _NOT_FINITE[text]
