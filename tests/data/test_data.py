import cv2
import numpy as np
import pytest
import torch

from tests.helpers import names, pts_text, write, write_cartoons
from torch_align import FIVE, IBUG68, Augmentation, Jitter, LandmarkDataModule
from torch_align.data import FaceSet, LabelError
from torch_align.images.augmentation import Example
from torch_align.images.eyelids import shut_eyes

POINTS = np.array([[30, 31], [60, 32], [45, 50], [35, 70], [55, 71]], np.float32)


@pytest.mark.parametrize(
    "text",
    [
        "image,x0,y0,x1,y1\na.jpg,1.5,2,80,90\n",
        "Boxes, by Ann\n\timage\tx0\ty0\tx1\ty1\n0\ta.jpg\t1.5\t2\t80\t90\n",
        '\ufeffY0;X0;Image;X1;Y1;note\r\n2;1,5;".\\a.jpg";80;90;hello\r\n;;;;;\r\n',
    ],
)
def test_boxes_come_from_the_file_beside_the_data(tmp_path, text):
    write(tmp_path, {"a.jpg": None, "a.pts": pts_text(POINTS), "boxes.csv": text})
    assert FaceSet(tmp_path, validation=0).split("train")[0].box.tolist() == [1.5, 2, 80, 90]


def test_boxes_come_from_the_points_or_from_the_detection_that_covers_them(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.pts": pts_text(POINTS)})

    def box(**options):
        return FaceSet(tmp_path, validation=0, **options).split("train")[0].box

    assert (box()[:2] < POINTS.min(0)).all()
    assert (box()[2:] > POINTS.max(0)).all()
    found = box(boxes="detector", detector=lambda _: [[0, 0, 9, 9], [10, 15, 80, 85]])
    assert found.tolist() == [10, 15, 80, 85]
    assert box(boxes="detector", detector=lambda _: []).tolist() == box().tolist()


GOOD = {"a.jpg": None, "a.pts": pts_text(POINTS)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({**GOOD, "boxes.csv": "image,x0,y0,x1,y1\na.jpg,5,5,5,9"}, "csv, line 2: .* empty"),
        ({**GOOD, "boxes.csv": "image,x0,y0,x1,y1\na.jpg,nan,5,8,9"}, "csv, line 2: .* NaN"),
        ({**GOOD, "boxes.csv": "image,x0,y0,x1,y1\na.jpg,1,5,5,8,9"}, "csv, line 2: has 6 fields"),
        (
            {**GOOD, "boxes.csv": "image,x0,y0,x1,y1\na.jpg,200,5,280,90"},
            r"a\.jpg: .* do not fit its box",
        ),
        ({**GOOD, "boxes.csv": "image,x0,y0,x1,y1\nb.jpg,1,5,8,9"}, r"one box for a\.jpg"),
        ({**GOOD, "boxes.csv": "image,x,y,w,h\na.jpg,1,5,8,9"}, "must name the columns"),
    ],
)
def test_bad_labels_are_named_with_their_cause(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        next(iter(LandmarkDataModule(write(tmp_path, files), validation=0).train_dataloader()))


def test_test_faces_train_only_when_their_own_folder_is_named(tmp_path):
    for folder in ("lfpw/trainset", "lfpw/testset", "afw", "ibug"):
        write_cartoons(tmp_path / folder, 1)

    def folders(split, **options):
        faces = FaceSet(tmp_path, validation=0, **options)
        return [name.removesuffix("/face0.png") for name in names(faces, split)]

    assert folders("train") == ["afw", "lfpw/trainset"]
    assert folders("test") == ["ibug", "lfpw/testset"]
    assert folders("train", train=["lfpw"]) == ["lfpw/trainset"]
    assert folders("train", train=["lfpw", "ibug"], test=["afw"]) == ["ibug", "lfpw/trainset"]
    assert folders("test", train=["ibug"]) == ["lfpw/testset"]
    assert folders("train", exclude=["afw/face0.png"]) == ["lfpw/trainset"]
    with pytest.raises(LabelError, match="no labelled face under 'lfwp'"):
        folders("train", train=["lfwp"])


@pytest.mark.parametrize("seed", range(12))
def test_augmented_points_follow_their_pixels_and_swap_names_in_a_mirror(seed):
    ys, xs = np.mgrid[:100, :100]
    spots = sum(
        peak * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 8)
        for (x, y), peak in zip(POINTS, (250, 120, 180, 180, 180), strict=True)
    )
    face = Example(spots.astype(np.uint8), POINTS, np.array([15, 20, 75, 80], np.float32))
    augment = Augmentation(occlusion=0, gamma=0, blur=0, noise=0, sizes=(60, 60))
    pixels, points, _ = augment(face, FIVE, np.random.default_rng(seed))
    for x, y in points:
        patch = cv2.getRectSubPix(pixels, (13, 13), (float(x), float(y)), patchType=cv2.CV_32F)
        moments = cv2.moments(patch)
        assert np.hypot(*(moments[m] / moments["m00"] - 6 for m in ("m10", "m01"))) < 0.3
    assert points[0, 0] < points[1, 0]
    assert points[3, 0] < points[4, 0]


def test_shut_eyes_hide_the_iris_and_move_only_the_upper_lids(photo, photo_face):
    grey, points = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), photo_face.points[0].numpy()
    pixels, shut = shut_eyes(grey, points, IBUG68, np.random.default_rng(3))
    upper, lower = [37, 38, 43, 44], [41, 40, 47, 46]
    assert np.flatnonzero((shut != points).any(1)).tolist() == upper
    gaps = [(each[lower, 1] - each[upper, 1]).mean() for each in (points, shut)]
    assert 0 < gaps[1] < 0.3 * gaps[0]
    x, y = np.rint(points[36:42].mean(0)).astype(int)
    assert (
        pixels[y - 2 : y + 2, x - 3 : x + 3].mean() > grey[y - 2 : y + 2, x - 3 : x + 3].mean() + 10
    )


def test_jitter_moves_shapes_by_its_stated_spread():
    shapes = torch.tensor([[[0.0, 0], [100, 100]]]).expand(4000, 2, 2)
    noise = torch.randn(4000, 4, generator=torch.Generator().manual_seed(0))
    moved = Jitter(shift=0.1, scale=0.2, roll=10)(shapes, noise)
    diagonal = torch.view_as_complex(moved[:, 1] - moved[:, 0])
    spreads = (moved.mean(1).std(), diagonal.abs().log().std(), diagonal.angle().rad2deg().std())
    assert [value.item() for value in spreads] == pytest.approx([10, 0.2, 10], rel=0.05)


def test_a_part_of_a_data_set_keeps_the_sets_boxes(tmp_path):
    files = {
        f"{part}/{name}": text for part in ("helen/testset", "mine") for name, text in GOOD.items()
    }
    write(tmp_path, {**files, "boxes.csv": "image,x0,y0,x1,y1\nhelen/testset/a.jpg,1,2,80,90"})
    part = FaceSet(tmp_path / "helen" / "testset", validation=0)
    assert part.split("train")[0].box.tolist() == [1, 2, 80, 90]
    assert FaceSet(tmp_path / "mine").boxes == "points"
