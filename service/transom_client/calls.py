"""What the clients can do, each written once as the messages that it exchanges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import transom
from transom.core.info import Info
from transom.core.request import Request
from transom.core.scalars import sole_number
from transom.core.spec import Spec
from transom.core.tensor import HOST_DEVICE, Booleans, Tensor, Untyped, wrap
from transom.errors import Error, UnknownKernelError, UnknownRefError, UnsupportedBackendError
from transom.formats import msgpack
from transom.formats.allowance import Allowance
from transom.formats.tensors import Ref, read_tensor
from transom.ops.kernel import Kernel
from transom.ops.registry import find_kernel
from transom.runtime.arguments import as_operand, build_request, pack_results
from transom.runtime.options import parse_options
from transom.runtime.verdict import Verdict
from transom_client.wire import Message, Session, Steps


class StoredTensor(Tensor):
    """A constant that is sent by its id. It keeps its data, for a server that lacks them."""

    __slots__ = ("id",)

    id: str


def run(session: Session, kernel: str, /, *inputs: Any, **arguments: Any) -> Steps[Any]:
    """Run a kernel by name. Inputs, params, outputs and options are all keywords."""
    definition = _find_kernel(kernel)
    request, targets = _build(definition, inputs, arguments)
    outputs = yield from run_request(session, f"/v1/kernels/{definition.name}", request)
    for name, target in targets.items():
        np.copyto(target.numpy(), outputs[name].numpy())
        outputs[name] = wrap(outputs[name].spec, target.numpy(), outputs[name].info)
    return pack_results(definition.outputs, [outputs[name] for name in definition.outputs])


def validate(session: Session, kernel: str, /, *inputs: Any, **arguments: Any) -> Steps[Verdict]:
    """Say whether `run` would succeed with these arguments; specs may stand for the inputs."""
    try:
        definition = _find_kernel(kernel)
        request, _ = _build(definition, inputs, arguments)
    except Error as error:
        return Verdict(False, error=error)
    return (yield from validate_request(session, f"/v1/kernels/{definition.name}", request))


def validate_request(session: Session, path: str, request: Request) -> Steps[Verdict]:
    reply = yield from _send(session, f"{path}/validate", request)
    if reply["valid"]:
        reply["notes"][:0] = _local_notes(request)
    return Verdict.from_dict(reply)


def kernels(session: Session) -> Steps[dict[str, Any]]:
    """The server's kernels under `kernels`, each with its name, summary and backends."""
    listed: dict[str, Any] = yield from session.ask(Message("GET", "/v1/kernels"))
    return listed


def describe(session: Session, kernel: str) -> Steps[dict[str, Any]]:
    """A kernel's inputs, params and types, with the backends that run each on the server."""
    path = f"/v1/kernels/{find_kernel(kernel).name}"
    description: dict[str, Any] = yield from session.ask(Message("GET", path))
    return description


def devices(session: Session) -> Steps[dict[str, Any]]:
    """The server's devices, and why the absent backends are absent."""
    listed: dict[str, Any] = yield from session.ask(Message("GET", "/v1/devices"))
    return listed


def constant(session: Session, tensor: object) -> Steps[StoredTensor]:
    """Store a copy of a tensor on the server. Calls that use the result send only its id."""
    frozen = transom.constant(tensor)
    stored = StoredTensor(frozen.to(HOST_DEVICE))
    stored._memo, stored._notes = frozen._memo, frozen._notes
    stored.id = yield from upload(session, stored)
    return stored


def upload(session: Session, tensor: Tensor) -> Steps[str]:
    reply = yield from session.ask(Message("POST", "/v1/tensors", msgpack.encode_views(tensor)))
    return str(reply["id"])


