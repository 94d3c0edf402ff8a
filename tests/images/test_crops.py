import json
import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import pts_text, smooth_image
from torch_align import FIVE, IBUG68, Faces, Scheme, Template, crop_faces
from torch_align.cli import main
from torch_align.images.crops import TEMPLATES

ARCFACE = torch.tensor(TEMPLATES["arcface"].points)
NOISE = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
OPENCV_BORDERS = {
    "black": (cv2.BORDER_CONSTANT, (0, 0, 0)),
    "white": (cv2.BORDER_CONSTANT, (255, 255, 255)),
    "edge": (cv2.BORDER_REPLICATE, None),
    "reflect": (cv2.BORDER_REFLECT, None),
}


def as_bytes(crop):
    return 255 * crop.permute(1, 2, 0).numpy(force=True)


def padded(pixels, width, border):
    kind, colour = OPENCV_BORDERS[border]
    return cv2.copyMakeBorder(pixels, *[width] * 4, kind, value=colour)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_crop_shows_the_face_on_its_template(aligner, photo, photo_face, name):
    crops, (template, size) = crop_faces(photo, photo_face.points, name), TEMPLATES[name]
    assert crops.images.shape == (1, 3, size, size)
    again = aligner.predict(crops.images[0]).points
    assert (IBUG68.convert(again, FIVE) - torch.tensor(template)).norm(dim=2).mean() < 0.03 * size
    assert (crops.to_picture(again) - photo_face.points).norm(dim=2).mean() < 2
    torch.testing.assert_close(crops.to_picture(crops.to_crop(again)), again, atol=1e-2, rtol=0)


def test_an_enlarged_crop_is_opencvs(photo, photo_face):
    crops = crop_faces(photo[..., ::-1], photo_face.points, "ffhq", channels="bgr")
    expected = cv2.warpAffine(photo, crops.matrices[0].numpy(), (512, 512))
    assert np.abs(255 * crops.images[0].permute(1, 2, 0).numpy() - expected).mean() < 0.5


@pytest.mark.parametrize("period", [2, 3, 5])
def test_fine_stripes_do_not_alias(period):
    stripes = (0.5 + 0.5 * (torch.arange(1200) * 2 * math.pi / period).cos()).expand(1, 1200, 1200)
    assert crop_faces(stripes, ARCFACE * 9.3 + 50).images.std() < 0.02


def test_a_shrunken_crop_is_in_place():
    ramp = torch.arange(900.0).expand(1, 900, 900) / 900
    row = 900 * crop_faces(ramp, ARCFACE * 6.7 + 31).images[0, 0, 50]
    torch.testing.assert_close(row, torch.arange(112) * 6.7 + 31, atol=0.25, rtol=0)


def test_gradients_reach_pixels_and_points(device):
    torch.manual_seed(0)
    images = smooth_image(2, 20, 20)[:, None].to(device, torch.float64).requires_grad_()
    points = (ARCFACE / 8 + torch.rand(2, 5, 2)).to(images).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda *a: crop_faces(*a, size=6).images, (images, points), nondet_tol=1e-9
    )


def test_any_template_and_no_face(photo, photo_face):
    eyes = torch.full((68, 2), torch.nan)
    eyes[[36, 45]] = torch.tensor([[10.0, 20], [90, 20]])
    crops = crop_faces(photo, photo_face.points, Template(eyes, (100, 40)))
    assert crops.images.shape == (1, 3, 40, 100)
    torch.testing.assert_close(crops.to_crop(photo_face.points)[0, 45], eyes[45])
    assert crop_faces(photo, photo_face.points[:0]).images.shape == (0, 3, 112, 112)
    assert not crop_faces(photo, photo_face.points + 5000).images.any()


@pytest.mark.parametrize("border", OPENCV_BORDERS)
def test_a_box_holds_the_very_pixels_and_opencvs_border(border, device):
    boxes = [[20, 10, 40, 40], [-9, 42, 1, 52], [-40, -30, 110, 90], [100, 5, 120, 15]]
    whole, tensor = padded(NOISE, 100, border), torch.tensor(NOISE).permute(2, 0, 1) / 255
    for image in (NOISE, tensor.to(device)):
        crops = crop_faces(image, boxes, "box", margin=0.1, border=border)
        for crop, matrix, box in zip(crops.images, crops.matrices, np.array(boxes), strict=True):
            left, top, right, bottom = box + max(box[2:] - box[:2]) // 10 * np.array([-1, -1, 1, 1])
            expected = whole[100 + top : 100 + bottom, 100 + left : 100 + right]
            np.testing.assert_allclose(as_bytes(crop), expected, atol=1e-4)
            assert matrix.tolist() == [[1, 0, -left], [0, 1, -top]]


def test_a_cut_box_ends_with_the_picture_and_shares_no_memory():
    image = torch.rand(3, 50, 70)
    crops = crop_faces(image, [[-5, -5, 80, 80], [60, 20, 90, 30]], "box", margin=0, border="cut")
    assert crops.images[1].equal(image[:, 20:30, 60:])
    assert crops.images[0].equal(image)
    assert crops.images[0].zero_().any() != image.any()
    assert crops.to_picture(torch.zeros(2, 1, 2))[:, 0].tolist() == [[0, 0], [60, 20]]


