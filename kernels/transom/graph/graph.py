"""The public graph."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom.core.devices import BACKENDS
from transom.core.locks import cached_property
from transom.core.request import Operand, Request
from transom.core.spec import Spec
from transom.core.tensor import Booleans, Tensor, as_tensor
from transom.errors import Error, InvalidGraphError, InvalidParamsError, quote
from transom.graph import writing
from transom.graph.cuts import refusals
from transom.graph.kernel import GraphKernel
from transom.graph.structure import Structure
from transom.ops.absent import ABSENT
from transom.ops.kernel import Kernel
from transom.runtime import planner
from transom.runtime.arguments import as_operand
from transom.runtime.python_calls import make_job
from transom.runtime.scheduler import Scheduler, default_scheduler
from transom.runtime.verdict import Verdict, judge

_dropped: deque[Kernel[Any]] = deque()
"""Kernels whose plans still hold their constants. A finalizer cannot safely take their lock."""


class Graph:
    """A valid, unchangeable graph of kernels, from a `GraphBuilder` or from a file."""

    def __init__(self, structure: Structure) -> None:
        _forget_dropped_graphs()
        self.kernel = GraphKernel(structure)
        self._structure = structure
        weakref.finalize(self, _dropped.extend, [self.kernel, *self.kernel.parts]).atexit = False

    @property
    def inputs(self) -> dict[str, Spec]:
        """The inputs by name. A dimension of None takes any size."""
        return {name: self._structure.specs[v] for name, v in self._structure.inputs.items()}

    @property
    def outputs(self) -> dict[str, Spec]:
        """The outputs by name. A dimension of None follows from the inputs."""
        return {name: self._structure.specs[v] for name, v in self._structure.outputs.items()}

    @property
    def constants(self) -> list[Tensor]:
        return [each for each in self._structure.constants.values() if each.spec is not ABSENT]

    @cached_property
    def id(self) -> str:
        """The SHA-256 of the canonical form: the id that a server gives the description."""
        return writing.graph_id(self._structure)

    def run(self, inputs: Mapping[str, Any], /, **options: Any) -> dict[str, Tensor]:
        """The outputs by name. The options are those of `transom.run`."""
        if self.kernel.booleans and isinstance(inputs, Mapping):
            inputs = {name: _stored_booleans(value) for name, value in inputs.items()}
        job = make_job(self.kernel, (inputs,), options, _read_arguments)
        return self.kernel.named(default_scheduler().run(job))

    def validate(self, inputs: Mapping[str, Any], /, **options: Any) -> Verdict:
        """Say whether `run` would succeed; specs may stand for the inputs."""
        try:
            request = graph_request(inputs, options)
        except Error as error:
            return Verdict(False, error=error)
        return judge(default_scheduler(), self.kernel, request)

    def to_dict(self, write_constant: Callable[[Tensor], Any] = lambda t: t) -> dict[str, Any]:
        """The wire formats' description, with nested graphs inlined and types stated."""
        return writing.describe(self._structure, write_constant)

    def save(self, path: str | os.PathLike[str], *, freeze: bool = False) -> None:
        """Write it for `load_graph` or a server: as JSON to a .json file, or else as msgpack.

        A file has no optional inputs. `freeze` lets those of an ONNX model become constants.
        """
        if (overrides := self._structure.overrides) is not None and not freeze:
            raise InvalidGraphError(
                f"saving would lose the optional inputs {quote(list(overrides.specs))}",
                "keep the ONNX file, or pass freeze=True to fix them at their initializers' values",
            )
        writing.save(self._structure, Path(path))

    def __repr__(self) -> str:
        return f"Graph({self.inputs} -> {self.outputs}, {len(self._structure.nodes)} nodes)"


def backend_support(graph: Graph, scheduler: Scheduler) -> dict[str, dict[str, Any]]:
    """For each backend: `supported`, and if it is not, `reason` and the `nodes` that it refuses."""
    support: dict[str, dict[str, Any]] = {}
    samples = graph._structure.samples
    for backend in BACKENDS:
        devices = scheduler.pool.devices(backend)
        if not devices:
            support[backend] = {"supported": False, "reason": scheduler.pool.unavailable[backend]}
        elif refused := min(([*refusals(samples, each)] for each in devices), key=len):
            support[backend] = {"supported": False, "reason": refused[0], "nodes": refused}
        else:
            support[backend] = {"supported": True}
    return support


def graph_request(
    inputs: Mapping[str, Any],
    options: Mapping[str, Any],
    read: Callable[[object], Operand] = as_operand,
) -> Request:
    """The request that the arguments of `Graph.run` make."""
    if not isinstance(inputs, Mapping):
        raise InvalidParamsError(
            f"a graph takes its inputs as a mapping, not as {type(inputs).__name__}",
            "pass {name: tensor}; graph.inputs has the names",
        )
    operands: dict[str, Operand | None] = {}
    for name, value in inputs.items():
        try:
            operands[name] = None if value is None else read(value)
        except Error as error:
            raise error.within(f"input {quote(name)}") from None
    return Request(operands, options=options)


def _stored_booleans(value: object) -> object:
    """A call that has to convert an array is checked in full every time, so convert it first."""
    is_bool = type(value) is Booleans or (type(value) is np.ndarray and value.dtype == np.bool_)
    return as_tensor(value) if is_bool else value


def _read_arguments(
    kernel: object, positional: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Request, dict[str, Tensor]]:
    return graph_request(positional[0], options), {}


def _forget_dropped_graphs() -> None:
    while True:
        try:
            planner.forget_plans(_dropped.popleft())
        except IndexError:
            return
