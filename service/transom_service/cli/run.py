"""`transom run` and `transom validate`: a request from files and KEY=VALUE words."""

from __future__ import annotations

import argparse
import json
import mimetypes
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from transom.core.request import Request
from transom.core.scalars import as_number
from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import (
    Error,
    InvalidParamsError,
    UnknownGraphError,
    UnknownKernelError,
    UnknownRefError,
    quote,
)
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, add_body, read_document
from transom.formats.draft import Draft
from transom.formats.files import is_tensor_file, open_file
from transom.formats.media import PICTURE_REPLIES, REPLY_FORMATS, Format
from transom.formats.results import write_outputs
from transom.graph import Graph
from transom.ops.kernel import Input, Kernel
from transom.ops.registry import find_kernel
from transom.runtime.verdict import Verdict
from transom_client import Client
from transom_client.clients import RemoteGraph
from transom_client.graphs import is_onnx_name, is_path
from transom_service.cli.host import InProcess, add_host_flags, open_host
from transom_service.cli.profile import format_profile

_BY_SUFFIX = {f".{each.name.lower()}": each for each in REPLY_FORMATS + PICTURE_REPLIES}
_BY_SUFFIX[".jpg"] = Format.JPEG
_WORDS_HELP = (
    "npy files, pictures, numbers or JSON lists, in the kernel's order or as NAME=FILE; "
    "an npz of inputs; a JSON or msgpack request; "
    "and what a query string takes, such as policy=wrap, out.dtype=s16 or a.scale=0.5"
)


def add_commands(commands: Any) -> None:
    run = commands.add_parser("run", help="run a kernel, an ONNX model or a graph on files")
    validate = commands.add_parser("validate", help="say whether a kernel or a model would run")
    for parser, command in ((run, _run), (validate, _validate)):
        parser.set_defaults(command=command)
        parser.add_argument(
            "kernel", help="a kernel, MODEL.onnx, a saved graph, or a name or id at --url"
        )
        parser.add_argument("words", nargs="*", metavar="FILE | KEY=VALUE", help=_WORDS_HELP)
        add_host_flags(parser)
    run.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="an .npy, .npz, .json, .msgpack, .png, .jpg or .webp file, or - to pipe npy; "
        "by default, JSON is printed",
    )
    run.add_argument(
        "--profile", action="store_true", help="print each node's time in a model's second run"
    )
    validate.add_argument("--json", action="store_true", help="print the verdict as JSON")


def _run(arguments: argparse.Namespace) -> int:
    path = arguments.output
    with open_host(arguments) as host:
        found = _find(host, arguments.kernel)
        if isinstance(found, Kernel):
            outputs, output_format = _run_kernel(host, found, arguments)
        else:
            outputs, output_format = _run_model(found, arguments)
    info = next(iter(outputs.values())).info
    assert info is not None
    if arguments.profile:
        print(format_profile(info), file=sys.stderr if str(path) == "-" else sys.stdout)
        if path is None:
            return 0
    pieces, _ = write_outputs(outputs, info, output_format, Allowance.unlimited())
    if path is None:
        sys.stdout.buffer.writelines([*pieces, b"\n"])
        return 0
    if str(path) == "-":
        sys.stdout.buffer.writelines(pieces)
    else:
        with path.open("wb") as file:
            file.writelines(pieces)
    # An npy file has no place for a scale, so say what it holds.
    lines = [f"{name}: {_spell(tensor.spec)}" for name, tensor in outputs.items()]
    lines += [f"note: {note}" for note in info.notes]
    if path.suffix and path.suffix.lower() not in _BY_SUFFIX:
        lines.append(f"note: {path.name} is an npy file, whatever its suffix says")
    lines.append(f"{info.implementation} on {', '.join(info.devices)}, {info.compute_ms:.2f} ms")
    print(*lines, sep="\n", file=sys.stderr)
    return 0


def _run_kernel(
    host: Client | InProcess, kernel: Kernel[Any], arguments: argparse.Namespace
) -> tuple[dict[str, Tensor], Format]:
    if arguments.profile:
        raise InvalidParamsError("only a model has nodes to profile", "leave --profile out")
    output_format = _output_format(kernel, arguments.output)
    result = host.run(kernel.name, **_keywords(_read_words(kernel, arguments)))
    return kernel.named([result] if isinstance(result, Tensor) else result), output_format


def _run_model(
    graph: Graph | RemoteGraph, arguments: argparse.Namespace
) -> tuple[dict[str, Tensor], Format]:
    output_format = _output_format(_as_kernel(graph), arguments.output)
    request = _read_model_words(graph, arguments)
    outputs = graph.run(request.inputs, **request.options)
    if arguments.profile:  # the first run has packed the weights
        outputs = graph.run(request.inputs, **{**request.options, "profile": True})
    return outputs, output_format


def _find(host: Client | InProcess, name: str) -> Kernel[Any] | Graph | RemoteGraph:
    """A model's or a graph's file, a kernel, or a server's graph by its name or id."""
    if is_path(name):
        return host.graph(Path(name).expanduser())
    try:
        return find_kernel(name)
    except UnknownKernelError as unknown:
        hint = unknown.hint
    if isinstance(host, Client):
        try:
            return host.graph(name)
        except UnknownGraphError as error:
            detail, way = f"no kernel or graph is called {quote(name)}", error.hint
    else:
        detail, way = f"no kernel or file is called {quote(name)}", "give its server's --url"
    if os.path.isfile(name) or is_onnx_name(name):
        return host.graph(Path(name))
    raise UnknownKernelError(detail, f"{hint} (for a stored graph: {way})")


