"""non_max_suppression on long lines: its rounds, and stopping between them."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, scheduler_for
from support.jobs import assert_right, at_every_checkpoint, job_for
from transom import Spec
from transom.backends.program import compile_call
from transom.errors import DeadlineExceededError

targets = pytest.mark.parametrize("target", [target for target in TARGETS if target != "gles"])


def detections(count, field, *lines):
    random = np.random.default_rng(0)
    corners = random.uniform(0, field, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 30, (count, 2))])
    return boxes.astype(np.float32), random.random((*lines, count), np.float32).round(3)


@targets
@pytest.mark.parametrize("params", [{"k": 3000}, {"k": 600}, {"k": 3000, "score_threshold": 0.7}])
def test_lines_of_many_rounds_match_the_reference(target, params):
    boxes, scores = detections(1500, 300, 2)
    scores[1, ::5] = np.nan
    job = job_for("non_max_suppression", boxes, scores, **params, backend=backend_of(target))
    assert_right(job, outputs := scheduler_for(target).run(job))
    assert 256 < outputs[1].numpy().min() <= outputs[1].numpy().max() < 1500


@pytest.mark.parametrize("target", [t for t in TARGETS if backend_of(t) in ("cpu", "opencl")])
def test_a_line_resumes_where_it_paused(target):
    count = 8000  # pairs of equal boxes, and none that meet otherwise
    boxes = (np.arange(2 * count) % count)[:, None].astype(np.float32) + np.float32([0, 0, 1, 1])
    job = job_for("non_max_suppression", boxes, -np.arange(2 * count, dtype="f4"), k=count + 1)
    pauses = []
    indices, kept = launch(target, job, lambda: pauses.append(1))
    assert (indices.tolist(), kept) == ([*range(count), -1], count)
    assert len(pauses) >= 1.5 * count**2 // 2**24


@targets
def test_100_000_boxes_stop_at_a_checkpoint(target):
    """Billions of comparisons remain, so a launch that did them all would pass no checkpoint."""
    job = job_for("non_max_suppression", *detections(100_000, 10**5), k=100_000)
    checks = iter([job.checkpoint, job.cancel, job.checkpoint])
    with pytest.raises(DeadlineExceededError, match="cancelled"):
        launch(target, job, lambda: next(checks)())


def test_a_deadline_reaches_the_native_loop():
    boxes, scores = detections(400_000, 10**6)
    with pytest.raises(DeadlineExceededError) as stopped:
        transom.non_max_suppression(boxes, scores, k=400_000, backend="cpu", timeout_ms=300)
    assert "stopping.py" in [entry.path.name for entry in stopped.traceback]


def launch(target, job, checkpoint):
    device, call = scheduler_for(target).pool.devices(backend_of(target))[0], job.plan.call
    outputs = [np.empty(spec.shape, np.int32) for spec in call.outputs]
    with at_every_checkpoint(checkpoint):
        device.run(compile_call(device, call), job.arrays, outputs, job.memos)
    return outputs


@pytest.mark.parametrize(
    ("boxes", "scores", "params", "words"),
    [
        ((5, 4), (6,), {}, "[..., B, 4]"),
        ((2, 5, 4), (3, 5), {}, "do not broadcast"),
        ((5, 4), (5,), {"iou_threshold": 50}, "from 0 to 1"),
        ((5_000_000, 4), (5_000_000,), {}, "the limit is 4,194,304"),
    ],
)
def test_a_refusal_names_its_cause(boxes, scores, params, words):
    specs = Spec("f32", boxes), Spec("f32", scores)
    assert words in str(transom.validate("non_max_suppression", *specs, k=1, **params).error)
