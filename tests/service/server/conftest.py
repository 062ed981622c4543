import pytest

from support.operations import host_scheduler
from support.server import serving


@pytest.fixture(scope="session")
def keyed():
    """A server that takes the keys `first` and `second`."""
    with serving(host_scheduler(), api_keys=" first, second\n") as running:
        yield running
