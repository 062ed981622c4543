import pytest

from support.server import serving


@pytest.fixture(scope="session")
def server():
    """A server with the default settings, for tests that leave it as they found it."""
    with serving() as running:
        yield running
