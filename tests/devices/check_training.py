from contextlib import ExitStack

import lightning
import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy

from tests.devices.simulated import counting
from tests.helpers import quiet_trainer, weights
from tests.training.small_runs import MODULES, faces, small_run


class AnyAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_on(device, **options):
    strategy = SingleDeviceStrategy(device, AnyAccelerator())
    return quiet_trainer(accelerator="auto", strategy=strategy, max_epochs=2, **options)


def state_of(module):
    return torch.cat(
        [tensor.flatten() for tensor in module.learning_part()[1].state_dict().values()]
    )


@pytest.mark.parametrize("name", MODULES)
def test_each_module_trains_validates_and_predicts(name, device, request):
    module, data = small_run(name, request)
    before, trainer = state_of(module), trainer_on(device, num_sanity_val_steps=0)
    trainer.fit(module, data)
    assert any(key.startswith("validation/") for key in trainer.callback_metrics)
    assert state_of(module).isfinite().all()
    assert not state_of(module).equal(before)
    found, expected = (t.predict(module, datamodule=data) for t in (trainer, quiet_trainer()))
    if name != "detector":  # On the CPU it works in 8 bits.
        torch.testing.assert_close(found, expected, atol=0.05, rtol=0)


def test_closed_form_in_float16_gives_the_cpus_weights(device, request):
    (module, data), (expected, _) = (small_run("closed form", request) for _ in range(2))
    trainer_on(device, plugins=MixedPrecision("16-mixed", device.type)).fit(module, data)
    quiet_trainer().fit(expected, data)
    torch.testing.assert_close(weights(module), weights(expected), atol=0.05, rtol=0.01)


class FirstStep(lightning.Callback):
    """Counts from before the first batch is moved until its step is done."""

    def on_train_epoch_start(self, trainer, module):
        self.block = ExitStack()
        self.counts = self.block.enter_context(counting())

    def on_train_batch_end(self, *_):
        self.block.close()
        raise InterruptedError


@pytest.mark.parametrize("name", ["closed form", "gradient", "forest", "incremental"])
def test_a_steps_cost_does_not_grow_with_its_batch(name, device):
    few, many = FirstStep(), FirstStep()
    for size, step in ((2, few), (18, many)):
        with pytest.raises(InterruptedError):
            trainer = trainer_on(device, callbacks=[step], limit_val_batches=0)
            trainer.fit(MODULES[name](), faces(19, size, validation=0))
    assert many.counts == few.counts
    assert few.counts.transfers <= 30, few.counts.places
