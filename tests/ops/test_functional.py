import pytest
import torch

import torch_align
from tests.helpers import random_cascade, smooth_image
from torch_align import extract_patches, hog


def test_patches_are_turned_and_scaled_image_by_image(device):
    rows, columns = torch.meshgrid(torch.arange(80.0), torch.arange(100.0), indexing="ij")
    images = (columns + 100 * rows).expand(2, 1, -1, -1).to(device)
    points = torch.tensor([[[50.0, 40.0]]] * 2)
    patches = extract_patches(images, points, torch.tensor([3, 24]), 3, torch.tensor([0, 90])).cpu()
    ticks = torch.tensor([-1.0, 0, 1])
    torch.testing.assert_close(patches[0, 0], 4050 + ticks + 100 * ticks[:, None])
    torch.testing.assert_close(patches[1, 0], 4050 + 800 * ticks - 8 * ticks[:, None])


def test_hog_is_what_a_stage_reads():
    cascade, images = random_cascade(windows=[150]), smooth_image(3, 90, 90)[None]
    box, stage = torch.tensor([[20.0, 20, 70, 70]]), cascade.stages[0]
    start = cascade.start(box)
    features = stage.features(cascade.pyramid(images, box), start, cascade.reference)
    scale = torch_align.fit_similarity(cascade.reference[None], start).axis.norm()
    alone = hog(images, start, 150 * scale).movedim(1, 4).flatten(1)
    torch.testing.assert_close(alone, features[:, :-10], atol=1e-4, rtol=0)


def test_hog_has_gradients_and_the_kernels_values():
    torch.manual_seed(0)
    images, points = smooth_image(1, 20, 20)[None].double(), 5 + 10 * torch.rand(1, 2, 2).double()
    assert torch.autograd.gradcheck(lambda p: hog(images, p, 9, 2, 6), points.requires_grad_())
    plain = hog(images.float(), points.detach().float(), 9, 2, 6)
    torch.testing.assert_close(plain, hog(images, points, 9, 2, 6).float(), atol=1e-4, rtol=0)


def test_empty_huge_and_bad_inputs():
    images, points = torch.rand(2, 3, 9, 7), torch.rand(2, 4, 2)
    assert hog(images[:0], points[:0], 8).shape == (0, 4, 8, 3, 3)
    assert hog(images, points[:, :0], 8).shape == (2, 0, 8, 3, 3)
    assert hog(images.requires_grad_(), points * 1e4, 5000).isfinite().all()
    with pytest.raises(ValueError, match=r"points \(B, P, 2\), not \(2, 3, 9, 7\) and \(4, 2\)"):
        hog(images, points[0], 8)
    with pytest.raises(ValueError, match=r"window must be .* not -1"):
        hog(images, points, -1)
    with pytest.raises(TypeError, match="float tensor"):
        hog(images.byte(), points, 8)
