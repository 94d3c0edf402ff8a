"""The three steps of docs/own-model.md, cut short, with the shipped weights out of reach."""

import shutil

import pytest

import torch_align
from tests.helpers import REPOSITORY
from torch_align.cli import main
from torch_align.formats.model_file import read_model


@pytest.mark.filterwarnings("ignore")
def test_a_model_is_made_from_the_users_faces_alone(faces68, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(faces68, "faces")
    for module in ("aligner", "detectors", "loader"):
        for name in ("WEIGHTS", "SHIPPED_DETECTOR"):
            monkeypatch.setattr(
                f"torch_align.inference.{module}.{name}", tmp_path / "none", raising=False
            )

    def fit(*configs, options):
        files = [f"--config={REPOSITORY}/configs/{name}.yaml" for name in configs]
        assert main(["fit", *files, "--data.validation=0.4", *options]) == 0

    fit(
        "own/1_detector",
        options=["--data.batches=250", "--data.batch_size=8", "--trainer.max_epochs=1"],
    )
    phases = "--model.phases=[{epochs: 1, starts: 2, learning_rate: 0.004}]"
    fit(
        "face68",
        "own/2_landmarks",
        options=[phases, "--data.epoch_size=960", "--data.batch_size=16"],
    )
    fit(
        "own/3_judge",
        options=["--model.epochs=1", "--data.epoch_size=1280", "--data.batch_size=16"],
    )

    parts, card = read_model("runs/own/model.safetensors")
    assert parts.keys() == {"landmarker", "judge", "detector"}
    assert not card.licence
    model = torch_align.load("runs/own/model.safetensors")
    report = torch_align.evaluate(model, "faces", boxes="detector")
    assert (report["missed"], report["failure_rate"] < 50) == (0, True)
    assert model.predict(photo, [200, 450, 330, 590]).scores < model.predict(photo).scores[0]
