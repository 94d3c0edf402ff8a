import lightning
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from torch import nn
from torch.nn.utils import get_total_norm

import torch_align
from tests.helpers import quiet_trainer, weights
from tests.training.small_runs import faces, networks, small_run
from torch_align import HOG, Cascade, GradientFit, Phase, Stage
from torch_align.formats.model_file import read_model

NEEDS_EMA = pytest.mark.skipif(not hasattr(callbacks, "EMAWeightAveraging"), reason="too old")


class Record(lightning.Callback):
    def __init__(self):
        self.steps, self.epochs, self.rates = [], [], []

    def on_train_epoch_start(self, trainer, module):
        self.epochs.append(weights(module.cascade))

    def on_before_optimizer_step(self, trainer, module, optimiser):
        self.rates.append({g["stage"]: g["lr"] / g["gain"] for g in optimiser.param_groups})

    def on_train_batch_end(self, trainer, module, *_):
        self.steps.append(weights(module.cascade))


def fit(phases, *others, cascade=networks, resume=None, **options):
    lightning.seed_everything(0, verbose=False)
    module, record = GradientFit(cascade(), phases), Record()
    trainer = quiet_trainer(
        callbacks=[record, *others], enable_checkpointing=len(others) > 1, **options
    )
    trainer.fit(module, faces(), ckpt_path=resume)
    return module.cascade, record


def every_epoch(folder, **options):
    return ModelCheckpoint(folder, "{epoch}", save_top_k=-1, **options)


def test_gradients_are_clipped_in_bfloat16():
    norms = []

    class Measured(GradientFit):
        def configure_gradient_clipping(self, *arguments, **options):
            super().configure_gradient_clipping(*arguments, **options)
            norms.append(get_total_norm([p.grad for p in self.parameters() if p.grad is not None]))

    quiet_trainer(precision="bf16-mixed", gradient_clip_val=1e-3).fit(
        Measured(networks(), 1), faces()
    )
    assert norms == pytest.approx([1e-3] * 4, rel=0.01)


@NEEDS_EMA
@pytest.mark.parametrize("only_weights", [False, True])
def test_a_moving_average_is_the_model_and_is_in_its_checkpoints(tmp_path, only_weights):
    phases, keep = [Phase(3, None, 0.02)], every_epoch(tmp_path, save_weights_only=only_weights)
    cascade, record = fit(phases, callbacks.EMAWeightAveraging(decay=0.7), keep)
    averages = record.steps[:1]
    for step in record.steps[1:]:
        averages.append(averages[-1].lerp(step, 0.3))
    torch.testing.assert_close(weights(cascade), averages[-1])
    middle, last = (torch_align.load(tmp_path / f"epoch={n}.ckpt").landmarker for n in (1, 2))
    torch.testing.assert_close(weights(middle), averages[3])
    torch.testing.assert_close(weights(last), averages[-1])
    assert middle.reference.equal(cascade.reference)
    assert all(each.stages[1].regressor.memory["trained"] for each in (cascade, last))
    if not only_weights:
        ema = callbacks.EMAWeightAveraging(decay=0.7)
        resumed, _ = fit(phases, ema, resume=tmp_path / "epoch=1.ckpt")
        torch.testing.assert_close(weights(resumed), averages[-1])


@pytest.mark.parametrize("max_epochs", [None, -1])
def test_stochastic_averaging_fits_into_the_phases(tmp_path, max_epochs):
    def run(*others, **options):
        swa = StochasticWeightAveraging(0.005, swa_epoch_start=0.5)
        return fit([Phase(2, [0]), Phase(2, [1])], swa, *others, max_epochs=max_epochs, **options)

    cascade, record = run(every_epoch(tmp_path))
    torch.testing.assert_close(weights(cascade), torch.stack(record.epochs[1:]).mean(0))
    rates = [[each[0], each[1]] for each in record.rates[2:]]
    assert rates == [pytest.approx([0.005, 0])] * 2 + [pytest.approx([0, 0.005])] * 4
    middle = torch_align.load(tmp_path / "epoch=2.ckpt").landmarker
    torch.testing.assert_close(weights(middle), torch.stack(record.epochs[1:3]).mean(0))
    torch.testing.assert_close(weights(run(resume=tmp_path / "epoch=2.ckpt")[0]), weights(cascade))


def test_stochastic_averaging_renews_only_the_statistics_of_what_learns():
    def cascade():
        layers = (nn.Sequential(nn.Linear(50, 10), nn.BatchNorm1d(10)) for _ in range(2))
        made = Cascade("five", [Stage(HOG(200, cells=1), each) for each in layers])
        made.stages[0].regressor.module[1].running_mean.fill_(3)
        return made

    trained, _ = fit([Phase(2, [1])], StochasticWeightAveraging(0.005, 1), cascade=cascade)
    frozen, learning = (stage.regressor.module[1] for stage in trained.stages)
    assert frozen.running_mean.eq(3).all()
    assert learning.num_batches_tracked == 4 + 2


@NEEDS_EMA
@pytest.mark.parametrize("name", ["judge", "detector"])
@pytest.mark.parametrize("kind", ["moving", "stochastic"])
def test_other_networks_take_their_average(name, kind, request, tmp_path):
    module, data = small_run(name, request)
    average = (
        callbacks.EMAWeightAveraging() if kind == "moving" else StochasticWeightAveraging(0.01, 1)
    )
    trainer = quiet_trainer(max_epochs=2, callbacks=[average])
    trainer.fit(module, data)
    part, trained = module.learning_part()
    hidden = next(trained.parameters())
    assert any(hidden.equal(each) for each in average._average_model.parameters())
    trainer.save_checkpoint(path := tmp_path / "after.ckpt")
    torch.testing.assert_close(read_model(path)[0][part].state_dict(), trained.state_dict())


@NEEDS_EMA
def test_solved_weights_are_not_averaged(request):
    (plain, data), (module, _) = (small_run("closed form", request) for _ in range(2))
    quiet_trainer().fit(plain, data)
    with pytest.warns(UserWarning, match="EMAWeightAveraging is left out"):
        quiet_trainer(callbacks=[callbacks.EMAWeightAveraging()]).fit(module, data)
    assert weights(module).equal(weights(plain))
