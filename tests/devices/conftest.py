import pytest
import torch

from tests.devices.simulated import simulated_device


@pytest.fixture
def device():
    """The simulated one, with a second thread for work that should not be given to it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield simulated_device()
    torch.set_num_threads(threads)
