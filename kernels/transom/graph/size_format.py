"""Open sizes in descriptions: `{"dim": ["x", 0]}`, and `{"add": [...]}` and the like of sizes."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from transom.errors import InvalidGraphError, quote
from transom.graph.sizes import FUNCTIONS, Applied, Dimension, OpenSize, Size, Sizes
from transom.graph.structure import check_name
from transom.ops.params import normalise_axis

_DEEPEST = 32
_HINT = f'write {{"dim": [NAME, AXIS]}}, or one of {", ".join(FUNCTIONS)} with a list of sizes'


def write_size(size: Size, names: Mapping[int, Any]) -> Any:
    """The one form of a size. `names` says how to refer to each value."""

    def joined(function: str, parts: list[Any]) -> Any:
        return parts[0] if len(parts) == 1 else {function: sorted(parts, key=json.dumps)}

    def written(atom: Dimension | Applied) -> Any:
        if isinstance(atom, Dimension):
            return {"dim": [names[atom.value], atom.axis]}
        return {atom.function: [write_size(atom.a, names), write_size(atom.b, names)]}

    if not isinstance(size, OpenSize):
        return size
    terms = []
    for powers, factor in size.terms.items():
        factors = [written(atom) for atom, power in powers for _ in range(power)]
        terms.append(joined("mul", factors if factors and factor == 1 else [*factors, factor]))
    return joined("add", terms)


def measured_names(param: object, depth: int = 0) -> Iterator[str]:
    """The values whose sizes a described param uses. It checks the form for `read_sizes`."""
    if depth > _DEEPEST:
        raise InvalidGraphError(f"a param is nested more than {_DEEPEST} deep")
    if isinstance(param, Mapping):
        parts: Any
        [(function, parts)] = param.items() if len(param) == 1 else [("", None)]
        is_list = isinstance(parts, list | tuple) and len(parts) > 1
        if is_list and function == "dim" and [type(part) for part in parts] == [str, int]:
            yield check_name(parts[0])
            return
        if not (is_list and function in FUNCTIONS and all(map(_is_size, parts))):
            raise InvalidGraphError(f"{quote(param)} is not a size", _HINT)
        param = parts
    for entry in param if isinstance(param, list | tuple) else ():
        if isinstance(entry, Mapping | list | tuple):
            yield from measured_names(entry, depth + 1)


def read_sizes(param: Any, shapes: Mapping[str, Sizes] | None) -> Any:
    """A described param with its sizes worked out, or as 1 while the shapes are unknown."""
    if isinstance(param, list | tuple):
        return [read_sizes(entry, shapes) for entry in param]
    if not isinstance(param, Mapping):
        return param
    if shapes is None:
        return 1
    [(function, parts)] = param.items()
    if function == "dim":
        shape = shapes[parts[0]]
        return shape[normalise_axis(parts[1], len(shape))]
    return functools.reduce(FUNCTIONS[function], read_sizes(parts, shapes))


def _is_size(part: object) -> bool:
    return type(part) is int or isinstance(part, Mapping)
