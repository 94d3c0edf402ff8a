import pytest
import torch
from torch.nn.functional import affine_grid, grid_sample

from torch_align import Aligner, Landmarker, LandmarkLoss, Scheme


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


def gradient(loss, images, target, boxes):
    images = images.clone().requires_grad_()
    loss(images, target, boxes).backward()
    return images.grad.norm().item()


def test_a_perfect_match_has_no_gradient_and_a_near_one_little(aligner, images, photo_face):
    loss, box = LandmarkLoss(aligner), photo_face.boxes
    points, noise = aligner.predict(images[0], box).points, torch.rand(2, 3, 128, 128)
    assert gradient(loss, images, images, box) == gradient(loss, images, points, box) == 0
    assert gradient(loss, noise, noise, [24, 32, 104, 112]) == 0
    near, far, farther = (gradient(loss, images, points + by, box) for by in (0.003, 0.3, 3))
    assert 0 < near < far / 10
    assert far == pytest.approx(farther, rel=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(2, -1), (255, 0), (1, torch.nan)])
def test_images_in_another_range_are_refused(aligner, images, photo_face, scale, shift):
    loss, wrong = LandmarkLoss(aligner), scale * images + shift
    for given in (wrong, list(wrong)):
        with pytest.raises(ValueError, match="images must run from 0 to 1"):
            loss(given, photo_face.points, photo_face.boxes)
    with pytest.raises(ValueError, match="target must run from 0 to 1"):
        loss(images, wrong, photo_face.boxes)


def test_an_overshoot_is_read_as_predict_reads_it(aligner, images, photo_face):
    images = (1.4 * images - 0.2).requires_grad_()
    points = aligner.predict(images[0], photo_face.boxes).points
    assert LandmarkLoss(aligner)(images, points, photo_face.boxes) == 0


def test_a_landmarker_of_ones_own_is_given_tensors():
    class Corners(Landmarker):
        def forward(self, images, boxes):
            return boxes.unflatten(1, (2, 2))

    loss = LandmarkLoss(Aligner(Corners(Scheme("corners", ["a", "b"]))))
    target = torch.tensor([[13.0, 14], [63, 64]]).expand(2, 2, 2)
    assert loss(torch.rand(2, 3, 64, 64), target, [10, 10, 60, 60]).item() == pytest.approx(0.1)


def test_weights_and_reductions(aligner, images):
    both, box = images.expand(2, -1, -1, -1), [160, 150, 360, 350]
    target = aligner.predict(images[0], box).points.repeat(2, 1, 1)
    target[0, :17] += torch.tensor([6, 8])
    target[1, 17:] = torch.nan
    weights = [3.0] * 17 + [1.0] * 51
    each, total, mean = (
        LandmarkLoss(aligner, weights, kind)(both, target, box) for kind in ("none", "sum", "mean")
    )
    assert each.tolist() == pytest.approx([0.05 / 2, 0], abs=1e-5)
    assert (total.item(), mean.item()) == pytest.approx((0.05 / 2, 0.05 / 3), rel=1e-3)
    for options in ({"weights": [1, 2]}, {"weights": [0] * 68}, {"reduction": "max"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            LandmarkLoss(aligner, **options)


def test_aligned_it_sees_expression_but_not_pose(aligner, images, photo_face):
    loss, box = LandmarkLoss(aligner, align=True), photo_face.boxes
    points = aligner.predict(images[0], box).points
    turned = points @ torch.tensor([[0.6, 0.3], [-0.3, 0.6]]) + 40
    assert loss(images, turned, box) == 0
    turned[:, 55:60, 1] += 10
    assert 0.003 < loss(images, turned, box) < 0.02


def test_boxes_are_found_and_a_target_without_a_face_does_not_count(aligner, images, photo_face):
    moved, blank = images.roll(8, 3), torch.zeros_like(images)
    loss, side = LandmarkLoss(aligner, reduction="none"), photo_face.boxes.view(2, 2).diff(dim=0)
    shift = 8 / side.prod().sqrt().item()
    found = loss(torch.cat((moved, moved)), torch.cat((images, blank)))
    assert found.tolist() == pytest.approx([shift, 0], rel=0.15)
    assert loss(moved, photo_face.points).item() == pytest.approx(shift, rel=0.15)
    assert LandmarkLoss(aligner, align=True)(images.roll(120, 3), images) < 0.005
    with pytest.warns(UserWarning, match="no target shows a face"):
        assert loss(images, blank) == 0


def test_targets_of_another_size_are_refused(aligner, images):
    with pytest.raises(ValueError, match="differ in size"):
        LandmarkLoss(aligner)(images, images[..., ::2, ::2])
