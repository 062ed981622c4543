import pytest

from support.backends import TARGETS, scheduler_for


@pytest.fixture(scope="session", autouse=True)
def device():
    if "opencl" not in TARGETS:
        pytest.skip("opencl is not among TRANSOM_TEST_TARGETS")
    return scheduler_for("opencl").pool.find("opencl:0")