def run_request(session: Session, path: str, request: Request) -> Steps[dict[str, Tensor]]:
    """The outputs by name, aligned and writable as those of a call in this process are."""
    reply = yield from _send(session, f"{path}/run", request)
    info = Info.from_dict(reply["info"])
    info.notes[:0] = _local_notes(request)
    outputs = {}
    for name, fields in reply["outputs"].items():
        tensor = read_tensor(fields, Allowance.unlimited())
        assert isinstance(tensor, Tensor)
        outputs[name] = wrap(tensor.spec, np.require(tensor.numpy(), None, ["A", "W"]), info)
        if fields["dtype"] == "bool":
            outputs[name] = Booleans(outputs[name])
    return outputs


def read_operand(value: object) -> Any:
    return value if isinstance(value, Ref) else as_operand(value)


def _find_kernel(name: str) -> Kernel[Any]:
    try:
        return find_kernel(name)
    except UnknownKernelError as error:
        error.hint = f"{error.hint} (for a stored graph: call graph(name).run(inputs))"
        raise


def _build(
    kernel: Kernel[Any], inputs: Sequence[Any], arguments: Mapping[str, Any]
) -> tuple[Request, dict[str, Tensor]]:
    request, targets = build_request(kernel, inputs, arguments, read_operand)
    parse_options(request.options)  # what msgpack cannot carry must fail as it does in process
    for param in kernel.params:
        if param.name in request.params:
            param.parse(request.params[param.name])
    for name, target in targets.items():
        if target.device != HOST_DEVICE:
            raise UnsupportedBackendError(
                f"{name} is on {target.device}, which a server cannot fill", "pass a host array"
            )
    return kernel.adapted(request), targets  # the wire would lose what this reads


def _send(session: Session, path: str, request: Request) -> Steps[Any]:
    """The reply to a request, having uploaded again any constant that the server has lost."""
    message = Message("POST", path, msgpack.encode_views(_document(request)))
    stored = {each.id: each for _, each in _operands(request) if isinstance(each, StoredTensor)}
    while True:
        try:
            reply = yield from session.ask(message)
        except UnknownRefError as error:
            missing = error.extensions.get("missing", ())
            if stored.keys().isdisjoint(missing):
                raise
        else:
            missing = reply.get("error", {}).get("missing", ())  # in a verdict
            if stored.keys().isdisjoint(missing):
                return reply
        for lost in stored.keys() & missing:
            yield from upload(session, stored.pop(lost))


def _document(request: Request) -> dict[str, Any]:
    sections = {
        "params": {name: _plain(value) for name, value in request.params.items()},
        "options": {name: _plain(value) for name, value in request.options.items()},
        "outputs": {name: wanted.to_dict() for name, wanted in request.outputs.items()},
        "inputs": {name: _on_the_wire(value) for name, value in request.inputs.items()},
    }
    return {name: section for name, section in sections.items() if section or name == "inputs"}


def _on_the_wire(operand: object) -> object:
    if isinstance(operand, StoredTensor | Ref):
        return {"ref": operand.id}
    if isinstance(operand, Untyped):
        if operand.number is not None:
            return _plain(operand.number)
        return {"shape": operand.shape, "data": operand.numpy().ravel().tolist()}
    if isinstance(operand, list):
        return [_on_the_wire(each) for each in operand]
    return operand.to_dict() if isinstance(operand, Spec) else operand


def _plain(value: object) -> object:
    value = sole_number(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:  # msgpack has no such integer
        return float(value)
    return [_plain(each) for each in value] if isinstance(value, list | tuple | range) else value


def _operands(request: Request) -> Iterator[tuple[str, object]]:
    for name, value in request.inputs.items():
        if isinstance(value, list):
            yield from ((f"{name}.{index}", each) for index, each in enumerate(value))
        else:
            yield name, value


def _local_notes(request: Request) -> list[str]:
    """The conversions that were made here, before sending."""
    tensors = [(label, each) for label, each in _operands(request) if isinstance(each, Tensor)]
    return [f"{label}: {note}" for label, tensor in tensors for note in tensor._notes]
