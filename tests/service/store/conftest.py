import pytest

from support.monitoring import host_scheduler
from support.s3 import CREDENTIALS, s3_server
from support.server import serving


@pytest.fixture(scope="session")
def _s3_server():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3_credentials(monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def s3_endpoint(_s3_server, s3_credentials):
    return _s3_server


@pytest.fixture
def server():
    with serving(host_scheduler()) as running:
        yield running
