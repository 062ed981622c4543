"""Validate, given specs alone, says valid exactly when run succeeds, and predicts its outputs."""

from dataclasses import replace

import pytest

from support.backends import backend_of, kernel_targets, scheduler_for
from support.mutations import mutate
from support.samples import assert_matches_reference, samples
from transom import Error, Tensor
from transom.backends import reference
from transom.errors import InvalidTensorError, OutOfRangeError
from transom.ops.registry import KERNELS
from transom.runtime.planner import Limits
from transom.runtime.scheduler import prepare_job
from transom.runtime.verdict import judge

LIMITS = Limits(output_bytes=1 << 20, ops=10**7)


def without_data(value):
    if isinstance(value, list):
        return [each.spec for each in value]
    return value.spec if isinstance(value, Tensor) else value


@pytest.mark.parametrize(("kernel", "target"), kernel_targets())
def test_validate_foretells_run(kernel, target):
    definition, scheduler = KERNELS[kernel], scheduler_for(target)
    for draw, valid in samples(kernel, 80, budget=200):
        options = {"backend": backend_of(target), "windows": draw.choice((None, None, None, 3))}
        request = replace(mutate(draw, definition, valid), options=options)
        specs = {name: without_data(value) for name, value in request.inputs.items()}
        verdict = judge(scheduler, definition, replace(request, inputs=specs), LIMITS)
        if not verdict.valid:
            with pytest.raises(Error) as refusal:
                scheduler.run(prepare_job(definition, request, LIMITS))
            assert refusal.value.to_problem() == verdict.error.to_problem(), request
            assert refusal.value.status < 500, request
            continue
        try:
            job = prepare_job(definition, request, LIMITS)
        except InvalidTensorError:
            assert any("provided that every value fits" in note for note in verdict.notes), request
            continue
        try:
            outputs = scheduler.run(job)
        except OutOfRangeError:  # no spec foretells the values
            with pytest.raises(OutOfRangeError):
                reference.evaluate(job.plan.call, job.arrays)
            continue
        assert list(verdict.outputs.values()) == [output.spec for output in outputs], request
        assert verdict.promise == "exact"
        assert_matches_reference(kernel, request, outputs)
