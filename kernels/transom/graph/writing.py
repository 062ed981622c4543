"""From a graph to its description, and to its canonical form."""

from __future__ import annotations

import base64
import itertools
import json
import math
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from transom.core import mapped
from transom.core.ids import file_id, tensor_id
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import InvalidGraphError, InvalidParamsError
from transom.formats import msgpack
from transom.formats.allowance import Pieces
from transom.formats.layout import bytes_of
from transom.graph.cuts import is_deferred
from transom.graph.size_format import write_size
from transom.graph.sizes import OpenSize
from transom.graph.structure import Node, Structure
from transom.ops.absent import ABSENT

_MAGIC = b"transom graph 1\n"


def describe(structure: Structure, write_constant: Callable[[Tensor], Any]) -> dict[str, Any]:
    """The description. It states every type, so its id holds whatever the kernels' defaults are."""
    _require_describable(structure)
    names = _value_names(structure)
    constants = {names[v]: write_constant(each) for v, each in _constants(structure).items()}
    return {
        "inputs": {name: structure.specs[v].to_dict() for name, v in structure.inputs.items()},
        "constants": constants,
        "nodes": [
            _describe_node(structure, node, names)
            for node in structure.nodes
            if names[node.outputs[0]] not in structure.inputs  # listing the input implies its copy
        ],
        "outputs": list(structure.outputs),
        **({"booleans": sorted(structure.booleans)} if structure.booleans else {}),
    }


def save(structure: Structure, path: Path) -> None:
    """The file is replaced in one step, so a reader never finds half of it."""
    pieces: Pieces
    if path.suffix.lower() == ".onnx":
        raise InvalidParamsError("a graph is not saved as ONNX", "name a .msgpack or .json file")
    if path.suffix.lower() == ".json":
        pieces = [json.dumps(describe(structure, _in_base64)).encode()]
    else:
        pieces = msgpack.encode_views(describe(structure, lambda tensor: tensor))
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(mapped.slices(pieces))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _in_base64(tensor: Tensor) -> dict[str, Any]:
    return {**tensor.to_dict(), "data": base64.b64encode(bytes_of(tensor.numpy())).decode()}


def graph_id(structure: Structure) -> str:
    return file_id(canonical_form(structure))


def canonical_form(structure: Structure) -> bytes:
    """The bytes behind the id, as docs/graphs.md lays them out. They must never change."""
    _require_describable(structure)
    terms: dict[int, Any] = {value: index for index, value in enumerate(structure.inputs.values())}
    terms |= {value: tensor_id(tensor) for value, tensor in _constants(structure).items()}
    nodes = []
    for index, node in enumerate(_depth_first(structure)):
        checkpoint()
        terms |= {value: [index, position] for position, value in enumerate(node.outputs)}
        types = [_type(structure, value) for value in node.outputs]
        reads = list(map(terms.get, node.inputs))
        nodes.append([node.kernel.name, reads, _params(node, terms), types])
    form: list[Any] = [
        [[name, structure.specs[value].to_dict()] for name, value in structure.inputs.items()],
        nodes,
        [[name, terms[value]] for name, value in structure.outputs.items()],
    ]
    if structure.booleans:
        form.append(sorted(structure.booleans))
    return _MAGIC + json.dumps(form, sort_keys=True, separators=(",", ":")).encode()


def _require_describable(structure: Structure) -> None:
    for node in filter(is_deferred, structure.nodes):
        raise InvalidGraphError(
            f"{node.label} is planned as the graph runs, which no description can say",
            "give the client or the server the ONNX file itself",
        )


def _constants(structure: Structure) -> dict[int, Tensor]:
    """An absent input has no name and no id: it is left out of a description, and null in an id."""
    return {value: each for value, each in structure.constants.items() if each.spec is not ABSENT}


def _depth_first(structure: Structure) -> list[Node]:
    """The nodes in an order that does not depend on how they were listed."""
    makers = {value: node for node in structure.nodes for value in node.outputs}
    ordered: dict[Node, None] = {}
    stack = [(makers[value], False) for value in reversed(list(structure.outputs.values()))]
    while stack:
        node, expanded = stack.pop()
        if expanded or node in ordered:
            ordered.setdefault(node)
            continue
        stack.append((node, True))
        reads = reversed((*node.inputs, *node.measured))
        stack += [(makers[value], False) for value in reads if value in makers]
    return list(ordered)


def _value_names(structure: Structure) -> dict[int, str]:
    names = {value: name for name, value in [*structure.inputs.items(), *structure.outputs.items()]}
    taken = set(names.values())
    fresh = (name for n in itertools.count() if (name := f"v{n}") not in taken)
    for value in [*_constants(structure), *(v for node in structure.nodes for v in node.outputs)]:
        if value not in names:
            known = structure.names.get(value)
            names[value] = next(fresh) if known is None or known in taken else known
            taken.add(names[value])
    return names


def _describe_node(structure: Structure, node: Node, names: Mapping[int, str]) -> dict[str, Any]:
    kernel, reads = node.kernel, list(map(names.get, node.inputs))
    given = [reads] if reads and kernel.inputs[0].variadic else reads
    results = zip(kernel.outputs, node.outputs, strict=True)
    return {
        **({} if node.name is None else {"name": node.name}),
        "kernel": kernel.name,
        "inputs": {
            slot.name: name for slot, name in zip(kernel.inputs, given, strict=False) if name
        },
        "params": _params(node, names),
        "outputs": {key: {"name": names[v], **_type(structure, v)} for key, v in results},
    }


def _type(structure: Structure, value: int) -> dict[str, Any]:
    return {key: v for key, v in structure.specs[value].to_dict().items() if key != "shape"}


def _params(node: Node, names: Mapping[int, Any]) -> dict[str, Any]:
    """The params that differ from their defaults, so that a param added later changes no id."""
    return {
        param.name: _plain(node.params[param.name], names)
        for param in node.kernel.params
        if repr(node.params[param.name]) != repr(param.default)
    }


def _plain(value: object, names: Mapping[int, Any]) -> object:
    if isinstance(value, OpenSize):
        return write_size(value, names)
    if isinstance(value, tuple):
        return [_plain(entry, names) for entry in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
