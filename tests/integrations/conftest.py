import pytest

from dsa_kernels.integrations import counts
from dsa_kernels.integrations.worker import WORKER


@pytest.fixture(autouse=True)
def a_worker_that_has_counted_nothing(monkeypatch):
    if WORKER.is_waiting:  # A real server's loader has run in this process.
        WORKER.check()
    for name, value in vars(WORKER).items():
        monkeypatch.setattr(WORKER, name, value)
    monkeypatch.setattr(counts, "_counts", {})
