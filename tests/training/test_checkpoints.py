import io

import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision

import torch_align
from tests.helpers import quiet_trainer, weights
from tests.training.small_runs import MODULES, faces, linear, small_run
from torch_align import HOG, Cascade, ClosedFormFit, GradientFit, Jitter, Linear, Stage
from torch_align.cli.fit import _start_from
from torch_align.formats.model_file import ModelFileError, read_model


def fit(module, data, folder, callbacks=(), resume=None, **options):
    """Returns the checkpoint of each epoch."""
    keep = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = quiet_trainer(
        max_epochs=2, enable_checkpointing=True, callbacks=[keep, *callbacks], **options
    )
    trainer.fit(module, data, ckpt_path=resume)
    return sorted(folder.glob("*.ckpt"))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return fit(ClosedFormFit(linear()), faces(), tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", MODULES)
def test_each_module_trains_in_float16_with_a_monitor_and_comes_back(name, request, tmp_path):
    module, data = small_run(name, request)
    # Asked for by name, 16-mixed would be bfloat16 on a CPU, which has no scaler.
    float16, monitor = MixedPrecision("16-mixed", "cpu"), LearningRateMonitor()
    options = {"logger": CSVLogger(tmp_path), "plugins": float16, "log_every_n_steps": 1}
    first, last = fit(module, data, tmp_path, [monitor], **options)
    assert name == "experts" or all(monitor.lrs.values())

    again = type(module).load_from_checkpoint(last)
    assert again.settings() == module.settings()
    if plan := getattr(module, "box_plan", None):
        torch.testing.assert_close(again.box_plan.kind, plan.kind)
    torch.testing.assert_close(again.state_dict(), module.state_dict(), rtol=0, atol=0)
    found, expected = (quiet_trainer().predict(each, datamodule=data) for each in (again, module))
    assert len(found)
    torch.testing.assert_close(found, expected)

    (part, trained), (early, _) = module.learning_part(), read_model(first)
    torch.testing.assert_close(read_model(last)[0][part].state_dict(), trained.state_dict())
    assert early.keys() == module.parts().keys()


def test_predictions_are_in_the_pictures_own_pixels(checkpoints, cartoons, tmp_path, photo):
    module = ClosedFormFit.load_from_checkpoint(io.BytesIO(checkpoints[1].read_bytes()))
    points = torch.tensor([[230.0, 190], [305, 188], [268, 235], [240, 272], [300, 270]])
    data = torch_align.LandmarkDataModule.from_faces(
        [photo.copy() for _ in range(4)], points.expand(4, 5, 2), validation=0.9
    )
    [found], [batch] = quiet_trainer().predict(module, data), data.predict_dataloader()
    assert batch.points[0].equal(points)
    expected = torch_align.load(checkpoints[1]).predict(photo, batch.boxes).points
    torch.testing.assert_close(found, expected)

    images = torch.tensor(photo).permute(2, 0, 1)[None] / 255
    pairs = torch.utils.data.DataLoader([(images[0], batch.boxes[0])])
    for each in (quiet_trainer().predict(module, pairs)[0], module(images, batch.boxes[:1])):
        torch.testing.assert_close(each, expected[:1], atol=0.01, rtol=0)


def test_a_checkpoint_from_the_middle_is_the_stages_so_far(checkpoints):
    middle, last = (torch_align.load(path).landmarker for path in checkpoints)
    batch = next(iter(faces().val_dataloader()))
    expected = last(batch.images, batch.boxes, every_stage=True)[1]
    torch.testing.assert_close(middle(batch.images, batch.boxes), expected)


def test_a_run_can_start_from_one(checkpoints):
    _start_from(checkpoints[1], module := GradientFit(linear()))
    assert weights(module.cascade).equal(weights(torch_align.load(checkpoints[1]).landmarker))


def test_arguments_replace_the_checkpoints_and_a_subclass_keeps_its_own(tmp_path):
    class Mine(ClosedFormFit):
        def __init__(self, note, **others):
            super().__init__(**others)
            self.save_hyperparameters("note")

    class OwnJitter(Jitter):
        pass

    path = fit(Mine("hello", cascade=linear(), jitter=OwnJitter()), faces(), tmp_path)[1]
    with pytest.raises(ModelFileError, match="OwnJitter: pass `jitter=`"):
        Mine.load_from_checkpoint(path)
    again = Mine.load_from_checkpoint(path, jitter=Jitter(0.2), starts=7)
    assert (again.hparams.note, again.jitter.shift, again.starts) == ("hello", 0.2, 7)
    with pytest.raises(ModelFileError, match="from ClosedFormFit, not from GradientFit"):
        GradientFit.load_from_checkpoint(path)


def test_a_run_of_parts_that_cannot_be_saved_still_resumes(tmp_path):
    class Unregistered(Linear):
        pass

    def cascade():
        return Cascade("five", [Stage(HOG(w, cells=1), Unregistered()) for w in (300, 200)])

    whole, resumed = ClosedFormFit(cascade()), ClosedFormFit(cascade())
    first, last = fit(whole, faces(), tmp_path)
    with pytest.raises(ModelFileError, match=r"only weights.*register"):
        torch_align.load(last)
    fit(resumed, faces(), tmp_path / "resumed", resume=first)
    for each in (resumed, ClosedFormFit.load_from_checkpoint(last, cascade=cascade())):
        assert weights(each).equal(weights(whole))


class Hook:
    def __reduce__(self):
        return pytest.fail, ("the checkpoint's code was run",)


def _with_weight(checkpoint, weight):
    checkpoint["state_dict"]["cascade.stages.0.regressor.weight"] = weight
    return checkpoint


BAD = {
    "earlier version's": lambda good: {"state_dict": good["state_dict"]},
    "not a Lightning checkpoint": lambda good: good["state_dict"],
    "might run code": lambda good: good | {"extra": Hook()},
    "NaN": lambda good: _with_weight(good, torch.tensor(torch.nan)),
    "damaged": lambda good: _with_weight(good, torch.zeros(1).expand(10**6, 10**6)),
    "do not fit": lambda good: _with_weight(good, torch.zeros(3)),
}


@pytest.mark.parametrize("message", BAD)
def test_other_files_get_a_clear_error(checkpoints, tmp_path, message):
    torch.save(BAD[message](torch.load(checkpoints[1])), path := tmp_path / "bad.ckpt")
    for read in (torch_align.load, ClosedFormFit.load_from_checkpoint):
        with pytest.raises(ModelFileError, match=f"bad.ckpt.*{message}"):
            read(path)


@pytest.mark.parametrize("length", [0, 3000])
def test_a_checkpoint_that_is_cut_off_gets_one_too(checkpoints, tmp_path, length):
    (path := tmp_path / "cut.ckpt").write_bytes(checkpoints[1].read_bytes()[:length])
    with pytest.raises(ModelFileError, match="checkpoint"):
        torch_align.load(path)
