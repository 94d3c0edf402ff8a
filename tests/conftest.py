import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

import torch_align
from tests.helpers import REAL_DATA, pts_text, write_cartoons
from torch_align.images.augmentation import Example, resize_and_roll

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def untaught_detector(monkeypatch):
    """The detector misses cartoons, and each update on them would spend seconds teaching it."""
    monkeypatch.setattr("torch_align.solvers.detector_update._TOLERATED", 1)


@pytest.fixture(scope="session")
def aligner():
    return torch_align.load("face68")


@pytest.fixture(scope="session")
def photo_path():
    """A public-domain portrait."""
    return get_sample_data("grace_hopper.jpg", asfileobj=False)


@pytest.fixture(scope="session")
def photo(photo_path):
    return np.asarray(Image.open(photo_path))


@pytest.fixture(scope="session")
def photo_face(aligner, photo):
    return aligner.predict(photo)


@pytest.fixture(scope="session")
def cartoons(tmp_path_factory):
    root = tmp_path_factory.mktemp("cartoons")
    write_cartoons(root / "trainset", 60)
    write_cartoons(root / "testset", 12, seed=1)
    return root


@pytest.fixture(scope="session")
def faces68(tmp_path_factory, photo, photo_face):
    """Twelve versions of the portrait, model-labelled."""
    root = tmp_path_factory.mktemp("faces68")
    face = Example(photo, photo_face.points[0].numpy(), photo_face.boxes[0].numpy())
    for index in range(12):
        pixels, points, _ = resize_and_roll(face, 0.4 + index / 50, roll=2 * index - 12)
        Image.fromarray(pixels).save(root / f"face{index}.png")
        (root / f"face{index}.pts").write_text(pts_text(points))
    return root


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("set TORCH_ALIGN_DATA to a folder of the real data sets")
    return REAL_DATA
