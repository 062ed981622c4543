"""Which of the tables' rows the first screen sums up."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from bench.harness import LARGE_BYTES
from bench.publish.tables import Row, markdown
from transom.api.families import FAMILIES, Family, family_of
from transom.ops.registry import KERNELS

Tables: TypeAlias = Mapping[str, Sequence[Row]]

_PICTURES = ("pixels", "filters", "geometry", "features")
_ORT = "ONNX Runtime"


def groups(tables: Tables) -> dict[str, list[float]]:
    """The chart's lines, each with its cases' ratios to their fastest peers."""
    lines = {
        **{
            family.title: [row for row in _large(tables) if _family(row) == family]
            for family in FAMILIES
        },
        "Image classifiers": tables["models"],
        "Text, vision and speech models": tables["served"],
    }
    return {label: [row.ratio() for row in rows] for label, rows in lines.items()}


def table(tables: Tables) -> str:
    def ratios(name: str, *cases: str, peer: str = "") -> str:
        found = (next(row for row in tables[name] if case in row.case) for case in cases)
        return "; ".join(f"{row.ratio(peer):.2f}" for row in found)

    large = _large(tables)
    behind = [row for row in large if row.ratio() < 1]
    pictures = [row for row in large if _family(row).page in _PICTURES]
    models = [row for row in tables["served"] if "," not in row.case]  # those of one shape
    rows = (
        (
            f"{len(large)} kernel cases from {LARGE_BYTES // 1000} KB up",
            "The fastest of OpenCV, ONNX Runtime, NumPy and PyTorch",
            _mean(large),
        ),
        (
            f"The {len(pictures)} of them on pictures",
            "OpenCV, or Pillow's filters",
            _mean(pictures),
        ),
        (f"The {len(behind)} of them that are behind", "The fastest", _mean(behind)),
        ("Adding two 4x4 arrays", "NumPy", ratios("kernels", "tiny call")),
        (f"{len(models)} cases of text, vision and speech models", _ORT, _mean(models, _ORT)),
        (
            "MiniLM at a new length on every call; SmolLM2 decoding",
            _ORT,
            ratios("served", "new length", "smollm2, decoding", peer=_ORT),
        ),
        (
            "int8 ResNet-18; int8 MobileNetV2; f32 ResNet-50",
            "The faster of OpenVINO and ONNX Runtime",
            ratios("models", "int8 ResNet-18", "int8 MobileNetV2", "f32 ResNet-50"),
        ),
        (
            "Over HTTP: MiniLM for 16 callers; a JPEG's top five classes",
            "ONNX Runtime behind FastAPI",
            ratios("http", "minilm", "JPEG"),
        ),
        (
            "Over HTTP: adding two 1080p frames; two of 32x32",
            "NVIDIA Triton's Python backend, which is ahead on small requests",
            ratios("http", "wrk add u8 1080", "wrk add u8 32x32", peer="Triton"),
        ),
        (
            "A 4096-cubed product on an NVIDIA GPU: int8; f32",
            "PyTorch",
            ratios("gpu", "gemmlowp 4096", "gemm f32 4096"),
        ),
    )
    return markdown(("work", "peer", "ratio"), rows)


def _large(tables: Tables) -> list[Row]:
    return [row for row in tables["kernels"] if row.nbytes >= LARGE_BYTES]


def _family(row: Row) -> Family:
    return family_of(KERNELS[row.case.split()[0]])


def _mean(rows: Iterable[Row], peer: str = "") -> str:
    ratios = [row.ratio(peer) for row in rows]
    return f"mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
