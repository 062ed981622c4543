"""Writes the files that derive from the kernel registry. `--check` only compares them."""

from __future__ import annotations

import itertools
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from transom.api.acl import equivalents
from transom.api.describe import arithmetic_text
from transom.api.families import FAMILIES, Family, family_of
from transom.api.signatures import docstring_of, result_type_name, signature_of
from transom.ops.kernel import Kernel, Types
from transom.ops.params import REQUIRED, Param
from transom.ops.registry import KERNELS

ROOT = Path(__file__).resolve().parents[1]

REFERENCE_HEAD = """\
# Kernel reference

<!-- Generated from the kernel definitions by `make docs`. -->

Shapes and axes are NumPy's. Every kernel takes strided inputs, empty tensors where NumPy gives an
answer, and rank up to 8 where rank is free. `GET /v1/kernels/{name}` adds which backends run each
type combination on a given server.

Every result has the same bits on every backend and instruction set, signed zeros included, which validate
reports as the promise `exact`. Only a NaN's sign and payload may differ. See [floats.md](floats.md).
"""  # noqa: E501

NOTATION = """\
## Notation

A quantized value means `s * (q - z)`: q is the stored value, s the scale and z the zero point. The
suffixes a, b and o mark the inputs and the output. Every float operator is one IEEE f32 operation
with its own rounding; nothing is fused except where `fma` is written.

| name | meaning |
|---|---|
| `sat`, `wrap` | Clamp to the output type; keep its low bits. |
| `rne`, `rha` | Round to nearest with ties to even; with ties away from zero. |
| `real(q)` | `float(q - z) * s` |
| `quantize(r)` | `sat(rne(r * (1 / so) + zo))` |

In a type table, each input may have any of the types in its cell. Where rows share their inputs, the
first gives the default output type. A quantized output that you say nothing about keeps the first input's
scale and zero point if that clips no possible result, and otherwise gets ones that hold them all. Name
its type without a scale, and it takes the first input's.
"""  # noqa: E501 - a table's row is one line

FAMILY_HEAD = """\
<!-- Generated from the kernel definitions by `make docs`. -->

The [kernel reference](../kernels.md) lists all the families, and explains the [notation](../kernels.md#notation).\
"""  # noqa: E501

ACL_HEAD = """\
# Coming from the Arm Compute Library

<!-- Generated from kernels/transom/api/acl.toml and the kernel definitions by `make docs`. -->

Each function of the Arm Compute Library (ACL) is one kernel here, or a few. The calls below are
functions of `transom`, and also methods of a [graph's](graphs.md) builder, which runs a composition
as one job. `transom kernels NEGather` prints a function's call, under its NE, CL or CPP name.

- Shapes and axes are NumPy's, so they run the other way from ACL's: its axis 0 is -1.
- Images are NHWC, with sizes `n, h, w, c`. For NCHW, give `layout`, or else `transpose` first.
- A type that a kernel lacks goes through `cast`, or `dequantize` and `quantize`. There is no u64.
- A default output never clips or wraps. Name `out` to get ACL's type and quantization.
- `validate` is here too, and there is no `configure`: a call is planned on first use.

Each kernel's section in [kernels.md](kernels.md) says where its arithmetic departs from ACL's.

Users of PyTorch meet these differences too:

| PyTorch | transom |
| --- | --- |
| `hardsigmoid` | `activation` with `function="hard_sigmoid", alpha=1/6`; the default is ONNX's 0.2. |
| `conv_transpose2d`'s weights, [I, O, KH, KW] | [O, KH, KW, I]: transpose with axes [1, 2, 3, 0], not flipped. With groups, do so for each group, and concatenate. |
| `pad`'s modes `replicate` and `circular` | `edge` and `wrap`. `widths` starts at the first axis, not the last. |
| `grid_sample`'s `mode`, and `padding_mode` of `zeros` or `border` | `interpolation`, and `border` of `constant` or `replicate`. |
"""  # noqa: E501

STUB_HEAD = """\
# Generated from the kernel definitions by `make docs`.
# fmt: off
# ruff: noqa
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from transom.core.dtypes import DTypeLike, HostArray
from transom.core.spec import Spec
from transom.core.tensor import Tensor

TensorLike: TypeAlias = Tensor | ArrayLike
OutputLike: TypeAlias = DTypeLike | Spec | Tensor | HostArray
"""


def kernel_index() -> str:
    sections = [REFERENCE_HEAD.rstrip()]
    for family in FAMILIES:
        index = [(_link(kernel.name), kernel.summary) for kernel in _members(family)]
        sections += [f"## {family.title}", _table(("kernel", "result"), index)]
    return "\n\n".join([*sections, NOTATION])


