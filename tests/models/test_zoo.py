"""Real models against ONNX Runtime. `make test-models` fetches or exports them on first use."""

import functools

import numpy as np
import onnxruntime
import pytest

import transom
from bench import zoo
from support.backends import TARGETS
from support.graphs import run_graph

LEVELS = onnxruntime.GraphOptimizationLevel
# Optimising tells nothing of these: one is optimised already, and ONNX Runtime keeps the other's
# inner values in f32 at either level. So they are set beside the file that they were made from.
ORIGINALS = {"minilm-fused": "minilm", "minilm-f16": "minilm"}


@pytest.fixture(scope="module", params=zoo.MODELS)
def name(request):
    return request.param


@functools.lru_cache(maxsize=1)
def graph_of(name):
    return transom.load_onnx(zoo.path_of(name))


def run(name, feeds, target="cpu"):
    return list(run_graph(target, graph_of(name), feeds).values())


def peer(name, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 3
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 saturates
    return onnxruntime.InferenceSession(zoo.path_of(name), options)


def nudged(feeds):
    """With the floats changed in their last bit."""
    return {
        key: x * np.float32(1 + 2**-23) if x.dtype.kind == "f" and x.ndim > 1 else x
        for key, x in feeds.items()
    }


def distance(results, expected):
    """The largest difference in any output, as a share of that output's largest value."""
    pairs = [(x, y) for x, y in zip(results, expected, strict=True) if y.size]
    return np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs])


def test_it_is_as_near_to_onnx_runtime_as_that_is_to_itself(name):
    """Within three times what optimising, or the last bit of the inputs, changes there."""
    entry = zoo.MODELS[name]
    plain = peer(name, LEVELS.ORT_DISABLE_ALL)
    optimised = peer(ORIGINALS.get(name, name), LEVELS.ORT_ENABLE_ALL)
    errors, spreads = [], []
    for shape in entry.shapes:
        feeds = entry.feeds(*shape)
        results, expected = run(name, feeds), plain.run(None, feeds)
        assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
        others = optimised.run(None, feeds), plain.run(None, nudged(feeds))
        errors.append(distance(results, expected))
        spreads += (distance(each, expected) for each in others)
    error, spread = np.max(errors), np.max(spreads)
    print(f"{name}: {error:.2g} from ONNX Runtime, which is {spread:.2g} from itself")
    assert error <= 3 * spread


@pytest.mark.parametrize("target", [each for each in TARGETS if each.startswith("opencl")])
def test_opencl_gives_the_bytes_of_cpu(name, target):
    feeds = zoo.MODELS[name].feeds(*zoo.MODELS[name].shapes[0])
    if name == "piper":
        feeds["scales"] = np.float32([0.667, 1, 0.8])  # its noise repeats too
    for got, want in zip(run(name, feeds, target), run(name, feeds), strict=True):
        assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("form", ["minilm", "minilm-q4", "minilm-f16", "minilm-fused"])
def test_a_sentence_has_the_same_bytes_alone_padded_and_in_any_batch(form):
    sentence = zoo.typed_text(1, 13)
    [alone] = run(form, sentence)
    for batch, length, row in [(1, 14, 0), (1, 300, 0), (3, 13, 1), (16, 40, 11)]:
        feeds = zoo.typed_text(batch, length)
        for key, values in sentence.items():
            feeds[key][row] = np.pad(values[0], (0, length - 13))
        assert run(form, feeds)[0][row, :13].tobytes() == alone.tobytes()


@pytest.mark.parametrize("decoder", ["distilgpt2", "smollm2"])
def test_a_cached_token_has_the_bytes_of_one_pass(decoder):
    whole = zoo.MODELS[decoder].feeds(1, 12, 0)
    names = [key for key in whole if key.startswith("past")]
    logits, cache = run(decoder, whole)[0], [whole[key] for key in names]
    for start, stop in [(0, 9), (9, 10), (10, 11), (11, 12)]:
        feeds = {key: whole[key][:, start:stop] for key in ("input_ids", "position_ids")}
        feeds["attention_mask"] = whole["attention_mask"][:, :stop]
        got, *cache = run(decoder, feeds | dict(zip(names, cache, strict=True)))
        assert got.tobytes() == logits[:, start:stop].tobytes()
