"""Formulas as OpenCL C, on vectors. The helpers that they call are in the backend's expr.cl."""

from __future__ import annotations

import math

from transom.core.dtypes import DType
from transom.expr.formula import Code, Statement
from transom.expr.language import integer_type, value_type

C_TYPES = {
    DType.U8: "uchar",
    DType.S8: "char",
    DType.U16: "ushort",
    DType.S16: "short",
    DType.U32: "uint",
    DType.S32: "int",
    DType.S64: "long",
    DType.F32: "float",
    DType.F64: "double",
}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_OPERATORS = {
    **_WRAPPING,
    "divide": "/",
    "bit_and": "&",
    "bit_or": "|",
    "bit_xor": "^",
    "shift_right": ">>",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
}
_WHOLE_NUMBERS = "0x1.8p23f"
"""Floats near this are whole, and their bits count in ones. Going through it converts small numbers
either way faster than a GPU's own instructions do, and rounds ties to even."""


def function(code: Code, name: str, width: int) -> str:
    """A function of vectors of 2 to 16 elements.

    After them it takes what the formula needs: `const Parameters *`, the table, and a flag that it
    sets if a check fails.
    """
    arguments = [f"{vector(value_type(t), width)} x{i}" for i, t in enumerate(code.inputs)]
    arguments += [declaration for op, (declaration, _) in _EXTRAS.items() if code.uses(op)]
    lines = [f"INLINE {vector(value_type(code.output), width)} {name}({', '.join(arguments)}) {{"]
    for at, each in enumerate(code.statements):
        if each.op == "checked":
            lines.append(f"  if (any(v{each.args[1]})) *fault = 1;")
        lines.append(f"  const {vector(each.dtype, width)} v{at} = {_value(code, each, width)};")
    return "\n".join([*lines, f"  return v{len(code.statements) - 1};", "}", ""])


def extra_arguments(code: Code) -> list[str]:
    """The names of what `function` takes after the vectors."""
    return [name for op, (_, name) in _EXTRAS.items() if code.uses(op)]


def vector(dtype: DType, width: int) -> str:
    return f"{C_TYPES[dtype]}{width}"


_EXTRAS = {
    "parameter": ("const Parameters *parameters", "parameters"),
    "look_up": ("global const uchar *table", "table"),
    "checked": ("global uint *fault", "fault"),
}


def _value(code: Code, statement: Statement, width: int) -> str:
    op, dtype, sources, detail = statement
    own, args = vector(dtype, width), [f"v{source}" for source in sources]
    a, b, c = [*args, "", "", ""][:3]
    bits = vector(integer_type(dtype.itemsize), width)
    of_f32 = bool(sources) and code.statements[sources[0]].dtype is DType.F32
    match op:
        case "input":
            return f"x{detail}"
        case "literal":
            return f"({own})(({C_TYPES[dtype]}){_literal(detail, dtype)})"
        case "parameter":
            return f"({own})(({C_TYPES[dtype]}){_parameter(detail, dtype)})"
        case "checked":
            return a
        case "add" if own.endswith("char16"):
            return f"as_{own}(add_bytes(as_uint4({a}), as_uint4({b})))"
        case "add_saturating" if own == "uchar16":
            return f"as_uchar16(add_saturated_bytes(as_uint4({a}), as_uint4({b})))"
        case "add_saturating" | "subtract_saturating":
            return f"{op[:3]}_sat({a}, {b})"
        case "negate":  # by its bits, which no device flushes
            return f"as_{own}(as_{bits}({a}) ^ as_{bits}(({own})({_literal('-0.0', dtype)})))"
        case "select":
            return f"select({c}, {b}, {a})"
        case "select_seldom":  # the compiler moves the work for `b` into the branch
            return f"any({a}) ? select({c}, {b}, {a}) : {c}"
        case "less" | "less_equal" | "equal" if of_f32:
            return f"COMPARE({bits}, {a}, {_OPERATORS[op]}, {b})"
        case "minimum" | "maximum" if dtype.is_float:
            largest = "LONG_MAX" if dtype is DType.F64 else "INT_MAX"
            x, y = (f"ORDERED({bits}, {each}, {largest})" for each in (a, b))
            order = f"{x} < {y}" if op == "minimum" else f"{x} > {y}"
            return f"select({b}, {a}, isnan({a}) | (~isnan({b}) & ({order})))"
        case "minimum" | "maximum":
            return f"{op[:3]}({a}, {b})"
        case "divide" if of_f32:
            return _each("quotient({}, {})", args, own, width)
        case "sqrt" if of_f32:
            return _each("square_root({})", args, own, width)
        case "fma":
            return _each("fused({}, {}, {})", args, own, width)
        case "look_up":
            return _each(f"((global const {C_TYPES[dtype]} *)table)[{{}}]", args, own, width)
        case "rescale":
            return _each("rescale_one({}, {}, {}, {})", args, own, width)
        case "view" | "convert" | "saturate" | "truncate" | "round_to":
            return _convert(op, a, code.statements[sources[0]].dtype, dtype, width)
    if op in _WRAPPING and not dtype.is_float:  # signed overflow is undefined
        unsigned = f"as_u{bits}"
        return f"as_{own}({unsigned}({a}) {_WRAPPING[op]} {unsigned}({b}))"
    return f"{a} {_OPERATORS[op]} {b}" if op in _OPERATORS else f"{op}({', '.join(args)})"


