import lightning
import numpy as np
import pytest
import safetensors.torch
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchvision.models import resnet18

import torch_align
from tests.helpers import (
    SMALL_FACES,
    network_cascade,
    pts_text,
    quiet_trainer,
    weights,
    write_cartoons,
)
from torch_align import (
    HOG,
    IBUG68,
    Aligner,
    Cascade,
    ClosedFormFit,
    Crop,
    GradientFit,
    Jitter,
    LandmarkDataModule,
    Linear,
    Network,
    OtherFaces,
    Phase,
    Stage,
    VotingResNet,
)
from torch_align.formats.labels.pts import read_pts
from torch_align.solvers.muon import orthogonalise


def fit(root, phases, cascade=None, checkpoint=None, others=None, workers=0, **trainer):
    lightning.seed_everything(0, verbose=False)
    module = GradientFit(cascade or network_cascade(), phases)
    options = {"cache_gb": 0.1, "num_workers": workers, "augmentation": SMALL_FACES}
    data = LandmarkDataModule(root, others=others, copies=2, batch_size=16, **options)
    quiet_trainer(limit_val_batches=0, **trainer).fit(module, data, ckpt_path=checkpoint)
    return module.cascade


def error(cascade, root):
    return torch_align.evaluate(Aligner(cascade), root)["nme"]


def test_stages_learn_one_by_one_and_then_end_to_end(cartoons, device):
    cascade = fit(cartoons, [Phase(14, [0], 0.01)], accelerator=device, devices=1)
    first, after_one = weights(cascade.stages[0].regressor.output), error(cascade, cartoons)
    assert not cascade.stages[1].regressor.output.weight.any()
    fit(cartoons, [Phase(14, [1], 0.01)], cascade)
    assert weights(cascade.stages[0].regressor.output).equal(first)
    assert error(cascade, cartoons) < min(after_one, 5)
    fit(cartoons, [Phase(1, learning_rate=1e-4, end_to_end=True)], cascade)
    assert not weights(cascade.stages[0].regressor.output).equal(first)
    assert error(cascade, cartoons) < 5


def test_no_layers_and_a_squared_loss_reach_the_closed_form(cartoons):
    data = LandmarkDataModule(cartoons, copies=8, batch_size=10_000)
    batch = next(iter(data.train_dataloader()))
    loader, still = torch.utils.data.DataLoader([batch], batch_size=None), Jitter(0, 0, 0)
    solved, descended = (
        Cascade("five", [Stage(HOG(250, cells=1, orientations=4, points=[0, 2, 4]), regressor)])
        for regressor in (Linear(), Network([], []))
    )
    quiet_trainer().fit(ClosedFormFit(solved, 1e-8, 1, still, robustness=0), loader)
    # Each face's features never change here, so one batch of them is as good as its pictures.
    descent = GradientFit(descended, [Phase(250, None, 0.15, 1)], "squared", 0, still)
    quiet_trainer().fit(descent, loader)
    with torch.no_grad():
        expected, found = (model(batch.images, batch.boxes) for model in (solved, descended))
    step = (expected - solved.start(batch.boxes)).norm(dim=2).mean()
    assert (found - expected).norm(dim=2).mean() < 0.03 * step