def _as_kernel(graph: Graph | RemoteGraph) -> Kernel[Any]:
    """As much of one as reading the words takes."""
    if isinstance(graph, Graph):
        return graph.kernel
    inputs, declared = tuple(Input(name, "") for name in graph.inputs), [*graph.inputs.values()]
    ports = SimpleNamespace(
        name="graph", inputs=inputs, declared=declared, params=(), outputs=(*graph.outputs,)
    )
    return cast(Kernel[Any], ports)


def _read_model_words(graph: Graph | RemoteGraph, arguments: argparse.Namespace) -> Request:
    request = _read_words(_as_kernel(graph), arguments)
    for name in request.outputs:
        raise InvalidParamsError(f"the model fixes the type of {quote(name)}", "leave it out")
    return request


def _judge(host: Client | InProcess, arguments: argparse.Namespace) -> Verdict:
    try:
        found = _find(host, arguments.kernel)
        if isinstance(found, Kernel):
            return host.validate(found.name, **_keywords(_read_words(found, arguments)))
        request = _read_model_words(found, arguments)
        return found.validate(request.inputs, **request.options)
    except Error as error:
        if error.status in (401, 403) or error.status >= 500:  # the request was not judged
            raise
        return Verdict(False, error=error)


def _validate(arguments: argparse.Namespace) -> int:
    with open_host(arguments) as host:
        verdict = _judge(host, arguments)
    if arguments.json:
        print(json.dumps(verdict.to_dict(), indent=2))
    elif verdict.error is not None:
        raise verdict.error
    else:
        print(f"valid, {verdict.promise}, {verdict.cost['ops']:,} operations")
        for name, spec in verdict.outputs.items():
            print(f"{name}: {_spell(spec)}")
        for note in verdict.notes:
            print(f"note: {note}")
        for backend, answer in verdict.backends.items():
            print(f"{backend}: {answer.get('reason', 'supported')}")
    return 0 if verdict.valid else 1


def _output_format(kernel: Kernel[Any], path: Path | None) -> Format:
    chosen = Format.JSON if path is None else _BY_SUFFIX.get(path.suffix.lower(), Format.NPY)
    if path and path.suffix.lower() not in _BY_SUFFIX and _is_picture_name(path):
        raise InvalidParamsError(
            f"{path.suffix} pictures cannot be written",
            "name a .png, .webp or .jpg file, or .npy for any other type or shape",
        )
    if chosen in (Format.NPY, *PICTURE_REPLIES) and len(kernel.outputs) > 1:
        raise InvalidParamsError(
            f"{kernel.name} gives {' and '.join(kernel.outputs)}, but that file holds one array",
            "name an .npz file",
        )
    return chosen


def _is_picture_name(path: Path) -> bool:
    return (mimetypes.guess_type(f"file{path.suffix}")[0] or "").startswith("image/")


def _read_words(kernel: Kernel[Any], arguments: argparse.Namespace) -> Request:
    """The request that the words describe."""
    allowance = Allowance.unlimited()
    draft = Draft(kernel, allowance)
    files: list[tuple[str | None, str]] = []
    for word in arguments.words:
        key, equals, value = word.partition("=")
        if not equals or os.path.isfile(word):
            files.append((None, word))
        elif draft.is_input(key):
            files.append((key, value.removeprefix("@")))
        else:
            draft.add_query([(key, value)])
    for label, name in sorted(files, key=lambda file: file[0] is None):  # named ones go first
        try:
            content = _read_word(name, is_tensor=label is not None)
            if isinstance(content, Body):
                add_body(draft, content, allowance)
            elif label is None:
                draft.add_in_order([content])
            else:
                draft.add_tensor(label, content)
        except Error as error:
            raise error.within(name) from None
    request, refs = draft.finish(base64=True)
    if refs and arguments.url is None:
        raise UnknownRefError("only a server has stored tensors", "give --url, or the file itself")
    return request


def _keywords(request: Request) -> Mapping[str, Any]:
    return {**request.inputs, **request.params, **request.outputs, **request.options}


def _read_word(name: str, *, is_tensor: bool) -> object:
    """What a file holds, or the number or JSON list that is written in its place."""
    if name.lstrip().startswith("[") and not os.path.isfile(name):
        return read_document(
            Body(memoryview(os.fsencode(name)), Format.JSON), Allowance.unlimited()
        )
    if (number := as_number(name)) is not None and not os.path.isfile(name):
        return number
    data = sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()
    if is_tensor or not data or is_tensor_file(memoryview(data)):
        return open_file(memoryview(data), Allowance.unlimited())
    return Body.of(memoryview(data))


def _spell(spec: Spec) -> str:
    fields = spec.to_dict()
    head = f"{fields.pop('dtype')} {fields.pop('shape')}"
    return ", ".join([head, *(f"{name} {value}" for name, value in fields.items())])
