"""Models over HTTP, against ONNX Runtime and Pillow behind plain FastAPI."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

import transom
from bench import machine, zoo
from bench.harness import OURS, Case, Match, Measured, WrongResultError
from bench.http.load import Post, peer_server, shared_server, wrk
from bench.kernels.photos import FRAME_1080P, photo
from bench.models import EXACT_MODE, default_mode_is_exact
from transom.formats import msgpack
from transom_client import Client

_PEER = "ONNX Runtime"
_CALLERS = 16
_SECONDS = 3
_LENGTHS = np.random.default_rng(0).permutation(np.arange(8, 129))
_MSGPACK = "application/msgpack"


def cases() -> Iterator[Case]:
    yield Case(f"minilm, {_CALLERS} callers with mixed lengths", _embedding, 1.4, _PEER, 3)
    yield Case("a 1080p JPEG to its top five classes", _classifying, 1.5, _PEER, 3)


def _embedding() -> contextlib.AbstractContextManager[Match]:
    def agree(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
        a, b = (np.frombuffer(x["last_hidden_state"]["data"], np.float32) for x in (ours, theirs))
        return a.shape == b.shape and np.allclose(a, b, 0, 2e-3 * b.std())

    feeds = (zoo.typed_text(1, length) for length in _LENGTHS)
    inputs = ({name: transom.Tensor(array) for name, array in each.items()} for each in feeds)
    bodies = [msgpack.encode({"inputs": each}) for each in inputs]
    note = (
        f"{len(bodies)} lengths from {_LENGTHS.min()} to {_LENGTHS.max()} in turn, all seen before;"
        " the peer runs its own optimizer's fused model; our p99 is to be no worse"
    )
    ours, theirs = zoo.path_of("minilm"), zoo.path_of("minilm-fused")
    return _match(ours, theirs, "embed", _MSGPACK, bodies, agree, note)


def _classifying() -> contextlib.AbstractContextManager[Match]:
    from examples.classify import pipeline

    def agree(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
        """The runtimes round differently, which may swap neighbours among the lesser classes."""
        a, b = (np.frombuffer(x["classes"]["data"], np.int32).tolist() for x in (ours, theirs))
        return a[0] == b[0] and set(a) == set(b)

    model, file = zoo.made("resnet18-int8", "variants.classifier"), io.BytesIO()
    Image.fromarray(photo(FRAME_1080P)).save(file, "JPEG", quality=90)
    note = f"{file.tell() >> 10} KiB, decoded in full by Pillow on both sides; int8 ResNet-18"
    graph = pipeline(transom.load_onnx(model))
    return _match(graph, model, "classify", "image/jpeg", [file.getvalue()], agree, note)


@contextlib.contextmanager
def _match(
    graph: transom.Graph | Path,
    peers_model: Path,
    task: str,
    media_type: str,
    bodies: Sequence[bytes],
    agree: Callable[[Mapping[str, Any], Mapping[str, Any]], bool],
    note: str,
) -> Iterator[Match]:
    """The peer spends its threads in both ways: on as many requests, and all on each model run."""
    cores, headers = machine.threads(), {"Content-Type": media_type, "Accept": _MSGPACK}
    ways = {f"{_PEER}, a thread each": (cores, 1), f"{_PEER}, threads shared": (cores, cores)}
    entries = [] if default_mode_is_exact() else ["=".join(each) for each in EXACT_MODE.items()]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = shared_server()
        with Client(url, trust_env=False) as client:
            urls = {OURS: f"{url}/v1/graphs/{client.graph(graph).id}/run"}
        for name, way in ways.items():
            peer = peer_server("bench.http.plain", peers_model, *way, *entries)
            urls[name] = f"{stack.enter_context(peer)}/{task}"
        posts = {name: Post(url, bodies[0], headers) for name, url in urls.items()}
        for body in bodies:
            ours, *theirs = (_outputs(post._replace(body=body)) for post in posts.values())
            if not all(agree(ours, each) for each in theirs):
                raise WrongResultError(f"it differs from {_PEER}")
        loads = {
            name: Measured(wrk(post, _SECONDS, folder / name, bodies, _CALLERS))
            for name, post in posts.items()
        }
        yield Match(loads.pop(OURS), loads, note=f"{_CALLERS} connections; {note}")


def _outputs(post: Post) -> Any:
    return msgspec.msgpack.decode(post.send().raise_for_status().content)["outputs"]
