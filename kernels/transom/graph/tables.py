"""Saying so when a graph fails because its inputs reach past one of its constant tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import repeat

from transom.errors import Error
from transom.graph.sizes import OpenSize, Size
from transom.graph.structure import Node, Structure


def explain_shapes(
    error: Error, structure: Structure, failed: Node, length: Callable[[OpenSize], Size]
) -> None:
    """A slice of a table is clipped to it, so the node that fails is a later one."""
    sources = set(failed.inputs)
    for node in reversed(structure.nodes):
        if sources.isdisjoint(node.outputs):
            continue
        sources.update(node.inputs)
        if node.kernel.name != "slice" or node.inputs[0] not in structure.constants:
            continue
        stops, shape = node.params["stop"], structure.constants[node.inputs[0]].shape
        for stop, size in zip(
            stops if isinstance(stops, tuple) else repeat(stops), shape, strict=False
        ):
            wanted = length(stop) if isinstance(stop, OpenSize) else 0
            if isinstance(wanted, int) and wanted > size:
                error.hint = (
                    f"the sequence has {wanted:,} positions, and the model's table, which "
                    f"{node.label} reads, has {size:,}; shorten it, or send it in pieces"
                )
                return


def explain_index(error: Error, structure: Structure) -> None:
    if error.detail.startswith(tuple(f"{node.label}:" for node in _look_ups(structure))):
        error.hint = (
            f"{error.hint}; x is one of the model's tables, so the sequence may be longer than it "
            "has positions for, or an id may lie outside its vocabulary"
        )


def _look_ups(structure: Structure) -> Iterable[Node]:
    gathers = (node for node in structure.nodes if node.kernel.name == "gather")
    return (node for node in gathers if node.inputs[0] in structure.constants)
