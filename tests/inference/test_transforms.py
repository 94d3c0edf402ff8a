"""The batched path under autocast, `torch.compile` and `torch.func`."""

import pytest
import torch

from tests.helpers import network_cascade, randomised, smooth_image
from torch_align import Aligner, LandmarkLoss, crop_faces

BOXES = torch.tensor([[10.0, 12, 60, 64], [30, 5, 110, 90]])


@pytest.fixture(scope="module")
def model():
    return Aligner(randomised(network_cascade())).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def images(model):
    return torch.stack([smooth_image(3, 90, 101) for _ in BOXES])


def test_points_crops_and_the_loss_compile_as_one_graph(model, images):
    loss = LandmarkLoss(model, align=True)

    def run(images, boxes):
        points = model(images, boxes)
        return points, crop_faces(images, points, size=20).images, loss(images, points**2, boxes)

    compiled = torch.compile(run, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(images, BOXES), run(images, BOXES), atol=2e-3, rtol=1e-4)


def test_torch_func_maps_and_differentiates(model, images):
    def one(image, box):
        return model(image[None], box[None])[0]

    torch.testing.assert_close(
        torch.func.vmap(one)(images, BOXES), model(images, BOXES), atol=2e-3, rtol=0
    )
    each = torch.func.vmap(torch.func.grad(lambda *face: one(*face).sum()))(images, BOXES)
    given = images.clone().requires_grad_()
    model(given, BOXES).sum().backward()
    assert (each - given.grad).norm() < 0.02 * each.norm()
    _, change = torch.func.jvp(lambda x: model(x, BOXES).sum(), (images,), (each,))
    assert change.item() == pytest.approx(each.square().sum().item(), rel=1e-3)


def test_faces_whose_windows_would_be_too_large_together_go_one_by_one(model, monkeypatch):
    images = [smooth_image(1, 600, 520), smooth_image(3, 80, 70)]
    boxes = torch.tensor([[100.0, 100, 400, 420], [10, 10, 50, 50]])
    expected = model(images, boxes)
    for limit in (2**26, 1):
        monkeypatch.setattr("torch_align.ops.batched_pyramid.MAX_PIXELS", limit)
        found = model([image.clone().requires_grad_() for image in images], boxes)
        torch.testing.assert_close(found, expected, atol=0.05, rtol=0)


def test_a_trace_still_refuses_images_that_do_not_match_their_boxes(model, images):
    with pytest.raises(ValueError, match="2 images but 1 boxes"):
        torch.func.grad(lambda given: model(given, BOXES[:1]).sum())(images)
