import pytest

from tests.devices.simulated import simulated_device


@pytest.fixture
def device(monkeypatch):
    """The simulated one. The library has two threads, however many cores there are."""
    monkeypatch.setattr("torch_align.threads.thread_count", lambda: 2)
    return simulated_device()
