import pytest

from support.backends import TARGETS, scheduler_for
from transom.backends.gles import open_devices
from transom.backends.gles.commands import Limits


@pytest.fixture(scope="session", autouse=True)
def device():
    if "gles" not in TARGETS:
        pytest.skip("gles is not among TRANSOM_TEST_TARGETS")
    return scheduler_for("gles").pool.find("gles:0")


@pytest.fixture(scope="session")
def small_device(device):
    """The same driver, with limits so low that ordinary shapes pass all of them."""
    limits = Limits(
        buffer_bytes=256 << 10, groups=3, busy_groups=2, scratch_bytes=2048, product_depth=40
    )
    devices = open_devices(limits)
    yield devices[0]
    for each in devices:
        each.close()
