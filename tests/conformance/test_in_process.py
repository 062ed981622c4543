import pytest

from support.backends import kernel_targets, run_on
from support.conformance import KERNELS_WITH_CASES, assert_conforms, load_cases, to_request
from transom.ops.registry import KERNELS


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(KERNELS_WITH_CASES))
def test_cases_pass(kernel, target):
    for case in load_cases(kernel):
        outputs = run_on(target, kernel, to_request(case))
        assert_conforms(case, dict(zip(KERNELS[kernel].outputs, outputs, strict=True)))
