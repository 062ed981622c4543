"""gather, scatter, tile, pad's modes and non_max_suppression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import FRAME_1080P, Shape, Subject, label, random
from bench.peers import Array, Constant, OnnxOperator, pytorch

_VOCABULARY = (30522, 384)
_NODES, _EDGES, _FEATURES = 20_000, 100_000, 64


def cases() -> Iterator[Case]:
    for tokens in (1, 128), (32, 128):
        name = f"gather f32 {label(_VOCABULARY)} embedding of {label(tokens)}"
        yield Case(name, partial(embedding, tokens))
    yield Case("gather f32 1024x1024 elements", gather_elements)
    yield Case(f"scatter f32 {_EDGES} rows of {_FEATURES} add", scatter_rows)
    yield Case("scatter f32 1024x1024 elements", scatter_elements)
    yield Case("tile f32 1x197x768 by 16x1x1", partial(tile, (1, 197, 768), (16, 1, 1)))
    yield Case("tile f32 512x64 by 2x8", partial(tile, (512, 64), (2, 8)))
    for dtype, shape, widths, mode in (
        ("f32", (1, 64, 128, 128), (0, 0, 1, 1), "reflect"),
        ("u8", (*FRAME_1080P, 3), (16, 16, 0), "edge"),
    ):
        yield Case(f"pad {dtype} {label(shape)} {mode}", partial(pad, dtype, shape, widths, mode))
    for classes, count, k in (80, 8400, 100), (1, 6000, 1000):
        name = f"non_max_suppression {classes}x{count} k {k}"
        yield Case(name, partial(suppression, classes, count, k))


def indices_below(size: int, *shape: int) -> Array:
    return np.random.default_rng(1).integers(size, size=shape)


def embedding(tokens: Shape) -> Match:
    table, ids, torch = (
        random(_VOCABULARY, "f32"),
        indices_below(_VOCABULARY[0], *tokens),
        pytorch(),
    )
    subject = Subject("gather", transom.constant(table), ids)
    out = subject.output()
    rows, flat_ids = torch.from_numpy(out).view(-1, _VOCABULARY[1]), torch.from_numpy(ids.ravel())
    select = partial(torch.index_select, torch.from_numpy(table), 0, flat_ids, out=rows)
    peers = {
        "numpy": partial(np.take, table, ids, 0, subject.output(), "clip"),  # "raise" buffers
        "torch": Timed(select, lambda _: out),
        "onnxruntime": OnnxOperator("Gather", [Constant(table), ids], subject.output()),
    }
    return replace(subject.against(peers), nbytes=2 * out.nbytes + ids.nbytes)


def gather_elements() -> Match:
    x, indices, torch = random((1024, 1024), "f32"), indices_below(1024, 1024, 1024), pytorch()
    subject = Subject("gather", x, indices, form="elements", axis=1)
    values, where, out = map(torch.from_numpy, (x, indices, subject.output()))
    peers = {
        "numpy": partial(np.take_along_axis, x, indices, 1),
        "torch": partial(torch.gather, values, 1, where, out=out),
        "onnxruntime": OnnxOperator("GatherElements", [x, indices], subject.output(), axis=1),
    }
    return subject.against(peers)


def scatter_rows() -> Match:
    """A graph network's sum over edges. ONNX Runtime's ScatterND races on repeated rows."""
    x, updates = random((_NODES, _FEATURES), "f32"), random((_EDGES, _FEATURES), "f32", seed=1)
    indices, torch = indices_below(_NODES, _EDGES, 1), pytorch()
    subject = Subject("scatter", x, indices, updates, op="add")
    start, rows, values, out = map(torch.from_numpy, (x, indices, updates, subject.output()))
    peers = {
        "torch": partial(torch.index_add, start, 0, rows[:, 0], values, out=out),
        "torch scatter_add": partial(
            torch.scatter_add, start, 0, rows.expand_as(values), values, out=out.clone()
        ),
    }
    return subject.against(peers, atol=subject.rounding)


def scatter_elements() -> Match:
    x, updates, torch = random((1024, 1024), "f32"), random((1024, 256), "f32", seed=1), pytorch()
    indices = np.ascontiguousarray(random(x.shape, "f32", seed=2).argsort()[:, :256])
    subject = Subject("scatter", x, indices, updates, form="elements", axis=1)
    start, where, values, out = map(torch.from_numpy, (x, indices, updates, subject.output()))
    operator = OnnxOperator("ScatterElements", [x, indices, updates], subject.output(), axis=1)
    peers = {"torch": partial(torch.scatter, start, 1, where, values, out=out)}
    return subject.against({**peers, "onnxruntime": operator})


def tile(shape: Shape, repeats: Shape) -> Match:
    x = random(shape, "f32")
    subject = Subject("tile", x, repeats=repeats)
    peers = {
        "numpy": partial(np.tile, x, repeats),
        "torch": partial(pytorch().from_numpy(x).repeat, repeats),
        "onnxruntime": OnnxOperator("Tile", [x, Constant(repeats)], subject.output()),
    }
    return subject.against(peers)


def pad(dtype: str, shape: Shape, widths: Shape, mode: str) -> Match:
    x, pairs, torch = random(shape, dtype), [(width, width) for width in widths], pytorch()
    subject = Subject("pad", x, widths=pairs, mode=mode)
    peers = {
        "numpy": partial(np.pad, x, pairs, mode),
        "onnxruntime": OnnxOperator("Pad", [x, Constant(widths * 2)], subject.output(), mode=mode),
    }
    if len(shape) == 4:  # PyTorch pads only the last axes
        sides = [side for pair in pairs[:1:-1] for side in pair]
        peers["torch"] = partial(torch.nn.functional.pad, torch.from_numpy(x), sides, mode)
    return subject.against(peers)


def detections(classes: int, count: int) -> tuple[Array, Array]:
    """Boxes in clusters of 20 around objects. Of many classes, 1 score in 100 passes 0.25."""
    generator = np.random.default_rng(0)
    corners = generator.uniform(0, 560, (count // 20, 2))
    objects = np.hstack([corners, corners + generator.uniform(20, 80, corners.shape)])
    boxes = generator.permutation(objects.repeat(20, 0) + generator.normal(0, 4, (count, 4)))
    scores = generator.random((1, classes, count)) ** (128 if classes > 1 else 1)
    return boxes[None].astype(np.float32), scores.astype(np.float32)


def suppression(classes: int, count: int, k: int) -> Match:
    boxes, scores = detections(classes, count)
    call = partial(transom.non_max_suppression, boxes, scores, k=k, score_threshold=0.25)
    expected = call(backend="reference").indices.numpy()
    kept = expected[expected >= 0]
    limits = Constant([k]), Constant([0.5], np.float32), Constant([0.25], np.float32)
    selected = np.zeros((len(kept), 3), np.int64)
    operator = OnnxOperator("NonMaxSuppression", [boxes, scores, *limits], selected)
    return Match(
        Timed(partial(call, backend="cpu"), lambda out: (i := out.indices.numpy())[i >= 0]),
        {"onnxruntime": Timed(operator, lambda out: out[:, 2].astype(np.int32))},
        kept,
        boxes.nbytes + scores.nbytes,
    )
