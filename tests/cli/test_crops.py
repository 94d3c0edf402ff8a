import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import random_trees
from torch_align import Aligner, crop_faces
from torch_align.cli import main
from torch_align.images.picture import Picture


def predict(capsys, *arguments):
    assert main(["predict", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def phone_photo(photo, tmp_path_factory):
    """Large, stored on its side, and with a position."""
    path, exif = tmp_path_factory.mktemp("phone") / "a.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "Secret"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "Secret"}
    Image.fromarray(np.rot90(photo)).resize((1800, 1536)).save(path, exif=exif, comment="Secret")
    return path


@pytest.mark.parametrize(
    ("options", "kind", "loss"),
    [
        ([], "PNG", 0),
        (["--crop-format", "jpg"], "JPEG", 2),
        (["--crop-format", "webp"], "WEBP", 2),
        (["--crop-format", "webp", "--crop-quality", 100], "WEBP", 0),
    ],
)
def test_a_box_has_the_photos_pixels_and_none_of_its_metadata(
    phone_photo, tmp_path, capsys, options, kind, loss
):
    box = ["--template", "box", "--crop-margin", 0.1, "--box", 500, 450, 1100, 1000]
    [face] = predict(capsys, phone_photo, "--crops", tmp_path, *box, *options)[0]["faces"]
    [path], expected = tmp_path.iterdir(), Picture(phone_photo).rgb()[390:1060, 440:1160]
    assert (face["crop"], face["to_crop"]) == (str(path), [[1, 0, -440], [0, 1, -390]])
    crop = Image.open(path)
    assert (path.stem, crop.format, dict(crop.getexif())) == ("a.jpg.0.box", kind, {})
    assert b"Secret" not in path.read_bytes()
    assert np.abs(np.asarray(crop, int) - expected).mean() <= loss


@pytest.mark.parametrize(
    ("template", "size", "border"),
    [("box", None, "cut"), ("box", None, "reflect"), ("box", 64, "white"), ("ffhq", 64, "edge")],
)
def test_the_files_hold_what_crop_faces_gives(
    aligner, photo, tmp_path, capsys, template, size, border
):
    Image.fromarray(corner := photo[100:, 150:]).save(tmp_path / "a.bmp")
    options = ["--template", template, "--crop-border", border, *["--crop-size", size] * bool(size)]
    [face] = predict(capsys, tmp_path / "a.bmp", "--crops", tmp_path, *options)[0]["faces"]
    crops = crop_faces(corner, aligner.predict(corner), template, size, border=border)
    expected = 255 * crops.images[0].permute(1, 2, 0)
    np.testing.assert_allclose(Image.open(face["crop"]), expected, atol=0.51)
    np.testing.assert_allclose(face["to_crop"], crops.matrices[0], atol=1e-3)


def test_a_later_run_passes_every_kind_of_crop_by(photo_path, tmp_path, capsys):
    shutil.copy(photo_path, tmp_path / "shoe.box.jpg")
    for template in ("arcface", "box"):
        for kind in ("png", "jpg", "jpeg", "webp"):
            options = "--crops", tmp_path, "--template", template, "--crop-format", kind
            assert len(predict(capsys, tmp_path, *options)) == 1
    assert len(predict(capsys, tmp_path)) == 1
    assert len(list(tmp_path.iterdir())) == 9
    assert (tmp_path / "shoe.box.jpg.0.aligned.png").exists()


def test_any_scheme_gives_a_box(photo_path, tmp_path, capsys):
    Aligner(random_trees(0, points=3)).save(model := tmp_path / "three.safetensors")
    arguments = [photo_path, "--model", str(model), "--crops", str(tmp_path)]
    assert main(["predict", *arguments]) == 1
    assert "use the template 'box'" in capsys.readouterr().err
    [face] = predict(capsys, *arguments, "--template", "box", "--box", 0, 0, 100, 50)[0]["faces"]
    assert Image.open(face["crop"]).size == (180, 130)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--crop-format jpg", "--crop-format needs --crops"),
        ("--crops out --template square", "arcface, ffhq, box, or a .pts file"),
        ("--crops out --crop-margin 0.2", "margin is for the template 'box'"),
        ("--crops out --template box --crop-margin 30", "margin is a share"),
        ("--crops out --crop-border pink", "unknown border"),
        ("--crops out --crop-quality 80", "needs --crop-format"),
        ("--crops out --crop-format jpg --crop-quality 0", "from 1 to 100"),
    ],
)
def test_bad_options_are_refused_before_any_work(
    photo_path, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["predict", photo_path, *options.split()]) == 1
    out, errors = capsys.readouterr()
    assert message in errors
    assert (out, list(tmp_path.iterdir())) == ("", [])