def test_a_killed_run_resumes_to_the_same_model(cartoons, tmp_path):
    class Kill(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if (trainer.current_epoch, index) == (2, 1):
                raise MemoryError

    with pytest.raises(MemoryError):
        fit(cartoons, 2, callbacks=[Kill(), ModelCheckpoint(tmp_path)], enable_checkpointing=True)
    resumed = fit(cartoons, 2, checkpoint=next(tmp_path.glob("*.ckpt")))
    torch.testing.assert_close(weights(resumed), weights(fit(cartoons, 2)))


def test_persistent_workers_change_nothing(cartoons):
    alone, helped = (fit(cartoons, 1, workers=workers, max_epochs=2) for workers in (0, 1))
    torch.testing.assert_close(helped.state_dict(), alone.state_dict())


def test_the_output_follows_the_main_sets_conventions(cartoons, tmp_path):
    write_cartoons(tmp_path / "other", 60, seed=2)
    for path in tmp_path.rglob("*.pts"):
        path.write_text(pts_text(read_pts(path) + np.outer([0, 0, 1, 0, 0], [0, 1.5])))
    cascade = fit(cartoons, [Phase(16, None, 0.02)], others=[OtherFaces(str(tmp_path), 0.6)])
    batch = next(iter(LandmarkDataModule(cartoons).test_dataloader()))
    assert abs((cascade(batch.images, batch.boxes) - batch.points)[:, 2, 1].mean()) < 0.3


def test_five_points_label_three_of_the_68_and_the_eye_centres(cartoons, faces68):
    others = [OtherFaces(str(cartoons), share=0.5)]
    batch = next(iter(LandmarkDataModule(faces68, others=others, copies=1).train_dataloader()))
    five, shapes = batch.sources == 1, torch.randn_like(batch.points)
    targets = batch.targets(shapes, IBUG68)
    assert five.float().mean() == 0.5
    assert targets[~five].equal(batch.points[~five])
    assert targets[five].isfinite().all(2).sum(1).unique().tolist() == [15]
    torch.testing.assert_close(IBUG68.locate(targets, "left_eye")[five], batch.groups[five, 0])
    assert (batch.groups[five, 0, 0] < batch.groups[five, 1, 0]).all()


def test_a_voting_stage_starts_from_a_resnets_file_and_learns(cartoons, tmp_path):
    lightning.seed_everything(0, verbose=False)
    trunk, path = resnet18().state_dict(), tmp_path / "resnet.safetensors"
    safetensors.torch.save_file(trunk, path)
    cascade = Cascade("five", [Stage(Crop(900, 32), VotingResNet(16))])
    module = GradientFit(
        cascade, [Phase(8, None, 4e-3, 1)], jitter=Jitter(0.2), pretrained=str(path)
    )
    data = LandmarkDataModule(cartoons, copies=2, batch_size=16)
    quiet_trainer(limit_val_batches=0).fit(module, data)
    first = cascade.stages[0].regressor.trunk.conv1.weight
    torch.testing.assert_close(first, trunk["conv1.weight"].sum(1, keepdim=True))
    batch = next(iter(data.test_dataloader()))
    moved = batch.boxes + 5
    start, end = (cascade(batch.images, moved, every_stage=True) - batch.points).norm(dim=3)
    assert end.mean() < 0.7 * start.mean()


@pytest.mark.parametrize("shape", [(8, 30), (30, 8), (3, 5, 9)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    matrices = torch.tensor(np.random.default_rng(0).normal(size=shape)) * 7
    values = torch.linalg.svdvals(orthogonalise(matrices))
    assert 0.6 < values.min() <= values.max() < 1.25


def test_a_phase_for_a_missing_stage_is_refused():
    with pytest.raises(ValueError, match="stages from 0 to 1"):
        GradientFit(network_cascade(), [Phase(1, [2])])
    with pytest.raises(TypeError, match="GradientFit trains networks"):
        ClosedFormFit(network_cascade())


def test_the_lid_loss_counts_a_shut_eye_nine_times():
    stages = [Stage(HOG(100), Linear())]
    module, errors = GradientFit(Cascade(IBUG68, stages), lids=1), torch.zeros(1, 68, 2)
    errors[0, [37, 38], 1] = -2

    def loss(ratio):
        labels = torch.full((1, 68, 2), torch.nan)
        eye = [[0, 0], [3, -5 * ratio], [7, -5 * ratio], [10, 0], [7, 5 * ratio], [3, 5 * ratio]]
        labels[0, 36:42] = torch.tensor(eye)
        return module._lid_loss(errors, labels).item()

    assert [loss(0.3), loss(0.1), loss(0)] == pytest.approx([1, 9, 9])
    with pytest.raises(ValueError, match="no eyelids"):
        GradientFit(network_cascade(), lids=1)
