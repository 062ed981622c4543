import os

import pytest

# Or every fork after a test of gRPC would wait for its threads.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


@pytest.fixture(scope="session", autouse=True)
def _data_home(tmp_path_factory):
    """No server that a test starts, in this process or another, finds the user's own store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.delenv("TRANSOM_STORE", raising=False)
        yield
