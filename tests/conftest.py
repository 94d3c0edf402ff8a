"""Fixtures import what is slow themselves: xdist reads this file before it starts any worker."""

import gc

import numpy as np
import pytest
from PIL import Image

import torch_align

FIRST_FILES = (
    # These need different kernels, so that each is compiled by one worker and cached for the other.
    "tests/inference/test_predict.py",
    "tests/models/test_trees.py",
    "tests/ops/test_ops.py",
    # Then the longest, so that no worker ends alone on one.
    "tests/test_real_faces.py",
    "tests/test_docs.py",
    "tests/inference/test_export.py",
    "tests/solvers/test_update.py",
    "tests/training/test_training.py",
    "tests/training/test_gradient.py",
    "tests/cli/test_cli.py",
    "tests/inference/test_adapt.py",
    "tests/devices/test_simulated.py",
    "tests/training/test_distributed.py",
)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))
    gc.freeze()  # What was imported stays, and need not be searched for garbage.


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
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
    from matplotlib.cbook import get_sample_data

    return get_sample_data("grace_hopper.jpg", asfileobj=False)


@pytest.fixture(scope="session")
def photo(photo_path):
    return np.asarray(Image.open(photo_path))


@pytest.fixture(scope="session")
def photo_face(aligner, photo):
    return aligner.predict(photo)


@pytest.fixture(scope="session")
def cartoons(tmp_path_factory):
    from tests.helpers import write_cartoons

    root = tmp_path_factory.mktemp("cartoons")
    write_cartoons(root / "trainset", 60)
    write_cartoons(root / "testset", 12, seed=1)
    return root


@pytest.fixture(scope="session")
def faces68(tmp_path_factory, photo, photo_face):
    """Twelve versions of the portrait, model-labelled."""
    from tests.helpers import pts_text
    from torch_align.images.augmentation import Example, resize_and_roll

    root = tmp_path_factory.mktemp("faces68")
    face = Example(photo, photo_face.points[0].numpy(), photo_face.boxes[0].numpy())
    for index in range(12):
        pixels, points, _ = resize_and_roll(face, 0.4 + index / 50, roll=2 * index - 12)
        Image.fromarray(pixels).save(root / f"face{index}.png")
        (root / f"face{index}.pts").write_text(pts_text(points))
    return root


@pytest.fixture(scope="session")
def real_data():
    from tests.helpers import REAL_DATA

    if not REAL_DATA.is_dir():
        pytest.skip("set TORCH_ALIGN_DATA to a folder of the real data sets")
    return REAL_DATA
