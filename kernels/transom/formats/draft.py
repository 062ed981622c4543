"""A request put together from a body and a query string, either of which may say anything."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import TEXT_HINT, parse_dtype
from transom.core.long_list import LongList
from transom.core.request import Operand, OutputRequest, Request
from transom.core.scalars import as_float, as_list, as_number
from transom.core.spec import Spec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import (
    Error,
    InvalidParamsError,
    MalformedBodyError,
    UnknownFieldError,
    quote,
    suggest,
)
from transom.formats.allowance import Allowance
from transom.formats.msgpack import STRUCT_HINT
from transom.formats.tensors import (
    FIELD_NAMES,
    Fields,
    Ref,
    admit_as_list,
    match_fields,
    read_tensor,
)
from transom.ops.hints import say_missing
from transom.ops.kernel import MAX_VARIADIC_INPUTS, Kernel
from transom.ops.params import match_names
from transom.runtime.options import OPTIONS

Slot: TypeAlias = tuple[str, int | None]
"""An input's name, and an index if it is one tensor of a variadic input."""

_SECTIONS = ("inputs", "params", "outputs", "options")
_OUTPUT_FIELDS = ("dtype", "scale", "zero_point", "shape", "axis")
_QUERY_FIELDS = tuple(name for name in FIELD_NAMES if name != "data")
_OPTIONS = {option.name: option for option in OPTIONS}
_INDEXED = re.compile(r"(.*)\.([0-9]{1,9})")
_POSITIONAL = re.compile(r"arr_(0|[1-9][0-9]{0,8})")


class Parsed(NamedTuple):
    """A request, and the inputs in it that have yet to be fetched from a store."""

    request: Request
    refs: dict[Slot, str]

    def resolve(self, stored: Mapping[str, Tensor]) -> Request:
        """The request with each of `refs` replaced by the tensor of that id."""
        inputs: Any = self.request.inputs
        for (name, index), stored_id in self.refs.items():
            holder, key = (inputs, name) if index is None else (inputs[name], index)
            holder[key] = stored[stored_id]
        return self.request