def family_page(family: Family) -> str:
    sections = [f"# {family.title}", FAMILY_HEAD]
    for kernel in _members(family):
        sections += _kernel_sections(kernel)
    return "\n\n".join(sections) + "\n"


def acl_page() -> str:
    sections = [ACL_HEAD.rstrip()]
    for topic, rows in itertools.groupby(equivalents(), lambda row: row.topic):
        table = [
            (
                ", ".join(row.functions),
                "<br>".join(f"`{line.strip()}`" for line in row.code.splitlines()),
                ", ".join(map(_link, dict.fromkeys(row.kernels))),
            )
            for row in rows
        ]
        sections += [f"## {topic}", _table(("ACL", "transom", "kernels"), table)]
    return "\n\n".join(sections) + "\n"


def function_stubs() -> str:
    names = "".join(f'    "{name}",\n' for name in sorted(KERNELS))
    blocks = [STUB_HEAD.rstrip(), f"__all__ = [\n{names}]"]
    for kernel in KERNELS.values():
        if len(kernel.outputs) > 1:
            fields = "".join(
                f"\n    {name}: Tensor" + "  # type: ignore[assignment]" * hasattr(tuple, name)
                for name in kernel.outputs
            )
            blocks.append(f"class {result_type_name(kernel)}(NamedTuple):{fields}")
        docstring = textwrap.indent(f'"""{docstring_of(kernel)}\n"""', "    ")
        blocks.append(f"def {kernel.name}{signature_of(kernel)}:\n{docstring}")
    return "\n\n".join(blocks) + "\n"


def _members(family: Family) -> list[Kernel[Any]]:
    return [kernel for kernel in KERNELS.values() if family_of(kernel) is family]


def _link(name: str) -> str:
    return f"[{name}](kernels/{family_of(KERNELS[name]).page}.md#{name})"


def _kernel_sections(kernel: Kernel[Any]) -> Iterator[str]:
    yield from (f"## {kernel.name}", kernel.summary)
    inputs = [
        (f"`{name}`", "tensor list" if variadic else "tensor", "none" if optional else "", doc)
        for name, doc, optional, variadic, _ in kernel.inputs
    ]
    params = [(f"`{p.name}`", _values(p), _default(p), p.doc) for p in kernel.params]
    yield _table(("argument", "values", "default", "meaning"), inputs + params)
    yield arithmetic_text(kernel).replace("](", "](../")
    conditions = list(dict.fromkeys(name for row in kernel.types for name in row.when))
    columns = [*conditions, *(declared.name for declared in kernel.inputs), *kernel.outputs]
    yield _table(columns, _type_rows(kernel.types, conditions))
    notes = [f"- Differs: {text}" for text in kernel.acl.differences]
    notes += [f"- Adds: {text}" for text in kernel.acl.extensions]
    origin = f"In the Arm Compute Library (ACL): {kernel.acl.function} ({kernel.acl.version})."
    yield "\n".join([origin, "", *notes]).rstrip()


def _type_rows(rows: Sequence[Types], conditions: Sequence[str]) -> list[list[str]]:
    """The table, with rows merged where they differ in a single input."""
    table = [
        [
            *(", ".join(row.when.get(name, ("any",))) for name in conditions),
            *map(str, row.inputs + row.outputs),
        ]
        for row in rows
    ]
    for column in reversed(range(len(conditions), len(conditions) + len(rows[0].inputs))):
        merged: dict[tuple[str, ...], list[str]] = {}
        for cells in table:
            first = merged.setdefault((*cells[:column], *cells[column + 1 :]), cells)
            if first is not cells:
                first[column] += f", {cells[column]}"
        table = list(merged.values())
    return table


def _values(param: Param) -> str:
    schema = param.value_schema()
    if "enum" in schema:
        return ", ".join(schema["enum"])
    kinds = schema.get("type", "array")
    text = " or ".join(kinds) if isinstance(kinds, list) else kinds
    bounded = abs(schema.get("minimum", 2**31)) < 2**31
    return text + (f", {schema['minimum']} to {schema['maximum']}" if bounded else "")


def _default(param: Param) -> str:
    if param.default is REQUIRED:
        return ""
    return str(param.schema().get("default", "none")).lower()


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in cells) + " |" for cells in lines
    )


def main() -> int:
    wanted = {
        ROOT / "docs/acl.md": acl_page(),
        ROOT / "docs/kernels.md": kernel_index(),
        **{ROOT / f"docs/kernels/{each.page}.md": family_page(each) for each in FAMILIES},
        ROOT / "kernels/transom/api/functions.pyi": function_stubs(),
    }
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    for path in stale:
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run `make docs`")
        else:
            path.write_text(wanted[path])
    return int("--check" in sys.argv and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