def test_a_box_with_a_size_is_the_square_about_it():
    same = crop_faces(NOISE, [20, 10, 40, 40], "box", 30, margin=0).images
    np.testing.assert_allclose(as_bytes(same[0]), NOISE[10:40, 15:45], atol=0.01)
    ramp = torch.arange(900.0).expand(1, 900, 900)
    crops = crop_faces(ramp, [300, 350, 500, 450], "box", 50, margin=0.5)
    torch.testing.assert_close(
        crops.images[0, 0, 9], 203.5 + 8 * torch.arange(50), atol=0.3, rtol=0
    )


def test_a_box_suits_any_scheme_and_no_face():
    points, box = torch.tensor([[[30.0, 20], [50, 20]]]), torch.tensor([[25.0, 5, 55, 45]])
    faces = Faces(points, box, torch.ones(1), Scheme("tips", ["a", "b"]), (70, 50))
    assert crop_faces(NOISE, faces, "box", margin=0).images[0].shape == (3, 40, 30)
    assert crop_faces(NOISE, points, "box").images[0].shape == (3, 16, 36)
    five, expected = (crop_faces(NOISE, each, "box") for each in (ARCFACE, FIVE.boxes(ARCFACE)))
    assert five.images[0].equal(expected.images[0])
    assert crop_faces(NOISE, faces[:0], "box").images == []
    assert crop_faces(NOISE, [], "box", 9).images.shape == (0, 3, 9, 9)


@pytest.mark.parametrize("border", OPENCV_BORDERS)
@pytest.mark.parametrize("scale", [0.3, 0.9, 3.3])
def test_an_aligned_crop_is_that_of_the_picture_with_its_border(border, scale):
    torch.manual_seed(0)
    image = smooth_image(3, 12, 15)[None]
    image = torch.nn.functional.interpolate(image, scale_factor=10, mode="bicubic")[0].clamp(0, 1)
    pixels, turn = as_bytes(image).astype(np.uint8), torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
    centres = torch.tensor([[[5.0, 9]], [[160, 60]], [[70, 150]], [[-120, -130]]])
    points = (ARCFACE - 56) @ turn * scale + centres
    expected = crop_faces(padded(pixels, 450, border), points + 450).images
    tensor = torch.tensor(pixels).permute(2, 0, 1)[None, None] / 255
    together = torch.func.vmap(lambda one: crop_faces(one[0], points, border=border).images)
    for found in (crop_faces(pixels, points, border=border).images, together(tensor)[0]):
        # The filter that shrinks them does not see past the edge.
        assert (found - expected).abs().mean((1, 2, 3)).max() < (0.02 if scale > 1 else 1e-4)


@pytest.mark.parametrize("size", [None, 6])
def test_gradients_reach_the_pixels_of_a_batchs_boxes(size):
    images = torch.rand(2, 1, 12, 12, requires_grad=True)
    crops = crop_faces(
        images, [[-3, 0, 3, 6], [6, 6, 12, 12]], "box", size, margin=0, border="reflect"
    )
    sum(crop.sum() for crop in crops.images).backward()
    expected = torch.zeros_like(images)
    expected[0, :, :6, :3], expected[1, :, 6:, 6:] = 6, 3
    torch.testing.assert_close(images.grad, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (torch.zeros(5, 2), {}, "face 0 needs two finite points"),
        (torch.rand(7, 2), {}, "5 points cannot place 7"),
        (ARCFACE, {"template": "vgg"}, "arcface, ffhq"),
        (ARCFACE, {"size": 0}, "positive size"),
        (ARCFACE, {"size": 99_999}, "limit"),
        (ARCFACE, {"border": "pink"}, "black, white, edge, reflect, cut"),
        (ARCFACE, {"border": "cut"}, "'cut' is for the template 'box'"),
        (ARCFACE, {"margin": 0.2}, "margin is for the template 'box'"),
        (ARCFACE, {"template": "box", "border": "cut", "size": 9}, "without a size"),
        (ARCFACE, {"template": "box", "margin": math.nan}, "margin is a share"),
        (ARCFACE, {"template": "box", "size": 0}, "positive size"),
        (ARCFACE * math.nan, {"template": "box"}, "face 0 needs a finite box"),
        ([[0, 0, 9, 9], [50, 50, 20, 80]], {"template": "box"}, "face 1 needs a finite box"),
        ([0, 0, 90_000, 90_000], {"template": "box"}, "limit"),
        ([900, 0, 950, 50], {"template": "box", "border": "cut"}, "off the 512 x 600 picture"),
    ],
)
def test_bad_arguments_are_refused(photo, points, options, message):
    with pytest.raises(ValueError, match=message):
        crop_faces(photo, points, **options)


def test_the_command_writes_crops_and_their_transforms(
    photo, photo_path, photo_face, tmp_path, capsys
):
    (tmp_path / "half.pts").write_text(pts_text(ARCFACE / 2))
    for template in ("arcface", tmp_path / "half.pts"):
        options = ["--crops", tmp_path, "--template", template, "--crop-size", 56]
        assert main(["predict", photo_path, *map(str, options)]) == 0
        [face], expected = (
            json.loads(capsys.readouterr().out)[0]["faces"],
            crop_faces(photo, photo_face.points, size=56),
        )
        np.testing.assert_allclose(face["to_crop"], expected.matrices[0], atol=0.01)
        np.testing.assert_allclose(
            Image.open(face["crop"]), 255 * expected.images[0].permute(1, 2, 0), atol=1
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [0.5, 3])
def test_autocast_changes_nothing(dtype, scale, device):
    image, points = torch.rand(3, 400, 400, device=device), scale * ARCFACE + 7
    expected = crop_faces(image, points)
    with torch.autocast(device, dtype):
        torch.testing.assert_close(crop_faces(image, points), expected, atol=0, rtol=0)
