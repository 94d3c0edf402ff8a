"""Models that a release saved open whole, and give the points that they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

import torch_align

FOLDER = Path(__file__).parent / "released" / "format1"
RESULTS = json.loads((FOLDER / "results.json").read_text())
PICTURE = FOLDER / "face.png"


@pytest.mark.parametrize("name", RESULTS["models"])
def test_it_gives_the_same_points_and_saves_whole(name, tmp_path):
    old, new = FOLDER / f"{name}.safetensors", tmp_path / "again.safetensors"
    torch_align.load(old).save(new)
    expected = RESULTS["models"][name]
    for path in (old, new):
        faces = torch_align.load(path).predict(PICTURE, RESULTS["box"])
        np.testing.assert_allclose(faces.points, expected["points"], atol=2e-3)
        np.testing.assert_allclose(faces.scores, expected["scores"], atol=1e-3)
    before, after = load_file(old), load_file(new)
    assert all(after[key].equal(tensor) for key, tensor in before.items())


def test_its_detector_finds_the_same_face():
    aligner = torch_align.load(FOLDER / "judge_and_detector.safetensors")
    expected = RESULTS["models"]["judge_and_detector"]
    boxes, confidence = aligner.detect(PICTURE)
    np.testing.assert_allclose(boxes, expected["boxes"], atol=0.01)
    np.testing.assert_allclose(confidence, expected["confidence"], atol=1e-3)
    np.testing.assert_allclose(aligner.predict(PICTURE).points, expected["found"], atol=0.02)


def test_it_keeps_its_card():
    card = torch_align.load(FOLDER / "linear.safetensors").card
    assert (card.description, card.licence, card.figures) == ("Made up.", "None.", {"nme": 1})
    assert torch_align.load(FOLDER / "updated.safetensors").card.updates[0]["faces"] == 4
