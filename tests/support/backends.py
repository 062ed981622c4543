"""Which backends the tests cover, and running requests on them."""

import functools
import os

import pytest

from support.programs import require
from transom import _native
from transom.backends import opencl
from transom.core.devices import UnavailableError
from transom.ops.registry import KERNELS
from transom.runtime.python_calls import make_job
from transom.runtime.scheduler import DevicePool, Scheduler, default_scheduler

CORE_KERNELS = [
    name
    for name in KERNELS
    if name.startswith("gemmlowp")
    or name in ("add", "reduce", "integral_image", "concatenate", "depth_concatenate")
]

# A target is a backend, or a variant of one after a slash. TRANSOM_TEST_TARGETS picks some.
# Plain "cpu" has the best ISA, so the variants are the others.
CPU_TARGETS = ["cpu", *(f"cpu/{isa}" for isa in _native.supported_isas()[:-1])]
ALL_TARGETS = ["reference", *CPU_TARGETS, "opencl", "gles"]


def _slower_opencl_paths():
    """A GPU with a vendor path has to pass on the others too."""
    try:
        paths = opencl.open_devices()[0].describe()["paths"]
    except UnavailableError:
        return []
    return [f"opencl/{path}" for path in paths[1:]]


_CHOSEN = os.environ.get("TRANSOM_TEST_TARGETS")
TARGETS = _CHOSEN.split(",") if _CHOSEN else [*ALL_TARGETS, *_slower_opencl_paths()]


def backend_of(target):
    return target.partition("/")[0]


def kernel_targets(kernels=KERNELS):
    """Every pair of a kernel and a target that has to run it."""
    return [
        pytest.param(kernel, target, id=f"{kernel}-{target}")
        for target in TARGETS
        for kernel in kernels
        if kernel in KERNELS and (backend_of(target) != "gles" or kernel in CORE_KERNELS)
    ]


@functools.cache
def _scheduler(target):
    backend, _, variant = target.partition("/")
    if not variant:
        return default_scheduler()

    def open_variant():
        try:
            module = __import__(f"transom.backends.{backend}", fromlist=["open_devices"])
        except ImportError as error:
            raise UnavailableError(str(error)) from error
        return module.open_devices(variant)

    return Scheduler(DevicePool({backend: open_variant}))


def scheduler_for(target):
    """The target's scheduler. A missing backend skips the test, except in CI, where it fails."""
    scheduler, backend = _scheduler(target), backend_of(target)
    devices = scheduler.pool.devices(backend)
    require(devices, f"{target} is unavailable: {scheduler.pool.unavailable.get(backend)}")
    return scheduler


def arguments_of(request):
    return {**request.inputs, **request.params, **request.outputs}


def repeated_job(kernel, request, **more):
    """The job of a Python call that has been made before, and so comes from the cache if it can."""
    make_job(KERNELS[kernel], (), arguments := arguments_of(request) | more)
    return make_job(KERNELS[kernel], (), arguments)


def run_on(target, kernel, request, **options):
    """The outputs of a request, having checked that the target's backend made them."""
    backend = backend_of(target)
    job = repeated_job(kernel, request, backend=backend, **options)
    outputs = scheduler_for(target).run(job)
    assert outputs[0].info.backend == backend
    return outputs