class Draft:
    """Gathers what is said about one call of `kernel`. Saying a thing twice, differently, fails."""

    def __init__(self, kernel: Kernel[Any], allowance: Allowance) -> None:
        self._kernel = kernel
        self._allowance = allowance
        self._inputs = {declared.name: declared for declared in kernel.inputs}
        self._declared = dict(zip(self._inputs, kernel.declared, strict=False))
        self._params = {param.name: param for param in kernel.params}
        self._tensors: dict[Slot, Fields] = {}
        self._outputs: dict[str, Fields] = {}
        self._param_values: dict[str, Any] = {}
        self._option_values: dict[str, Any] = {}

    @property
    def has_inputs(self) -> bool:
        return bool(self._tensors)

    def is_input(self, label: str) -> bool:
        return self._find_slot(label) is not None

    def add_query(self, pairs: Iterable[tuple[str, Any]]) -> None:
        """Take params, options, tensor fields and typed-out inputs by their keys."""
        for key, value in pairs:
            if name := _lookup(key, self._params):
                self._set_param(name, value)
            elif name := _lookup(key, _OPTIONS):
                self._set_option(name, value)
            elif name := _lookup(key, self._kernel.outputs):
                self._add_output(name, value)
            elif self.is_input(key) and (written := _as_written(value)) is not None:
                self.add_tensor(key, written)
            else:
                self._set_field(key, value)

    def add_document(self, document: object) -> None:
        """Take a decoded msgpack or JSON body."""
        if not isinstance(document, dict):
            raise MalformedBodyError(
                f"the body must be a map with inputs, not {quote(document)}", _map_hint(document)
            )
        sections = self._match_sections(document)
        for name, value in match_names("input", self._inputs, sections.get("inputs", {})).items():
            if not self._inputs[name].variadic:
                self._add_tensor((name, None), value)
                continue
            listed = value if isinstance(value, list | LongList) else [value]
            for index, each in enumerate(listed):
                self._add_tensor(_checked_slot(name, index), each)
        if "params" in sections:
            for name, value in match_names("param", self._params, sections["params"]).items():
                self._set_param(name, value)
        if "options" in sections:
            for name, value in match_names("option", _OPTIONS, sections["options"]).items():
                self._set_option(name, value)
        if "outputs" in sections:
            outputs = match_names("output", self._kernel.outputs, sections["outputs"])
            for name, value in outputs.items():
                self._add_output(name, value)

    def add_tensor(self, label: str, value: object) -> None:
        """Take a tensor's fields, or its bare data, under a label such as `a` or `tensors.0`."""
        slot = self._find_slot(label)
        if slot is None:
            raise UnknownFieldError(f"unknown input {quote(label)}", suggest(label, self._inputs))
        slot = self._own_slot(slot)
        if "data" in self._tensors.get(slot, ()):
            raise InvalidParamsError(f"input {_label(slot)} is given twice", "give it once")
        self._add_tensor(slot, value)

    def add_files(self, files: Iterable[tuple[str, object]]) -> None:
        """Take arrays by their inputs' names, or as `arr_0`, `arr_1`, ... in the kernel's order."""
        numbered: list[tuple[int, object]] = []
        for name, array in files:
            if (match := _POSITIONAL.fullmatch(name)) and name not in self._inputs:
                numbered.append((int(match[1]), array))
            else:
                self.add_tensor(name, array)
        numbered.sort(key=lambda entry: entry[0])
        if [number for number, _ in numbered] != list(range(len(numbered))):
            raise InvalidParamsError(
                "the arr_N members skip or repeat a number", "number them from arr_0, or name them"
            )
        self.add_in_order([array for _, array in numbered])

    def add_in_order(self, values: Sequence[object]) -> None:
        """Take tensors for the inputs that have neither data nor a ref yet."""
        slots = list(itertools.islice(self._free_slots(self._inputs), len(values)))
        if len(slots) < len(values):
            raise InvalidParamsError(
                f"there are {len(values)} unnamed arrays for {len(slots)} remaining inputs",
                f"{self._kernel.name} takes {', '.join(self._inputs)}",
            )
        for slot, value in zip(slots, values, strict=True):
            self._add_tensor(slot, value)

    def add_only_file(self, file: object) -> None:
        """Take the file for the one input that the query string leaves open."""
        self.add_in_order([file])
        needed = (each.name for each in self._kernel.inputs if not (each.optional or each.variadic))
        if missing := [name for name in needed if (name, None) not in self._tensors]:
            raise InvalidParamsError(
                f"{say_missing(missing)}: a body that is one file holds one input",
                f"send them all as multipart or npz, or name a stored tensor by {missing[0]}.ref=",
            )

    def finish(self, *, base64: bool = False) -> Parsed:
        """Check and convert the tensors. `base64` says that text stands for bytes, as in JSON."""
        inputs: dict[str, Any] = {}
        refs: dict[Slot, str] = {}
        for slot, fields in self._ordered_tensors():
            checkpoint()
            name, index = slot
            declared = self._declared.get(name)
            is_spec = "data" not in fields and "ref" not in fields
            if declared and is_spec and _is_implied(fields.get("dtype"), declared):
                fields["dtype"] = declared.dtype.dtype.name
            try:
                tensor: Operand | Ref = read_tensor(fields, self._allowance, base64=base64)
            except Error as error:
                raise error.within(_label(slot)) from None
            if isinstance(tensor, Ref):
                refs[slot] = tensor.id
            elif declared and isinstance(tensor, Tensor) and tensor._was_bool:
                self._allowance.reserve(tensor.size * declared.dtype.itemsize)
            if index is None:
                inputs[name] = tensor
            else:
                inputs.setdefault(name, []).append(tensor)
        outputs = {}
        for name, fields in self._outputs.items():
            try:
                outputs[name] = OutputRequest.parse(**fields)
            except Error as error:
                raise error.within(name) from None
        return Parsed(Request(inputs, self._param_values, outputs, self._option_values), refs)

    def _ordered_tensors(self) -> Iterator[tuple[Slot, Fields]]:
        for name, declared in self._inputs.items():
            if not declared.variadic:
                if (name, None) in self._tensors:
                    yield (name, None), self._tensors[name, None]
                continue
            common = self._tensors.get((name, None), {})  # `tensors.scale=` speaks of them all
            count = sum(other == name and index is not None for other, index in self._tensors)
            for slot in ((name, index) for index in range(count)):
                if slot not in self._tensors:
                    raise InvalidParamsError(
                        f"input {_label(slot)} is missing",
                        "number the tensors from 0, without gaps",
                    )
                merge_fields(_label(slot), self._tensors[slot], common)
                yield slot, self._tensors[slot]

    def _match_sections(self, document: dict[Any, Any]) -> dict[str, dict[Any, Any]]:
        try:
            sections = match_names("field", _SECTIONS, document)
        except UnknownFieldError as error:
            known: list[Any] = [self._inputs, self._params, self._kernel.outputs, _OPTIONS]
            homes = zip(_SECTIONS, known, strict=True)
            key = next(key for key in document if str(key).lower() not in _SECTIONS)
            if home := next((section for section, names in homes if key in names), None):
                error.hint = f"put {quote(key)} under {home}"
            raise
        for name, section in sections.items():
            is_empty = isinstance(section, list) and not section  # as PHP and Lua write {}
            if not (isinstance(section, dict) or is_empty):
                raise InvalidParamsError(
                    f"{name} must be a map by name, not {quote(section)}", _map_hint(section)
                )
        return {name: section for name, section in sections.items() if section}

    def _own_slot(self, slot: Slot) -> Slot:
        """Data or a ref under a variadic input's bare name is its next tensor."""
        is_bare = slot[1] is None and self._inputs[slot[0]].variadic
        return next(self._free_slots([slot[0]])) if is_bare else slot

    def _free_slots(self, names: Iterable[str]) -> Iterator[Slot]:
        for name in names:
            variadic = self._inputs[name].variadic
            slots = (_checked_slot(name, i) for i in itertools.count())
            for slot in slots if variadic else [(name, None)]:
                fields = self._tensors.get(slot, ())
                if "data" not in fields and "ref" not in fields:
                    yield slot

    def _find_slot(self, label: str) -> Slot | None:
        if name := _lookup(label, self._inputs) or _lookup(label.removesuffix("[]"), self._inputs):
            return name, None
        indexed = _INDEXED.fullmatch(label)
        if indexed and (name := _lookup(indexed[1], self._inputs)) and self._inputs[name].variadic:
            return _checked_slot(name, int(indexed[2]))
        return None

    def _set_field(self, key: str, value: object) -> None:
        if self.is_input(key):
            raise UnknownFieldError(
                f"input {quote(key)} is given as text that is neither a number nor a JSON list",
                "send it as a file (curl -F NAME=@FILE), or name a stored tensor by NAME.ref=",
            )
        owner, _, field = key.rpartition(".")
        if slot := self._find_slot(owner):
            if field.lower() == "ref":
                slot = self._own_slot(slot)
            self._add_tensor(slot, match_names("tensor field", _QUERY_FIELDS, {field: value}))
        elif output := _lookup(owner, self._kernel.outputs):
            self._add_output(output, {field: value})
        else:
            keys = [*self._params, *_OPTIONS]
            keys += [f"{name}.{each}" for name in self._kernel.outputs for each in _OUTPUT_FIELDS]
            keys += [f"{name}.{each}" for name in self._inputs for each in _QUERY_FIELDS]
            raise UnknownFieldError(f"unknown query key {quote(key)}", suggest(key, keys))

    def _add_tensor(self, slot: Slot, value: object) -> None:
        try:
            fields = match_fields(value, self._allowance)
        except Error as error:
            raise error.within(_label(slot)) from None
        if self._tensors.setdefault(slot, fields) is not fields:
            merge_fields(_label(slot), self._tensors[slot], fields)

    def _add_output(self, name: str, value: object) -> None:
        given = value if isinstance(value, dict) else {"dtype": value}
        fields = match_names("output field", _OUTPUT_FIELDS, given)
        merge_fields(
            name, self._outputs.setdefault(name, {}), match_fields(fields, self._allowance)
        )

    def _set_param(self, name: str, value: object) -> None:
        self._set(self._param_values, name, value, self._params[name].parse)

    def _set_option(self, name: str, value: object) -> None:
        self._set(self._option_values, name, value, _OPTIONS[name].parse)

    def _set(
        self, values: dict[str, Any], name: str, value: object, parse: Callable[[object], object]
    ) -> None:
        if isinstance(value, np.ndarray):
            admit_as_list(value, self._allowance)
        if name in values and parse(values[name]) != parse(value):
            raise _conflict(name, values[name], value)
        values[name] = value


