import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer

import torch_align
from tests.helpers import REPOSITORY, cartoon
from torch_align.cli import main
from torch_align.images.webm import VideoWriter

PAGES = ("predict", "command-line", "video", "crops", "training", "update", "trees", "loss", "data")
# Commands that need nothing but a photo and a clip.
QUICK_COMMAND = (
    r"^torch-align ((?:predict (?:photo|clip)|export (?:face68|detector))"
    r"(?!.*(?:--model|# needs)).*)"
)


@pytest.fixture
def run_page(photo, photo_path, cartoons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch_align.solvers.replay._STEPS", 20)
    Path("photos").mkdir()
    for copy in ("photo.jpg", "photos/photo.jpg"):
        shutil.copy(photo_path, copy)
    shutil.copytree(cartoons, "faces")
    with VideoWriter(Path("clip.mp4"), 25) as clip:
        for _ in range(3):
            clip.write(photo)

    def run(page):
        text, names = (REPOSITORY / page).read_text("utf-8"), {}
        for command in re.findall(QUICK_COMMAND, text, re.M):
            assert main(shlex.split(command, comments=True)) == 0
        for example in re.findall(r"```python\n(.*?)```", text, re.S):
            exec(example, names)
        return names

    return run


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_the_examples_run(page, run_page):
    names, trained = run_page(page), Path("mine.safetensors")
    aligner = names.get("aligner") or torch_align.load(trained if trained.exists() else "face68")
    assert len(aligner.predict("photo.jpg")) == 1


def test_the_page_on_your_own_landmarks_runs(run_page, monkeypatch):
    monkeypatch.setattr("torch_align.solvers.adaptation._MAX_COPIES", 4)
    names = run_page("docs/own-landmarks.md")
    torch.testing.assert_close(names["faces"].points, names["points"][:1], atol=3, rtol=0)


def test_own_parts_learn_and_export(run_page, cartoons, monkeypatch):
    # Each validation draws figures, so only the last is left.
    monkeypatch.setattr("lightning.Trainer", lambda **o: Trainer(**o, check_val_every_n_epoch=20))
    torch.manual_seed(0)
    aligner = run_page("docs/parts.md")["aligner"]
    pixels, labels = cartoon(np.random.default_rng(5))
    box = aligner.scheme.boxes(torch.from_numpy(labels))[None] + 3
    points, start = aligner.predict(pixels, box).points, aligner.landmarker.start(box)
    assert np.abs(points.numpy() - labels).mean() < 0.6 * np.abs(start.numpy() - labels).mean()
    images = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    [exported] = torch.export.load("mine.pt2").module()(images, box)
    np.testing.assert_allclose(exported, points, atol=0.05)
