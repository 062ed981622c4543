"""The families into which the docs and the benchmarks sort the kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

from transom.ops.kernel import Kernel


class Family(NamedTuple):
    page: str
    title: str
    modules: tuple[str, ...]
    """Those under `ops` that define its kernels. The most specific one counts."""


FAMILIES = (
    Family("elementwise", "Element-wise", ("elementwise",)),
    Family("reductions", "Reductions", ("reduce",)),
    Family("indexing", "Shapes and indexing", ("indexing",)),
    Family("products", "Products and transforms", ("linalg",)),
    Family("layers", "Network layers", ("nn",)),
    Family("recurrent", "Recurrent layers", ("recurrent",)),
    Family("pixels", "Pixels and colour", ("vision",)),
    Family("filters", "Image filters", ("vision.linear_filters", "vision.rank_filter")),
    Family("geometry", "Resizing and warping", ("vision.resize", "vision.remap", "vision.grid")),
    Family("features", "Edges, corners and motion", ("vision.features",)),
    Family("boxes", "Boxes", ("vision.box", "vision.roi", "vision.crop", "indexing.suppression")),
)


def family_of(kernel: Kernel[Any]) -> Family:
    module = type(kernel).__module__.removeprefix("transom.ops.")
    matches = ((len(m), each) for each in FAMILIES for m in each.modules if module.startswith(m))
    return max(matches)[1]
