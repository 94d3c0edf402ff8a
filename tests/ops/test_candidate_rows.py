import numpy as np
import pytest
import torch

from torch_align.ops import candidate_rows, candidates


@pytest.mark.parametrize("seed", range(4))
def test_the_tensors_arithmetic_is_the_kernels(seed):
    random = np.random.default_rng(seed)
    faces = random.uniform((0, 0, 10, 10, -3, -5), (90, 90, 30, 30, 3, 5), (9, 6))
    cells, rows = random.normal(size=(9, 7)).astype(np.float32), torch.tensor(faces)
    for name in ("extents", "upright_logits"):
        expected = getattr(candidates, name)(faces)
        np.testing.assert_allclose(getattr(candidate_rows, name)(rows), expected, atol=1e-6)

    found = candidate_rows.corrected(rows, torch.tensor(cells), (0.5, 0.4, 0.3)).numpy()
    found[:, candidates.ROLL] = np.angle(np.exp(1j * found[:, candidates.ROLL]))
    expected = candidates.corrected(faces, cells, (0.5, 0.4, 0.3))
    np.testing.assert_allclose(found, expected, atol=1e-4)

    # Each pixel of this picture holds its own place.
    places = np.dstack((*np.mgrid[:250, :250][::-1], np.zeros((250, 250)))).astype(np.uint8)
    faces[:, :2] += 60
    read = (
        candidate_rows.crop_places(8)
        @ candidate_rows.crop_maps(torch.tensor(faces)).numpy()[:, None]
    )
    crops = candidates.upright_crops([places], faces, 8)
    np.testing.assert_allclose(read - 0.5, crops[..., :2], atol=0.55)
