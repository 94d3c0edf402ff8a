import re
import shutil
from functools import partial

import lightning
import pytest

import torch_align
import torch_align.training  # Before its Trainer is patched.
from tests.helpers import REPOSITORY, eye_span_error, weights


def test_the_page_on_lightning_runs(
    aligner, faces68, photo_path, photo_face, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(faces68, "my_faces")
    shutil.copy(photo_path, "photo.jpg")
    # One epoch of it, without the figures and the statistics for updates, which take seconds.
    short = partial(lightning.Trainer, max_epochs=1, logger=False, accelerator="cpu")
    monkeypatch.setattr("lightning.Trainer", short)
    monkeypatch.setattr("torch_align.training.gradient.remember", lambda *_: None)
    text, names = (REPOSITORY / "docs/lightning.md").read_text("utf-8"), {}
    lightning.seed_everything(0, verbose=False)
    with pytest.warns(UserWarning, match="ended after only 1"):
        exec("".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    tuned = torch_align.load("tuned.safetensors")
    assert not weights(tuned.landmarker).equal(weights(aligner.landmarker))
    assert (tuned.card.licence, tuned.card.figures) == (aligner.card.licence, {})
    assert torch_align.load(names["best"].best_model_path).card.licence == aligner.card.licence
    assert eye_span_error(names["faces"].points, photo_face.points) < 2
    assert len(names["points"]) == len(names["data"].faces.split("validation"))
