import pytest
import torch
from torch.nn.functional import affine_grid, grid_sample

from torch_align import LandmarkLoss


@pytest.fixture(scope="module")
def images(photo):
    return torch.tensor(photo).permute(2, 0, 1)[None] / 255


def test_the_gradient_moves_a_face_onto_its_target(images, photo_face, device):
    loss, images = LandmarkLoss().to(device), images.to(device)
    shift = torch.tensor([[0.04], [-0.03]], device=device, requires_grad=True)
    optimiser = torch.optim.Adam([shift], 0.003)
    for _ in range(25):
        matrix = torch.cat((torch.eye(2, device=device), shift), 1)[None]
        moved = grid_sample(images, affine_grid(matrix, images.shape, False), align_corners=False)
        optimiser.zero_grad()
        loss(moved, photo_face.points, photo_face.boxes).backward()
        optimiser.step()
    assert shift.abs().max() < 0.012
    assert all(parameter.grad is None for parameter in loss.parameters())


def test_it_is_the_mean_distance_of_the_labelled_points_in_box_sizes(aligner, images):
    loss, box = LandmarkLoss(aligner).train().bfloat16(), [160, 150, 360, 350]
    target = aligner.predict(images[0], box).points + torch.tensor([3, 4])
    target[:, :17] = torch.nan
    with torch.autocast("cpu", torch.bfloat16):
        assert loss(images, target, box).item() == pytest.approx(5 / 200, rel=1e-3)
    assert loss(images, images, box) == 0
    assert not loss.landmarker.training
    with pytest.raises(ValueError, match=r"\(1, 68, 2\) points or images"):
        loss(images, target[:, :5], box)


def test_flat_images_and_a_perfect_match_have_finite_gradients():
    images = torch.full((2, 3, 64, 64), 0.5, requires_grad=True)
    LandmarkLoss()(images, images, [8, 8, 56, 56]).backward()
    assert images.grad.isfinite().all()
