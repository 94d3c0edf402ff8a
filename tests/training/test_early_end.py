import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping

from tests.helpers import cartoon, network_cascade, quiet_trainer, small_cascade, weights
from torch_align import Aligner, ClosedFormFit, GradientFit, LandmarkDataModule, Phase

ENDS = {
    "stopping": lambda: {"callbacks": [EarlyStopping("validation/nme", stopping_threshold=1e9)]},
    "max_epochs": lambda: {"max_epochs": 1},
    "max_steps": lambda: {"max_steps": 1},
    "max_time": lambda: {"max_time": {"microseconds": 1}},
}


@pytest.mark.parametrize("end", [*ENDS, "closed form"])
def test_a_model_can_be_updated_after_any_early_end(cartoons, end):
    module = GradientFit(network_cascade(), 5) if end in ENDS else ClosedFormFit(small_cascade())
    with pytest.warns(UserWarning, match="ended after only"):
        trainer = quiet_trainer(**ENDS.get(end, ENDS["max_epochs"])())
        trainer.fit(module, LandmarkDataModule(cartoons, copies=1, batch_size=32))
    before = weights(module.cascade)
    Aligner(module.cascade).update(*cartoon(np.random.default_rng(0)), augmentation=None)
    assert not weights(module.cascade).equal(before)


def test_each_phases_rate_rises_and_falls_on_its_own_stages(cartoons):
    rates = []

    class Record(lightning.Callback):
        def on_before_optimizer_step(self, trainer, module, optimiser):
            groups = {group["stage"]: group for group in optimiser.param_groups}
            rates.append([groups[stage]["lr"] / groups[stage]["gain"] for stage in (0, 1)])

    module = GradientFit(network_cascade(), [Phase(2, [0], 0.97), Phase(1, [1], 0.097)])
    data = LandmarkDataModule(cartoons, validation=0, copies=1, batch_size=30)
    quiet_trainer(callbacks=[Record()], limit_val_batches=0).fit(module, data)
    expected = [[0.875, 0], [0.625, 0], [0.375, 0], [0.125, 0], [0, 0.075], [0, 0.025]]
    torch.testing.assert_close(torch.tensor(rates), torch.tensor(expected))