def _as_written(value: object) -> object:
    """The number or JSON list that a key's text spells, if either. 1,5 might be meant as 1.5."""
    is_list = isinstance(value, str) and value.lstrip().startswith("[")
    return as_list(value) if is_list else as_number(value)


def _map_hint(given: object) -> str:
    hint = 'write {"inputs": {NAME: TENSOR}, "params": {NAME: VALUE}}'
    if isinstance(given, str):
        return f"{hint}; {TEXT_HINT}"
    return f"{hint}; in msgpack, {STRUCT_HINT}" if isinstance(given, list) else hint


def _is_implied(dtype: object, declared: Spec) -> bool:
    """Whether a run would give data of this type, or of none, the type that a graph declares."""
    return dtype is None or (str(dtype) == "bool" and not declared.dtype.is_quantized)


def _lookup(key: str, names: Collection[str]) -> str | None:
    """The declared name that `key` spells, in any letter case."""
    if key in names:
        return key
    folded = key.lower()
    matches = [name for name in names if name.lower() == folded]
    return matches[0] if len(matches) == 1 else None


def _label(slot: Slot) -> str:
    return slot[0] if slot[1] is None else f"{slot[0]}.{slot[1]}"


def _checked_slot(name: str, index: int) -> Slot:
    if index >= MAX_VARIADIC_INPUTS:
        raise InvalidParamsError(
            f"input {name} has too many tensors", f"it takes at most {MAX_VARIADIC_INPUTS}"
        )
    return name, index


def merge_fields(label: str, fields: Fields, more: Fields) -> None:
    for name, value in more.items():
        if name in fields and _meaning(name, fields[name]) != _meaning(name, value):
            raise _conflict(f"{label}.{name}", fields[name], value)
        fields.setdefault(name, value)


def _meaning(field: str, value: object) -> object:
    """A field's value in a form that is the same however it was spelt."""
    if field == "dtype":
        return parse_dtype(value)
    if field in ("mode", "ref"):
        return str(value).lower()
    listed = as_list(value)
    numbers = [as_float(each) for each in ([value] if listed is None else listed)]
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float32 if field == "scale" else np.float64).tolist()


def _conflict(key: str, first: object, second: object) -> InvalidParamsError:
    return InvalidParamsError(
        f"{key} is given twice, as {quote(first)} and {quote(second)}", "give it once"
    )
