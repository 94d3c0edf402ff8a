import json

import pytest
import safetensors
import safetensors.torch
import torch

import torch_align
from tests.helpers import random_cascade
from torch_align import HOG, Aligner, FaceDetector, ModelCard, Patches, Scheme, Stage
from torch_align.formats.model_file import WEIGHTS, ModelFileError, read_model
from torch_align.models.registry import describe


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "mine.safetensors"
    Aligner(random_cascade(rank=4, points=[0, 2]), card=ModelCard(licence="mine")).save(path)
    return path


def test_a_saved_model_opens_whole(saved, photo):
    loaded, box = torch_align.load(saved), [100, 100, 300, 300]
    expected = Aligner(random_cascade(rank=4, points=[0, 2])).predict(photo, box)
    assert loaded.predict(photo, box).points.equal(expected.points)
    assert (loaded.scheme, loaded.card.licence) == (torch_align.FIVE, "mine")


def test_only_a_detector_of_ones_own_goes_into_the_file(saved):
    assert set(read_model(saved)[0]) == {"landmarker"}
    detector = FaceDetector([(2, 10, 10)], [[(2, 8, 8)]])
    torch_align.load(saved, detector=detector).save(saved)
    torch.testing.assert_close(torch_align.load(saved).detector.state_dict(), detector.state_dict())


@pytest.mark.parametrize("path", sorted(WEIGHTS.glob("*.safetensors")), ids=lambda path: path.stem)
def test_shipped_files_carry_their_card(path):
    card = read_model(path)[1]
    assert "research" in card.licence
    assert card.recipe.get("adapted_from", card.recipe)["model"]["class_path"].startswith(
        "torch_align."
    )
    assert any(name.startswith("test/") for name in card.figures)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 99', "needs a newer torch_align"),
        ('"class": "HOG"', '"class": "os.system"', "has no 'os.system'"),
        ('"cells": 3', '"cells": 4', "do not fit"),
        ('"samples": 12', '"samples": 1000000', "samples"),
        ('"window": 400.0', '"window": NaN', "window"),
        ('"parts"', '"prats"', "parts"),
    ],
)
def test_a_changed_header_is_refused(saved, old, new, message):
    with safetensors.safe_open(saved, "pt") as file:
        header = file.metadata()["torch_align"]
    assert old in header
    tensors = safetensors.torch.load(saved.read_bytes())
    safetensors.torch.save_file(tensors, saved, {"torch_align": header.replace(old, new)})
    with pytest.raises(ModelFileError, match=f"mine.safetensors: .*{message}"):
        torch_align.load(saved)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-4] + b"1234",
        lambda content: json.dumps({"a": 1}).encode(),
        lambda content: safetensors.torch.save({"weight": torch.zeros(3)}),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ModelFileError, match=r"mine\.safetensors"):
        torch_align.load(saved)


@pytest.mark.parametrize(
    ("features", "stages", "message"),
    [
        (Patches([9.0] * 50, 1024), 1, "count of features must be from 0 to 16,777,216"),
        (HOG(50), 20, "do not fit its architecture$"),
    ],
)
def test_parts_without_weights_cannot_claim_huge_memory(
    saved, monkeypatch, features, stages, message
):
    monkeypatch.setattr("torch_align.formats.model_file._SPARE_ELEMENTS", 150_000)
    with safetensors.safe_open(saved, "pt") as file:
        header = json.loads(file.metadata()["torch_align"])
    header["parts"]["landmarker"]["arguments"] |= {
        "scheme": describe(Scheme("many", [*map(str, range(2000))])),
        "stages": describe([Stage(features, torch.nn.Identity())] * stages),
    }
    tensors = safetensors.torch.load(saved.read_bytes())
    safetensors.torch.save_file(tensors, saved, {"torch_align": json.dumps(header)})
    with pytest.raises(ModelFileError, match=message):
        torch_align.load(saved)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(FileNotFoundError, match="face68_linear"):
        torch_align.load("face86")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before, aligner = saved.read_bytes(), Aligner(random_cascade(seed=1))

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        aligner.save(saved)
    aligner.landmarker.stages[0].regressor.bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        aligner.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
