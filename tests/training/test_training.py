import shutil

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torch_align
from tests.helpers import REPOSITORY, SMALL_FACES, quiet_trainer, small_cascade, weights
from torch_align import HOG, Aligner, Cascade, ClosedFormFit, LandmarkDataModule, Linear, Stage
from torch_align.cli import main
from torch_align.formats.model_file import read_model


def fit(root, seed=0, checkpoint=None, workers=0, **trainer):
    lightning.seed_everything(seed, verbose=False)
    module = ClosedFormFit(small_cascade())
    options = {"copies": 2, "batch_size": 32, "num_workers": workers, "augmentation": SMALL_FACES}
    data = LandmarkDataModule(root, **options)
    quiet_trainer(**trainer).fit(module, data, ckpt_path=checkpoint)
    return module


@pytest.fixture(scope="module")
def unbroken(cartoons):
    return fit(cartoons)


def test_the_default_trainer_learns_and_reports_to_tensorboard(cartoons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lightning.seed_everything(0)
    cascade = small_cascade()
    trainer = lightning.Trainer(devices=1)
    trainer.fit(ClosedFormFit(cascade), LandmarkDataModule(cartoons))
    assert trainer.global_step == len(cascade.stages)
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1
    assert torch_align.evaluate(Aligner(cascade), cartoons)["nme"] < 2.5

    assert isinstance(trainer.logger, TensorBoardLogger)
    events = EventAccumulator(trainer.logger.log_dir).Reload()
    errors = [event.value for event in events.Scalars("validation/nme")]
    assert len(errors) == 3
    assert errors[-1] < errors[0]
    pictures = ("error_by_stage", "cumulative_error", "typical_faces", "worst_faces")
    assert set(events.Tags()["images"]) == {f"validation/{name}" for name in pictures}


def test_the_seed_decides_the_model_whatever_the_workers(cartoons, unbroken):
    torch.testing.assert_close(weights(fit(cartoons, workers=1)), weights(unbroken))
    assert not weights(fit(cartoons, seed=1)).allclose(weights(unbroken))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_killed_run_resumes_to_the_same_model(cartoons, unbroken, tmp_path, workers):
    class Kill(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if (trainer.current_epoch, index) == (1, 1):
                raise MemoryError

    with pytest.raises(MemoryError):
        fit(cartoons, callbacks=[Kill(), ModelCheckpoint(tmp_path)], enable_checkpointing=True)
    resumed = fit(cartoons, checkpoint=next(tmp_path.glob("*.ckpt")), workers=workers)
    torch.testing.assert_close(weights(resumed), weights(unbroken))


def test_resuming_a_finished_run_changes_nothing(cartoons, unbroken, tmp_path):
    fit(cartoons, callbacks=[ModelCheckpoint(tmp_path)], enable_checkpointing=True)
    assert weights(fit(cartoons, checkpoint=next(tmp_path.glob("*.ckpt")))).equal(weights(unbroken))


def test_too_few_epochs_are_reported(cartoons):
    with pytest.warns(UserWarning, match="only 1 of 3 epochs"):
        fit(cartoons, max_epochs=1)


def test_every_stage_is_solved_when_batches_are_limited(cartoons):
    module = fit(cartoons, limit_train_batches=2)
    assert all(stage.regressor.weight.any() for stage in module.cascade.stages)


def test_a_users_own_loader_trains_on_any_device(cartoons, device):
    batches = [tuple(batch) for batch in LandmarkDataModule(cartoons, copies=2).train_dataloader()]
    cascade, loader = small_cascade(), torch.utils.data.DataLoader(batches, batch_size=None)
    quiet_trainer(accelerator=device, devices=1).fit(ClosedFormFit(cascade), loader)
    assert torch_align.evaluate(Aligner(cascade), cartoons)["nme"] < 5


def test_data_of_another_scheme_is_refused(cartoons):
    module = ClosedFormFit(Cascade("ibug68", [Stage(HOG(100), Linear())]))
    with pytest.raises(ValueError, match=r"5 points a face, but .* has 68"):
        quiet_trainer().fit(module, LandmarkDataModule(cartoons))


@pytest.mark.filterwarnings("ignore")
def test_a_model_is_made_from_the_users_faces_alone(faces68, photo, tmp_path, monkeypatch):
    """The three steps of docs/own-model.md, cut short, with the shipped weights out of reach."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(faces68, "faces")
    for module in ("aligner", "detectors", "loader"):
        for name in ("WEIGHTS", "SHIPPED_DETECTOR"):
            monkeypatch.setattr(
                f"torch_align.inference.{module}.{name}", tmp_path / "none", raising=False
            )
    monkeypatch.setattr("torch_align.solvers.observation._SAMPLES_TO_REMEMBER", 1)
    monkeypatch.setattr("torch_align.training.judge_fit._BATCHES_TO_REMEMBER", 1)

    def fit(*configs, options):
        files = [f"--config={REPOSITORY}/configs/{name}.yaml" for name in configs]
        shared = "--data.validation=0.4", "--trainer.logger=false"
        assert main(["fit", *files, *shared, *options]) == 0

    verifier = [[12, 4, 4], [24, 3, 2], [24, 3, 2], [32, 2, 2]]
    narrow = [
        "--model.detector.proposer=[[12, 5, 5], [24, 3, 2], [16, 3, 1], [16, 3, 1]]",
        f"--model.detector.verifiers={[verifier] * 2}",
        "--model.learning_rate=0.01",
    ]
    fit(
        "own/1_detector",
        options=[*narrow, "--data.batches=150", "--data.batch_size=4", "--trainer.max_epochs=1"],
    )
    phases = "--model.phases=[{epochs: 1, starts: 2, learning_rate: 0.004}]"
    fit(
        "face68",
        "own/2_landmarks",
        options=[phases, "--data.epoch_size=960", "--data.batch_size=16"],
    )
    short = "--model.epochs=1", "--model.calibration_copies=8"
    fit(
        "own/3_judge",
        options=[*short, "--data.epoch_size=1280", "--data.batch_size=16"],
    )

    parts, card = read_model("runs/own/model.safetensors")
    assert parts.keys() == {"landmarker", "judge", "detector"}
    assert not card.licence
    model = torch_align.load("runs/own/model.safetensors")
    report = torch_align.evaluate(model, "faces", boxes="detector")
    assert (report["missed"], report["failure_rate"] < 50) == (0, True)
    assert model.predict(photo, [200, 450, 330, 590]).scores < model.predict(photo).scores[0]
