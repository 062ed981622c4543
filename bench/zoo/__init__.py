"""Models that people serve, as ONNX files: published ones, and exports of published weights.

Each is fetched or made on first use, and kept. `python -m bench.zoo [NAME ...]` does that ahead.
"""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

Feeds = dict[str, np.ndarray[Any, Any]]
FOLDER = Path(os.environ.get("TRANSOM_MODELS") or platformdirs.user_cache_path("transom-models"))
MINILM, WHISPER, PIPER = "Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny", "rhasspy/piper-voices"


class Entry(NamedTuple):
    source: tuple[str, str] | str
    """A repository and its file, or the `module.function` that writes the file."""
    feeds: Callable[..., Feeds]
    shapes: tuple[tuple[int, ...], ...]
    """Arguments of `feeds`: a small case first, and a usual one last."""
    arguments: tuple[Any, ...] = ()


def path_of(name: str) -> Path:
    entry = MODELS[name]
    if not isinstance(entry.source, str):
        return download(*entry.source)
    return made(name, entry.source, *entry.arguments)


def made(name: str, writer: str, *arguments: Any) -> Path:
    """The file that `writer`, a `module.function`, writes when it is first needed."""
    path = FOLDER / name / "model.onnx"
    if not path.exists():
        module, function = writer.split(".")
        write = getattr(importlib.import_module(f"bench.zoo.{module}"), function)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as partial:
            (folder := Path(partial, name)).mkdir()
            write(folder / path.name, *arguments)
            folder.rename(path.parent)
    return path


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    kept = try_to_load_from_cache(repository, file)
    return Path(kept if isinstance(kept, str) else hf_hub_download(repository, file))


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _tokens(batch: int, length: int) -> Any:
    return np.random.default_rng([batch, length]).integers(1000, 9000, (batch, length))


def text(batch: int, length: int) -> Feeds:
    """Each row is shorter than the one before, and padded."""
    lengths = np.maximum(length - np.arange(batch) * (length // (2 * batch) + 1), 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": _tokens(batch, length) * mask, "attention_mask": mask}


def typed_text(batch: int, length: int) -> Feeds:
    return text(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def decoding(layers: int, heads: int) -> Callable[..., Feeds]:
    def feeds(batch: int, length: int, past: int) -> Feeds:
        return {
            "input_ids": _tokens(batch, length),
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        } | _cache("past_key_values.{}.{}", layers, batch, heads, past, 64)

    return feeds


def _cache(pattern: str, layers: int, *shape: int) -> Feeds:
    names = [pattern.format(layer, kind) for layer in range(layers) for kind in ("key", "value")]
    return dict(zip(names, _normal(len(names), *shape), strict=True))


def image(batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values": _normal(batch, 3, height, width)}


def series(batch: int, length: int) -> Feeds:
    return {"series": _normal(batch, length, 64)}


def spectrogram(batch: int) -> Feeds:
    return {"input_features": _normal(batch, 80, 3000) / 2}


def transcribing(batch: int, length: int, past: int, frames: int) -> Feeds:
    return {
        "input_ids": _tokens(batch, length),
        "encoder_hidden_states": _normal(batch, frames, 384),
        "use_cache_branch": np.array([past > 0]),
        **_cache("past_key_values.{}.decoder.{}", 4, batch, 6, past, 64),
        **_cache("past_key_values.{}.encoder.{}", 4, batch, 6, frames if past else 0, 64),
    }


def phonemes(length: int) -> Feeds:
    """Without noise, which each runtime draws in its own way."""
    return {
        "input": _tokens(1, length) % 60,
        "input_lengths": np.array([length]),
        "scales": np.float32([0, 1, 0]),
    }


_SENTENCES = (2, 7), (1, 128)
_STEPS = (2, 5, 0), (1, 1, 100)
_PICTURES = (2, 32, 64), (1, 224, 224)
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MODELS = {
    "minilm": Entry((MINILM, "onnx/model.onnx"), typed_text, _SENTENCES),
    "minilm-int8": Entry((MINILM, "onnx/model_quantized.onnx"), typed_text, _SENTENCES),
    "minilm-q4": Entry("variants.four_bits", typed_text, _SENTENCES, ("minilm",)),
    "minilm-f16": Entry("variants.halved", typed_text, _SENTENCES, ("minilm",)),
    "minilm-fused": Entry("variants.fused", typed_text, _SENTENCES, ("minilm",)),
    "distilbert": Entry("exports.distilbert", text, _SENTENCES),
    "distilgpt2": Entry("exports.distilgpt2", decoding(6, 12), _STEPS),
    "smollm2": Entry("exports.smollm2", decoding(30, 3), _STEPS),
    "resnet50": Entry("exports.resnet50", image, _PICTURES),
    "resnet50-int8": Entry("variants.dynamic", image, _PICTURES, ("resnet50",)),
    "dinov2": Entry("exports.dinov2", image, ((2, 28, 42), (1, 224, 224))),
    "detr": Entry("exports.detr", image, ((2, 64, 96), (1, 320, 480))),
    **{
        f"{name}-{exporter}": Entry("exports.small", feeds, shapes, (name, exporter == "dynamo"))
        for name, feeds, shapes in (
            ("unet", image, _PICTURES),
            ("yolo", image, ((2, 32, 64), (1, 320, 320))),
            ("convnext", image, _PICTURES),
            ("bilstm", series, ((2, 5), (1, 128))),
        )
        for exporter in ("torchscript", "dynamo")
    },
    "whisper-encoder": Entry((WHISPER, "onnx/encoder_model.onnx"), spectrogram, ((2,), (1,))),
    "whisper-decoder": Entry(
        (WHISPER, "onnx/decoder_model_merged.onnx"), transcribing, ((2, 4, 0, 9), (1, 1, 20, 1500))
    ),
    # How much it magnifies rounding varies tenfold from one utterance to the next.
    "piper": Entry((PIPER, _VOICE), phonemes, ((5,), (20,), (40,), (60,))),
}
