"""Text, vision and speech models from their ONNX files, against ONNX Runtime and OpenVINO.

The first run fetches or exports them; see `bench.zoo`.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

import transom
from bench import zoo
from bench.harness import OURS, Case, Match, Measured, Sample, Timed, WrongResultError
from bench.models import EXACT_MODE, default_mode_is_exact
from bench.peers import onnxruntime_session, openvino_model

Run: TypeAlias = Callable[[zoo.Feeds], Sequence[Any]]
_PEER = "ONNX Runtime"
_MORE_SHAPES = {"minilm": ((1, 16), (16, 64))}
_REPEATS = ("resnet50", *(name for name in zoo.MODELS if name.endswith("torchscript")))
"""Networks that another case has already."""
_LEEWAY = {"minilm-int8": 1.0, "minilm-f16": 0.1, "resnet50-int8": 3.0, "piper": 0.1}
"""As a share of the results' deviation. Quantizing anew in each layer magnifies any rounding."""
_ROUNDS = 10
_LENGTHS = np.arange(8, 128).reshape(-1, _ROUNDS).T
_PROMPT, _TOKENS = 8, 200


def cases() -> Iterator[Case]:
    for name, entry in zoo.MODELS.items():
        for shape in () if name in _REPEATS else (*_MORE_SHAPES.get(name, ()), entry.shapes[-1]):
            title = f"{name} {'x'.join(map(str, shape))}"
            yield Case(title, functools.partial(_known_shape, name, shape), 1.0, _PEER, rounds=5)
    yield Case("minilm, a new length on every call", _new_lengths, 1.0, _PEER, _ROUNDS)
    for name in ("distilgpt2", "smollm2"):
        set_up = functools.partial(_decoding, name)
        yield Case(f"{name}, decoding {_TOKENS} tokens", set_up, 1.0, _PEER, _ROUNDS)


def _contenders(name: str, first: zoo.Feeds, *, is_fixed: bool) -> dict[str, Run]:
    path = str(zoo.path_of(name))
    graph = transom.load_onnx(path)
    config = {} if default_mode_is_exact() else EXACT_MODE
    runs: dict[str, Run] = {
        OURS: lambda feeds: list(graph.run(feeds, backend="cpu").values()),
        _PEER: functools.partial(onnxruntime_session(path, config).run, None),
    }
    if name == "minilm":  # its offline optimizer finds more than a session does
        session = onnxruntime_session(str(zoo.path_of("minilm-fused")))
        runs[f"{_PEER}, fused"] = functools.partial(session.run, None)
    try:
        if run := openvino_model(path, first if is_fixed else None):
            run(first)
            runs["OpenVINO"] = run
    except RuntimeError as error:
        print(f"OpenVINO cannot run {name}: {str(error).strip().splitlines()[-1]}")
    return runs


def _leeway(name: str, expected: Any) -> float:
    return _LEEWAY.get(name, 2e-3) * float(np.std(expected))


def _known_shape(name: str, shape: tuple[int, ...]) -> Match:
    feeds = zoo.MODELS[name].feeds(*shape)
    runs = _contenders(name, feeds, is_fixed=True)
    expected = runs[_PEER](feeds)[0]
    timed = {
        who: Timed(lambda run=run: run(feeds)[0], atol=_leeway(name, expected))
        for who, run in runs.items()
    }
    return Match(timed.pop(OURS), timed, expected=expected)


def _in_turns(name: str, first: zoo.Feeds, turns: Callable[[Run], Iterator[float]]) -> Match:
    """Each contender goes through the same calls, none of which it has had before."""
    runs = _contenders(name, first, is_fixed=False)
    results = {who: np.asarray(run(first)[0]) for who, run in runs.items()}
    if not np.allclose(results[OURS], results[_PEER], 0, _leeway(name, results[_PEER])):
        raise WrongResultError(f"it differs from {_PEER}")
    measured = {who: Measured(map(Sample, turns(run)).__next__) for who, run in runs.items()}
    return Match(measured.pop(OURS), measured, note="the mean time of a call")


def _mean_seconds(call: Callable[[Any], object], arguments: Sequence[Any]) -> float:
    started = time.perf_counter()
    for each in arguments:
        call(each)
    return (time.perf_counter() - started) / len(arguments)


def _new_lengths() -> Match:
    def turns(run: Run) -> Iterator[float]:
        for lengths in _LENGTHS:
            yield _mean_seconds(run, [zoo.typed_text(1, length) for length in lengths])

    return _in_turns("minilm", zoo.typed_text(1, 128), turns)


def _decoding(name: str) -> Match:
    prompt = zoo.MODELS[name].feeds(1, _PROMPT, 0)
    names = [key for key in prompt if key.startswith("past")]

    def turns(run: Run) -> Iterator[float]:
        outputs = list(run(prompt))

        def next_token(position: int) -> None:
            logits, *cache = map(np.asarray, outputs)
            feeds = {
                "input_ids": logits[:, -1:].argmax(-1),
                "attention_mask": np.ones((1, position + 1), np.int64),
                "position_ids": np.array([[position]]),
            }
            outputs[:] = run(feeds | dict(zip(names, cache, strict=True)))

        for start in itertools.count(_PROMPT, count := _TOKENS // _ROUNDS):
            yield _mean_seconds(next_token, range(start, start + count))

    return _in_turns(name, prompt, turns)
