import pytest

from support.backends import scheduler_for
from support.devices import Rigged
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener


@pytest.fixture
def rig():
    """Makes a scheduler over the cpu and some rigged views of the first OpenCL device."""
    real = scheduler_for("opencl").pool.devices("opencl")[0]
    made = []

    def make(count=1, *, pool=None, device=None, **settings):
        devices = [Rigged(real, id=f"opencl:{index}", **device or {}) for index in range(count)]
        openers = {"cpu": default_opener("cpu"), "opencl": lambda: devices}
        made.append(Scheduler(DevicePool(openers, probe_seconds=0.02, **pool or {}), **settings))
        made[-1].pool.open("opencl")
        for each in devices:
            each.launched.clear()
            each.uploaded_bytes = 0
        return made[-1], *devices

    yield make
    for scheduler in made:
        scheduler.close()