def _convert(op: str, a: str, source: DType, dtype: DType, width: int) -> str:
    own = vector(dtype, width)
    match op:
        case "view":
            return f"as_{own}({a})"
        case "saturate":
            return f"convert_{own}_sat({a})"
        case "truncate":  # not every driver takes NaN to 0
            return f"convert_{own}_sat(select({a}, ({vector(source, width)})0, {a} != {a}))"
        case "round_to" if own.endswith("char16"):
            return f"as_{own}(round_to_bytes({a}, {int(dtype is DType.S8)}))"
        case "round_to":
            low, high = (f"(float{width}){bound}.0f" for bound in dtype.bounds)
            whole = f"as_int{width}(fmin(fmax({a}, {low}), {high}) + {_WHOLE_NUMBERS})"
            return f"convert_{own}({whole} - as_int({_WHOLE_NUMBERS}))"
    if own == "float16" and source.itemsize == 1:
        return f"bytes_to_floats(as_uint4({a}), {int(source is DType.S8)})"
    if dtype is DType.F32 and source.itemsize <= 2:
        near = f"convert_int{width}({a}) + as_int({_WHOLE_NUMBERS})"
        return f"as_{own}({near}) - {_WHOLE_NUMBERS}"
    if dtype.is_float:
        return f"convert_{own}({a})"
    return f"as_{own}(convert_u{vector(integer_type(dtype.itemsize), width)}({a}))"  # it wraps


def _each(call: str, args: list[str], own: str, width: int) -> str:
    lanes = (call.format(*(f"{arg}.s{lane:x}" for arg in args)) for lane in range(width))
    return f"({own})({', '.join(lanes)})"


def _parameter(position: str, dtype: DType) -> str:
    """Structs hold only 32-bit fields, so each parameter takes two words."""
    kind = "floats" if dtype.is_float else "integers"
    low, high = (f"parameters->{kind}[{2 * int(position) + word}]" for word in (0, 1))
    if dtype.itemsize == 8:
        return f"as_{C_TYPES[dtype]}(upsample({high}, {low}))"
    return f"as_{'float' if dtype.is_float else 'int'}({low})"


def _literal(text: str, dtype: DType) -> str:
    if not dtype.is_float:
        return f"as_long({int(text) % 2**64}UL)"
    value = float(text)
    suffix = "f" if dtype is DType.F32 else ""
    return value.hex() + suffix if math.isfinite(value) else text.replace("inf", "INFINITY").upper()
