import pytest
from distributed import Client


@pytest.fixture
def threads():
    """A worker in this process, which sees what a test patches."""
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(processes=False, n_workers=1, threads_per_worker=2, **options) as client:
        yield client
