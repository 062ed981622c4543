"""Each lack alone, since refusing a call for one can hide that it needs another."""

import numpy as np
import pytest

from support.samples import samples
from support.weak_devices import assert_exact_or_refused, check, has_floats, without
from transom.errors import UnsupportedBackendError
from transom.ops.registry import KERNELS


@pytest.fixture(scope="module", params=["subnormals", "fma", "f64", "exact_division"])
def weak(request):
    with without(request.param) as scheduler:
        yield scheduler


@pytest.mark.parametrize("kernel", KERNELS)
def test_what_it_does_not_refuse_is_exact(weak, kernel):
    requests = [request for _, request in samples(kernel, 12, budget=500)]
    assert_exact_or_refused(weak, kernel, max(requests, key=lambda each: has_floats(kernel, each)))


def test_f16_attention_needs_the_subnormals_of_f32():
    q, k = np.float16([[[1]]]), np.float16([[[0]] * 8 + [[-86.5]]])  # a weight of 3e-39
    v = np.float16([[[0]] * 8 + [[np.inf]]])
    with (
        without("subnormals") as scheduler,
        pytest.raises(UnsupportedBackendError, match="flushes"),
    ):
        check(scheduler, "attention", q, k, v, scale=1)
