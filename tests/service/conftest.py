import pytest

from support.monitoring import host_scheduler
from support.server import serving


@pytest.fixture(scope="session")
def server():
    """A server with the default settings, for tests that leave it as they found it."""
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def keyed():
    """A server that takes the keys `first` and `second`."""
    with serving(host_scheduler(), api_keys=" first, second\n") as running:
        yield running
