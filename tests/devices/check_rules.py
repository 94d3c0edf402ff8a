"""The other checks prove something only if the device refuses and counts what it should."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.devices.simulated import counting

REFUSED = {
    "both the device and the CPU": lambda x: x + torch.ones(2),
    "no torch.float64": lambda x: x.double(),
    "no aten._linalg_eigh": torch.linalg.eigh,
    "no aten.linalg_qr": torch.linalg.qr,
    "no aten.linalg_cholesky": torch.linalg.cholesky,
    "no aten.linalg_pinv": torch.linalg.pinv,
    "NumPy": lambda x: x.numpy(),
    "generator": lambda x: x.normal_(generator=torch.Generator()),
    "second thread": lambda x: ThreadPoolExecutor().submit(x.sum).result(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_it_refuses_what_a_real_one_may(device, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        REFUSED[message](torch.eye(2, device=device))


def test_it_counts_operators_and_transfers_but_no_views(device):
    with counting() as counts:
        values = torch.ones(2, 3).to(device)
        total = (values.T[:2] * torch.tensor([1.0, 2], device=device)).sum().item()
    assert (total, counts.operators, counts.transfers) == (6, 2, 3)


def test_it_has_gradients_and_autocast(device):
    weight = torch.ones(2, 2, device=device, requires_grad=True)
    with torch.autocast(device.type, torch.float16):
        product = weight @ weight
    product.sum().backward()
    assert (product.dtype, weight.grad.tolist()) == (torch.float16, [[4, 4], [4, 4]])
