import signal
import sys

import lightning
import pytest
import yaml

import torch_align
from torch_align.cli import main

PARTS = """
import torch_align
from torch import nn

class Unregistered(torch_align.Linear):
    pass

@torch_align.register
class FolderRegressor(torch_align.Regressor):
    def __init__(self, width: int = 4):
        super().__init__()
        self.width = width

    def build(self, features):
        first = nn.Linear(features.length, self.width)
        self.layers = nn.Sequential(first, nn.Linear(self.width, 2 * features.landmarks))

    def forward(self, features):
        return self.layers(features)
"""


class Signal(lightning.Callback):
    def __init__(self, number: int):
        self.number = number

    def on_train_batch_end(self, *_):
        signal.raise_signal(self.number)


@pytest.fixture
def fit(cartoons, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "folder_parts.py").write_text(PARTS)

    def run(trainer="ClosedFormFit", stage=(), callbacks=(), **options):
        stages = [{"features": {"window": 300}, "regressor": {}, **dict(stage)}] * 2
        cascade = {"class_path": "torch_align.Cascade"}
        cascade["init_args"] = {"scheme": "five", "stages": stages}
        data = {"root": str(cartoons), "copies": 1}
        config = {
            "model": {
                "class_path": f"torch_align.{trainer}",
                "init_args": {"cascade": cascade, **options},
            },
            "data": {"class_path": "torch_align.LandmarkDataModule", "init_args": data},
            "trainer": {"logger": False, "callbacks": list(callbacks)},
            "output": "model.safetensors",
            "licence": "Ours",
        }
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
        return main(["fit", "--config", "mine.yaml"]), capsys.readouterr().err

    return run


def part(path, **arguments):
    return {"class_path": path, "init_args": arguments}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_gives_its_status_and_no_model(fit, tmp_path, number):
    # A job in the background starts with Ctrl-C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        status, errors = fit(callbacks=[part(f"{__name__}.Signal", number=int(number))])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (status, "interrupted" in errors) == (128 + number, True)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_part_from_the_current_folder_trains_until_it_is_stopped_early(fit, tmp_path):
    stopping = part("EarlyStopping", monitor="validation/nme", stopping_threshold=1e9)
    stage = {"regressor": part("folder_parts.FolderRegressor", width=7)}
    with pytest.warns(UserWarning, match="only 1 of 40 epochs"):
        assert fit("GradientFit", stage, [stopping])[0] == 0
    assert torch_align.load("model.safetensors").landmarker.stages[0].regressor.width == 7
    checkpoint = torch_align.load(next(tmp_path.rglob("*.ckpt")))
    assert (checkpoint.landmarker.stages[0].regressor.width, checkpoint.card.licence) == (7, "Ours")


def test_a_plain_module_is_a_regressor_in_a_config(fit, cartoons):
    assert fit(stage={"regressor": part("torch.nn.LazyLinear", out_features=10)})[0] == 0
    assert torch_align.evaluate(torch_align.load("model.safetensors"), cartoons)["nme"] < 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": {"regressor": part("folder_parts.Unregistered")}}, "register"),
        ({"stage": {"regressor": part("folder_parts.FolderRegressor")}}, "GradientFit trains"),
        (
            {"stage": {"features": part("torch_align.LocalBinary", window=99)}, "locality": [1, 9]},
            "locality needs HOG features, not LocalBinary",
        ),
    ],
)
def test_what_would_fail_later_is_refused_before_the_first_step(fit, tmp_path, options, message):
    status, errors = fit(**options)
    assert (status, list(tmp_path.rglob("*.ckpt"))) == (1, [])
    assert message in errors
