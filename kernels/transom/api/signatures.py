"""Each kernel as a Python signature and docstring, for its function and for that one's stub."""

from __future__ import annotations

import inspect
from typing import Any

from transom.ops.kernel import Kernel
from transom.ops.params import REQUIRED, Param
from transom.runtime.options import OPTIONS

_PYTHON_TYPES = {
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "string": "str",
    "null": "None",
}


class _Annotation(str):
    """An annotation that prints as it is written."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def signature_of(kernel: Kernel[Any]) -> inspect.Signature:
    """Inputs by position or name; params, outputs and options by name."""
    empty = inspect.Parameter.empty
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if optional else empty,
            annotation=_Annotation(
                ("Sequence[TensorLike]" if variadic else "TensorLike") + " | None" * optional
            ),
        )
        for name, _, optional, variadic, _ in kernel.inputs
    ]
    keywords = [
        *((p.name, p.default, _annotation(p)) for p in kernel.params),
        *((name, None, "OutputLike | None") for name in kernel.outputs),
        *((option.name, option.default, _annotation(option)) for option in OPTIONS),
    ]
    parameters += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=empty if default is REQUIRED else default,
            annotation=_Annotation(annotation),
        )
        for name, default, annotation in keywords
    ]
    return inspect.Signature(parameters, return_annotation=_Annotation(result_type_name(kernel)))


def result_type_name(kernel: Kernel[Any]) -> str:
    return (
        "Tensor" if len(kernel.outputs) == 1 else kernel.name.title().replace("_", "") + "Outputs"
    )


def docstring_of(kernel: Kernel[Any]) -> str:
    arguments = [
        *((declared.name, declared.doc) for declared in kernel.inputs),
        *((param.name, param.doc) for param in kernel.params),
        *((name, "A dtype, a Spec, or an array or Tensor to fill.") for name in kernel.outputs),
    ]
    listed = "\n".join(f"    {name}: {doc}" for name, doc in arguments)
    return f"{kernel.summary}\n\nArgs:\n{listed}"


def _annotation(param: Param) -> str:
    return _python_type(param.value_schema()) + " | None" * (param.default is None)


def _python_type(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    if "anyOf" in schema:
        return " | ".join(map(_python_type, schema["anyOf"]))
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return " | ".join(
        f"Sequence[{_python_type(schema['items'])}]" if kind == "array" else _PYTHON_TYPES[kind]
        for kind in kinds
    )
