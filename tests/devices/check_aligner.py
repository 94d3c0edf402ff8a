import copy

import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import cartoon, quiet_trainer, weights
from tests.training.small_runs import faces, linear, networks, solved
from torch_align import Aligner, GradientFit, Phase
from torch_align.models import NoDetector


def test_a_list_of_pictures_gets_the_cpus_faces(device, photo, photo_face):
    for found in torch_align.load(device=device).predict([photo, photo], min_face=150):
        assert found.points.device == found.scores.device == device
        # On the CPU, the detector works in 8 bits.
        torch.testing.assert_close(found.points.cpu(), photo_face.points, atol=3, rtol=0)


def descended():
    torch.manual_seed(0)
    quiet_trainer(limit_val_batches=0).fit(module := GradientFit(networks(), [Phase(1)]), faces())
    return module.cascade


@pytest.mark.parametrize("trained", [solved, descended])
def test_an_update_gives_the_cpus_model(device, trained, monkeypatch):
    monkeypatch.setattr("torch_align.solvers.replay._STEPS", 3)
    on_cpu, random = Aligner(copy.deepcopy(trained()), NoDetector()), np.random.default_rng(1)
    moved, before = copy.deepcopy(on_cpu).to(device), weights(on_cpu)
    images, points = zip(*(cartoon(random) for _ in range(3)), strict=True)
    for aligner in (on_cpu, moved):
        aligner.update(images, np.array(points), augmentation=None)
    assert {tensor.device for tensor in moved.state_dict().values()} == {device}
    assert (weights(moved) - weights(on_cpu)).norm() < 0.02 * (weights(on_cpu) - before).norm()


def test_a_loaded_state_stays_on_the_device(device):
    cascade = linear().to(device)
    cascade.load_state_dict(solved().state_dict())
    assert cascade.stages[0].regressor.memory["trained"].factor.device == device
