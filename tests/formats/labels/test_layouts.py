import numpy as np
import pytest

from tests.helpers import names, pts_text, write
from torch_align import FIVE
from torch_align.data import FaceSet, LabelError
from torch_align.formats.labels.labels import held_out
from torch_align.formats.labels.pts import read_pts

POINTS = np.array([[30, 31], [60, 32], [45, 50], [35, 70], [55, 71]], np.float32)
COLUMNS = "lefteye_x lefteye_y righteye_x righteye_y nose_x nose_y"
COLUMNS += " leftmouth_x leftmouth_y rightmouth_x rightmouth_y"
VALUES = "30  31  60  32   45   50   35  70  55  71"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n\n").replace(" ", "\t"),
        lambda text: text[text.index("{") + 2 : text.index("}")],
    ],
)
def test_pts_files_are_one_based_however_they_were_saved(tmp_path, change):
    write(tmp_path, {"a.pts": change(pts_text(POINTS))})
    np.testing.assert_array_equal(read_pts(tmp_path / "a.pts"), POINTS)


def test_pts_marks_for_hidden_points_differ_from_points_off_the_picture(tmp_path):
    write(tmp_path, {"hidden.pts": "5 6\n-7 -8\n-1 -1", "off.pts": "5 6\n-7 8\n-2 -3"})
    np.testing.assert_array_equal(read_pts(tmp_path / "hidden.pts"), [[4, 5], [6, 7], [np.nan] * 2])
    np.testing.assert_array_equal(read_pts(tmp_path / "off.pts"), [[4, 5], [-8, 7], [-3, -4]])


def test_mtfl_lists_xs_then_ys_from_one(tmp_path):
    line = " 31 61 46 36 56 32 33 51 71 72 1 2 2 3\n"
    lists = {"training.txt": f" lfw\\a b.jpg{line} \n", "testing.txt": f"AFLW/c.jpg{line}"}
    faces = FaceSet(
        write(tmp_path, {**lists, "lfw/a b.jpg": None, "AFLW/c.jpg": None}), validation=0
    )
    assert (faces.scheme, names(faces, "train")) == (FIVE, ["lfw/a b.jpg"])
    np.testing.assert_array_equal(faces.split("test")[0].points, POINTS)


@pytest.mark.parametrize("source", ["official", "kaggle"])
def test_celeba(tmp_path, source):
    pictures = [f"00000{index}.jpg" for index in range(3)]
    landmarks = [COLUMNS, *(f"{name} {VALUES}" for name in pictures)]
    partition = [f"{name} {index}" for index, name in enumerate(pictures)]
    if source == "official":
        folder = "Img/img_align_celeba"
        files = {
            "Anno/list_landmarks_align_celeba.txt": "\r\n".join(["3", *landmarks]),
            "Eval/list_eval_partition.txt": "\n".join(partition),
        }
    else:
        folder = "img_align_celeba/img_align_celeba"
        rows = (",".join(line.split()) for line in landmarks)
        files = {
            "list_landmarks_align_celeba.csv": "image_id," + "\n".join(rows),
            "list_eval_partition.csv": "\n".join(["image_id partition", *partition]).replace(
                " ", ","
            ),
        }
    faces = FaceSet(write(tmp_path, files | {f"{folder}/{name}": None for name in pictures}))
    for split, name in zip(("train", "validation", "test"), pictures, strict=True):
        assert names(faces, split) == [f"{folder}/{name}"]
        np.testing.assert_array_equal(faces.split(split)[0].points, POINTS)


GOOD = {"a.jpg": None, "a.pts": pts_text(POINTS)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": None}, "no labels found"),
        ({"a.pts": pts_text(POINTS)}, r"a\.pts: needs one picture"),
        ({**GOOD, "a.pts": pts_text(POINTS).replace(": 5", ": 6")}, r"a\.pts: says n_points: 6"),
        ({**GOOD, "b.jpg": None, "b.pts": pts_text(POINTS[:4])}, r"b\.pts: has 4 points where 5"),
        ({**GOOD, "a.pts": "1 2\n3 x"}, r"a\.pts, line 2: 'x' is not a number"),
        ({**GOOD, "a.pts": "nan nan\n" * 5}, r"a\.jpg: has fewer than two labelled"),
        ({"training.txt": "a.jpg 1 2 3"}, "txt, line 1: has 3 numbers"),
        ({"training.txt": f"a.jpg {VALUES}"}, r"a\.jpg: is labelled, but there is no such"),
        ({"list_landmarks_align_celeba.txt": "1"}, "img_align_celeba, is not in"),
        (
            {
                "list_landmarks_celeba.txt": f"2\n{COLUMNS}\na.jpg {VALUES}",
                "img_celeba/a.jpg": None,
            },
            "says 2 faces, but the file has 1",
        ),
    ],
)
def test_bad_labels_are_named_with_their_cause(tmp_path, files, message):
    with pytest.raises(LabelError, match=message):
        FaceSet(write(tmp_path, files), validation=0).split("train")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("afw/{}_1.jpg", "afw/{}_2.jpg"),
        ("lfw/Ann_Lee{}_0001.jpg", "lfw/Ann_Lee{}_0002.jpg"),
        ("Images/{}/profile/01.jpg", "Images/{}/profile/02.jpg"),
        ("lfpw/image_{:04}.jpg", "lfpw/image_{:04}.jpg"),
        ("IMG_20240101_{:06}.jpg", "IMG_20240101_{:06}.jpg"),
    ],
)
def test_a_tenth_is_held_out_and_a_person_stays_on_one_side(one, other):
    pairs = [(one.format(index), other.format(index)) for index in range(1000)]
    held = held_out([name for pair in pairs for name in pair], 0.1)
    assert all((first in held) == (second in held) for first, second in pairs)
    assert 70 < sum(first in held for first, _ in pairs) < 130
