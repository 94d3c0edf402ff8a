import pytest
import torch

import torch_align
from tests.devices.simulated import counting
from tests.helpers import smooth_image
from torch_align import LandmarkLoss, crop_faces


def faces(count, sides):
    torch.manual_seed(count)
    images = [smooth_image(3, *sides(index)) for index in range(count)]
    corners = 30 * torch.rand(count, 2)
    return images, torch.cat((corners, corners + 40 + 50 * torch.rand(count, 1)), 1)


@pytest.mark.parametrize(
    ("name", "sides", "many"), [("face68", (130, 120), 64), ("face5", (530, 501), 9)]
)
def test_points_and_crops_cost_the_same_operators_for_any_count_of_faces(device, name, sides, many):
    on_cpu, model, costs = torch_align.load(name), torch_align.load(name, device=device), []
    for count in (2, many):
        images, boxes = faces(count, lambda _: sides)
        images = torch.stack(images)
        given = images.to(device), boxes.to(device)
        with torch.no_grad():
            with counting() as finding:
                points = model(*given)
            with counting() as cropping:
                crops = crop_faces(given[0], points, size=32).images
            torch.testing.assert_close(points.cpu(), on_cpu(images, boxes), atol=0.05, rtol=0)
            expected = crop_faces(images, points.cpu(), size=32).images
        torch.testing.assert_close(crops.cpu(), expected, atol=1e-3, rtol=0)
        assert finding.transfers + cropping.transfers <= 8, finding.places + cropping.places
        costs.append((finding.operators, cropping.operators))
    assert costs[0] == costs[1]


def test_so_do_images_of_different_sizes(device):
    model, costs = torch_align.load("face5", device=device), []
    for count in (2, 9):
        images, boxes = faces(count, lambda index: (100 + 7 * index, 140 - index))
        images = [image.to(device) for image in images]
        with counting() as counts:
            model(images, boxes)
        costs.append((counts.operators, counts.transfers))
    assert costs[0] == costs[1]


def test_crops_take_a_picture_and_points_from_either_side(device, photo, photo_face):
    expected, points = crop_faces(photo, photo_face.points), photo_face.points.to(device)
    tensor = torch.tensor(photo).permute(2, 0, 1).to(device)
    for given in ((photo, points), (tensor, points), (tensor / 255, photo_face.points)):
        crops = crop_faces(*given)
        assert {crops.images.device, crops.matrices.device} == {device}
        torch.testing.assert_close(crops.images.cpu(), expected.images, atol=1e-3, rtol=0)


@pytest.mark.parametrize("border", ["white", "edge", "reflect"])
def test_boxes_and_borders_give_the_cpus_crops(device, border):
    images, boxes = faces(2, lambda _: (90, 80))
    for size in (None, 32):
        found, expected = (
            crop_faces(torch.stack(images).to(where), boxes, "box", size, border=border).images
            for where in (device, "cpu")
        )
        assert found[0].device == device
        torch.testing.assert_close([crop.cpu() for crop in found], [*expected], atol=1e-3, rtol=0)


def test_the_loss_has_gradients_under_autocast(device, photo, photo_face):
    image, loss = (
        torch.tensor(photo).permute(2, 0, 1)[None] / 255,
        LandmarkLoss("face5", align=True),
    )
    target = image.flip(3)
    expected, image = loss(image, target), image.to(device).requires_grad_()
    with torch.autocast(device.type, torch.float16):
        found = loss.to(device)(image, target.to(device))
    found.backward()
    assert found.item() == pytest.approx(expected.item(), rel=0.01)
    assert image.grad.cpu().abs().sum() > 0
