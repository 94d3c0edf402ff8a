import json
import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import pts_text, smooth_image
from torch_align import FIVE, IBUG68, Template, crop_faces
from torch_align.cli import main
from torch_align.images.crops import TEMPLATES

ARCFACE = torch.tensor(TEMPLATES["arcface"].points)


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


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (torch.zeros(5, 2), {}, "face 0 needs two finite points"),
        (torch.rand(7, 2), {}, "5 points cannot place 7"),
        (ARCFACE, {"template": "vgg"}, "arcface, ffhq"),
        (ARCFACE, {"size": 0}, "positive size"),
        (ARCFACE, {"size": 99_999}, "limit"),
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
