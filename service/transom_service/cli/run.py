"""`transom run` and `transom validate`: a request from files and KEY=VALUE words."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transom.core.dtypes import HostArray
from transom.core.scalars import as_number
from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import Error, InvalidParamsError, UnknownRefError
from transom.formats import npy
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, add_body
from transom.formats.draft import Draft
from transom.formats.media import REPLY_FORMATS, Format
from transom.formats.results import write_outputs
from transom.ops.kernel import Kernel
from transom.ops.registry import find_kernel
from transom.runtime.verdict import Verdict
from transom_service.cli.host import add_host_flags, open_host

_BY_SUFFIX = {f".{each.name.lower()}": each for each in REPLY_FORMATS}
_WORDS_HELP = (
    "npy files or numbers, in the kernel's order or as NAME=FILE; an npz of inputs; "
    "a JSON or msgpack request; "
    "and what a query string takes, such as policy=wrap, out.dtype=s16 or a.scale=0.5"
)


def add_commands(commands: Any) -> None:
    run = commands.add_parser("run", help="run a kernel on files")
    validate = commands.add_parser("validate", help="say whether a kernel would run")
    for parser, command in ((run, _run), (validate, _validate)):
        parser.set_defaults(command=command)
        parser.add_argument("kernel")
        parser.add_argument("words", nargs="*", metavar="FILE | KEY=VALUE", help=_WORDS_HELP)
        add_host_flags(parser)
    run.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="an .npy, .npz, .json or .msgpack file, or - to pipe npy; by default, JSON is printed",
    )
    validate.add_argument("--json", action="store_true", help="print the verdict as JSON")


def _run(arguments: argparse.Namespace) -> int:
    kernel, path = find_kernel(arguments.kernel), arguments.output
    output_format = _output_format(kernel, path)
    with open_host(arguments) as host:
        result = host.run(kernel.name, **_read_words(kernel, arguments))
    tensors = [result] if isinstance(result, Tensor) else list(result)
    outputs, info = dict(zip(kernel.outputs, tensors, strict=True)), tensors[0].info
    assert info is not None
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


def _validate(arguments: argparse.Namespace) -> int:
    try:
        kernel = find_kernel(arguments.kernel)
        given = _read_words(kernel, arguments)
    except Error as error:
        verdict = Verdict(False, error=error)
    else:
        with open_host(arguments) as host:
            verdict = host.validate(kernel.name, **given)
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
    if chosen is Format.NPY and len(kernel.outputs) > 1:
        raise InvalidParamsError(
            f"{kernel.name} gives {' and '.join(kernel.outputs)}, but an npy file holds one array",
            "name an .npz file",
        )
    return chosen


def _read_words(kernel: Kernel[Any], arguments: argparse.Namespace) -> Mapping[str, Any]:
    """The keywords of the call that the words describe."""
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
            content = _read_word(name, is_npy=label is not None)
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
    return {**request.inputs, **request.params, **request.outputs, **request.options}


def _read_word(name: str, *, is_npy: bool) -> HostArray | Body | float:
    """What a file holds, or the number that is written in its place."""
    if (number := as_number(name)) is not None and not os.path.isfile(name):
        return number
    data = sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()
    if is_npy or npy.MAGIC.startswith(data[:6]):
        return npy.decode(memoryview(data), Allowance.unlimited())
    return Body.of(memoryview(data))


def _spell(spec: Spec) -> str:
    fields = spec.to_dict()
    head = f"{fields.pop('dtype')} {fields.pop('shape')}"
    return ", ".join([head, *(f"{name} {value}" for name, value in fields.items())])
