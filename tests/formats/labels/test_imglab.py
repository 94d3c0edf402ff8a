import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from torch_align import FIVE, Scheme
from torch_align.cli import main
from torch_align.data import FaceSet, LabelError
from torch_align.formats.labels.imglab import imglab_text, read_imglab
from torch_align.images.picture import Picture

BOX = "top='10' left='5' width='40' height='30'"


def parts(names):
    return "".join(f"<part name='{n}' x='{10 + i}' y='{20 + i}'/>\n" for i, n in enumerate(names))


def write(path, inside, picture="a.png", head=""):
    Image.new("RGB", (60, 50)).save(path.parent / picture)
    body = f"<dataset><images>\n<image file='{picture}'>\n{inside}</image></images></dataset>"
    path.write_text(f"<?xml version='1.0' encoding='ISO-8859-1'?>{head}\n{body}", "utf-8")
    return path


def faces(root, **options):
    return FaceSet(root, validation=0, **options).split("train")


def test_boxes_are_inclusive_and_numbers_are_in_numeric_order(tmp_path):
    boxes = f"<box {BOX}>{parts(sorted(map(str, range(12))))}</box><box {BOX}/>"
    boxes += f"<box {BOX} ignore='1'>{parts(['1'])}</box><box {BOX}>{parts(['00', '11'])}</box>"
    whole, partial = faces(write(tmp_path / "a.xml", boxes, "顔 1.png"))
    assert whole.box.tolist() == [5, 10, 44, 39]
    assert whole.points[[0, 1, 10, 11, 2], 0].tolist() == [10, 11, 12, 13, 14]
    assert np.isfinite(partial.points[:, 0]).nonzero()[0].tolist() == [0, 11]
    assert faces(tmp_path, boxes="points")[0].box.tolist() == [10, 20, 21, 31]


def test_named_parts_go_to_the_schemes_places(tmp_path):
    path = write(tmp_path / "a.xml", f"<box {BOX}>{parts(FIVE.names[::-1])}</box>")
    assert FaceSet(path).scheme == FIVE
    assert faces(path)[0].points[:, 0].tolist() == [14, 13, 12, 11, 10]
    with pytest.raises(LabelError, match=r"line 4: scheme 'cat'.* no part 'mouth_right'"):
        faces(path, scheme=Scheme("cat", ["ear", "paw"]))


def test_numbered_parts_get_a_built_in_scheme_only_if_they_fit_it(tmp_path):
    eyes = write(tmp_path / "a.xml", f"<box {BOX}>{parts(range(36, 48))}</box>")
    assert np.isfinite(faces(eyes)[0].points[:, 0]).nonzero()[0].tolist() == [*range(36, 48)]
    assert np.isfinite(faces(eyes, scheme=Scheme("eyes", [*"abcdefghijkl"]))[0].points).all()
    row = write(tmp_path / "a.xml", f"<box {BOX}>{parts([0, 1, 3, 4, 2])}</box>")
    assert FaceSet(row).scheme.name == "numbered5"
    with pytest.raises(LabelError, match="not in the order"):
        faces(row, scheme="five")
    unpadded = write(tmp_path / "a.xml", f"<box {BOX}>{parts(range(11))}</box>")
    with pytest.raises(LabelError, match="pad the numbers"):
        faces(unpadded, scheme=Scheme("dlib11", [*map(str, range(11))]))


def test_a_stray_pts_file_does_not_hide_the_xml(tmp_path):
    write(tmp_path / "a.xml", f"<box {BOX}>{parts('abc')}</box>")
    Image.new("RGB", (60, 50)).save(tmp_path / "b.png")
    (tmp_path / "b.pts").write_text("1 2\n" * 5)
    with pytest.raises(LabelError, match="several layouts: pts, imglab; name one with layout="):
        faces(tmp_path)
    (tmp_path / "a.pts").write_text("1 2\n" * 5)
    assert FaceSet(tmp_path).scheme == FIVE


def test_a_folders_files_are_told_apart_by_name(tmp_path):
    box = f"<box {BOX}>{parts('abc')}</box>"
    write(tmp_path / "training.xml", f"<box {BOX}/>")
    write(tmp_path / "training_with_landmarks.xml", box, "a.png")
    write(tmp_path / "testing_with_landmarks.xml", box, "b.png")
    assert [FaceSet(tmp_path).split(s)[0].name for s in ("train", "test")] == ["a.png", "b.png"]
    write(tmp_path / "more_training.xml", box)
    with pytest.raises(LabelError, match="several label files"):
        faces(tmp_path)


@pytest.mark.parametrize(
    ("inside", "head", "message"),
    [
        (f"<box {BOX}>{parts('aba')}</box>", "", "line 6: each part .* 'a'"),
        (f"<box {BOX}><part name='1' x='1,5' y='2'/></box>", "", "line 4: .* x, not '1,5'"),
        ("<box top='1' left='1' width='0' height='9'/>", "", "line 4: the box is empty"),
        ("<box top='1'/>", "", "line 4: .* left, not None"),
        (f"<box {BOX}>", "", "line 4: is not well-formed"),
        (f"<box {BOX}/>", "", "no box with <part>"),
        ("&b;", "<!DOCTYPE d [<!ENTITY a 'ha'><!ENTITY b '&a;&a;&a;'>]>", "line 1: .* entity 'a'"),
        ("", "<!DOCTYPE d [<!ATTLIST image file CDATA 'long'>]>", "line 1: it declares attributes"),
    ],
)
def test_bad_files_are_named_with_their_line(inside, head, message, tmp_path):
    with pytest.raises(LabelError, match=rf"a\.xml.*{message}"):
        faces(write(tmp_path / "a.xml", inside, head=head))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_the_xml_is_in_the_stored_frame_and_labels_in_the_upright(orientation, suffix, tmp_path):
    pixels, exif, path = np.zeros((30, 50), np.uint8), Image.Exif(), tmp_path / f"a{suffix}"
    pixels[7, 11], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    spot = np.argwhere(Picture(path).rgb()[..., 0])[:, ::-1]
    text = imglab_text(tmp_path, [(path, np.array([[2, 3, 20, 25]]), spot[None])])
    assert "x='11' y='7'" in text
    (tmp_path / "a.xml").write_text(text)
    (box,) = read_imglab(tmp_path / "a.xml")
    assert (box.corners.tolist(), box.points[0].tolist()) == ([2, 3, 20, 25], spot[0].tolist())


def test_predicted_labels_are_read_back_and_never_overwritten(photo, photo_face, tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    for name, pixels in {"Tom & Jo's <é>.png": photo, "empty.png": photo * 0}.items():
        Image.fromarray(pixels).save(tmp_path / "photos" / name)
    labels = tmp_path / "labels" / "mine.xml"
    command = ["predict", str(tmp_path / "photos"), "--output", str(labels)]
    assert main(command) == 0
    (face,) = faces(labels)
    assert np.abs(face.points - photo_face.points[0].numpy()).max() <= 0.51
    assert main(["update", "face5", str(labels), f"--out={tmp_path}/a.safetensors"]) == 0
    assert json.loads(capsys.readouterr().out)["learned_from"] == 1
    assert main(command) == 1
    assert "may hold corrected labels" in capsys.readouterr().err
