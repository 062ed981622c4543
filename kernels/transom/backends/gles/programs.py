"""The shader programs. Shapes, strides and scales are uniforms, so these are all there are."""

from __future__ import annotations

import re
from enum import Enum, IntEnum, auto
from importlib import resources

GROUP_SIZE = 128
"""The largest work group that every ES 3.1 device has. product.comp's tile is laid out for it."""
MAX_AXES = 16
"""Rank 8, with room for the axes that batching, chunking and the shaders' own grids add."""

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Rule(IntEnum):
    """How finish.comp turns a total into a result."""

    SCALED = auto()
    EXTREME = auto()
    INDEX = auto()
    FLOAT = auto()
    INTEGER_MEAN = auto()
    F32_MEAN = auto()
    F64_MEAN = auto()
    REAL_SUM = auto()
    REAL_PRODUCT = auto()
    QUANTIZED_SUM = auto()
    QUANTIZED_MEAN = auto()
    QUANTIZED_PRODUCT = auto()


class Program(Enum):
    """A file in shaders/, and the macros that it is compiled with."""

    COPY = ("copy.comp",)
    FILL = ("fill.comp",)
    LOOKUP = ("lookup.comp",)
    LOOKUP_PAIRS = ("lookup_pairs.comp",)
    ADD_INTEGERS = ("add_integers.comp",)
    ADD_F32 = ("add_f32.comp",)
    ADD_F16 = ("add_f16.comp",)
    ADD_QUANTIZED8 = ("add_quantized8.comp",)
    QUANTIZED16 = ("quantized16.comp",)
    FOLD_INTEGERS = ("fold_integers.comp",)
    FOLD_FLOATS = ("fold_floats.comp",)
    FOLD_EXTREMES = ("fold_extremes.comp",)
    SUM_BYTES = ("sum_bytes.comp",)
    FINISH = ("finish.comp", *(f"{rule.name} {rule.value}u" for rule in Rule))
    OVERFLOWS = ("overflows.comp",)
    RUNNING_SUMS = ("running_sums.comp",)
    INTEGRAL_IMAGE = ("integral_image.comp",)
    PRODUCT = ("product.comp",)
    OUTPUT_STAGE = ("output_stage.comp",)
    OFFSET_CONTRIBUTION = ("offset_contribution.comp",)

    @property
    def source(self) -> str:
        name, *macros = self.value
        return assemble(f'#include "{name}"', *macros)


def assemble(body: str, *macros: str) -> str:
    """A whole GLSL ES 3.10 shader. Each file that `body` includes appears once."""
    seen = set()

    def expand(include: re.Match[str]) -> str:
        if include[1] in seen:
            return ""
        seen.add(include[1])
        text = resources.files(__package__).joinpath("shaders", include[1]).read_text("ascii")
        return _INCLUDE.sub(expand, text)

    macros = (f"GROUP_SIZE {GROUP_SIZE}", f"MAX_AXES {MAX_AXES}", *macros)
    lines = ["#version 310 es", "precision highp float;", "precision highp int;"]
    lines += [f"#define {macro}" for macro in macros]
    return "\n".join([*lines, _INCLUDE.sub(expand, body)])
