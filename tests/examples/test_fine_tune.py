import shutil
from functools import partial

import lightning
import pytest

import torch_align
from examples.fine_tune import main
from tests.helpers import pts_text, weights
from torch_align.formats.labels.pts import read_pts


@pytest.fixture(autouse=True)
def shortened(tmp_path, monkeypatch):
    """Without the logs and the statistics for updates, which take seconds."""
    monkeypatch.chdir(tmp_path)
    quiet = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
    monkeypatch.setattr("lightning.Trainer", partial(lightning.Trainer, **quiet))
    monkeypatch.setattr("torch_align.training.gradient.remember", lambda *_: None)


def test_it_learns_labels_of_another_convention(aligner, faces68, photo, photo_face, tmp_path):
    for path in shutil.copytree(faces68, tmp_path / "faces").glob("*.pts"):
        points = read_pts(path)
        points[17:27, 1] -= 6
        path.write_text(pts_text(points))
    main(["faces", "tuned.safetensors", "--epochs", "4"])
    tuned = torch_align.load("tuned.safetensors")
    assert (photo_face.points - tuned.predict(photo).points)[0, 17:27, 1].mean() > 1
    assert weights(tuned.judge).equal(weights(aligner.judge))


def test_a_worse_model_is_not_saved_and_no_file_is_replaced(faces68, tmp_path):
    with pytest.raises(SystemExit, match="no better"):
        main([str(faces68), "tuned.safetensors", "--epochs", "1", "--learning-rate", "0.1"])
    assert not list(tmp_path.iterdir())
    (tmp_path / "tuned.safetensors").touch()
    with pytest.raises(SystemExit, match=r"a new \.safetensors file"):
        main([str(faces68), "tuned.safetensors"])
