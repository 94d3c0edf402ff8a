"""Other people's sides, names and boxes, on each way into the package."""

import json

import lightning
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import torch_align
from tests.helpers import cartoon, quiet_trainer, random_cascade
from torch_align import (
    FIVE,
    HOG,
    IBUG68,
    Aligner,
    Augmentation,
    Cascade,
    ClosedFormFit,
    LandmarkDataModule,
    Linear,
    Scheme,
    Stage,
)
from torch_align.cli import main
from torch_align.data import FaceSet, OtherFaces
from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.geometry.boxes import extent

OWN = Scheme("own", ["left_eye", "right_eye", "nose", "mouth_l", "mouth_r"])


def cartoons_in_memory(count, seed=0):
    random = np.random.default_rng(seed)
    images, points = zip(*(cartoon(random) for _ in range(count)), strict=True)
    return list(images), torch.tensor(np.stack(points))


def write_coco(folder, images, points, names=FIVE.names, boxes=None):
    """By default with the points' extent as the box, as CVAT writes it."""
    folder.mkdir(exist_ok=True)
    notes = []
    for index, box in enumerate((extent(points) if boxes is None else boxes).tolist()):
        Image.fromarray(images[index]).save(folder / f"{index}.png", compress_level=1)
        keypoints = [value for point in points[index].tolist() for value in (*point, 2)]
        bbox = [*box[:2], box[2] - box[0], box[3] - box[1]]
        notes.append({"id": index, "image_id": index, "keypoints": keypoints, "bbox": bbox})
    pictures = [{"id": index, "file_name": f"{index}.png"} for index in range(len(images))]
    content = {"images": pictures, "annotations": notes, "categories": [{"keypoints": names}]}
    (folder / "labels.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("names", [FIVE.names, OWN.names, [*"12345"]])
def test_a_file_that_mixes_both_conventions_is_read_in_ours(tmp_path, names):
    images, right = cartoons_in_memory(6)
    mixed = torch.cat((right[:3], right[3:, FIVE.mirror]))
    faces = FaceSet(write_coco(tmp_path, images, mixed, names), validation=0)
    assert faces.scheme == FIVE
    assert stacked_points(faces.split("train")).equal(right)


@pytest.mark.parametrize("model", ["face68", "mtcnn"])
def test_evaluate_gives_cvats_file_the_score_of_a_clean_one(tmp_path, photo, photo_face, model):
    aligner, points = torch_align.load(model), IBUG68.convert(photo_face.points, FIVE)
    clean = write_coco(tmp_path / "clean", [photo], points, boxes=FIVE.boxes(points))
    cvat = write_coco(tmp_path / "cvat", [photo], points[:, FIVE.mirror])
    expected, report = (torch_align.evaluate(aligner, folder) for folder in (clean, cvat))
    assert report["nme"] == pytest.approx(expected["nme"], abs=0.3)
    assert (report["boxes_replaced"], "boxes_replaced" in expected) == (1, False)


def train(scheme, data):
    lightning.seed_everything(0, verbose=False)
    cascade = Cascade(scheme, [Stage(HOG(window), Linear()) for window in (400, 200)])
    quiet_trainer(limit_val_batches=0).fit(ClosedFormFit(cascade), data)
    return Aligner(cascade)


def mean_errors(aligner, seed=9):
    images, points = cartoons_in_memory(10, seed)
    boxes = aligner.landmarker.boxes_for(points) + 2
    found = torch.cat([aligner.predict(*face).points for face in zip(images, boxes, strict=True)])
    return (found - points).norm(dim=2).mean(0)


def test_own_names_train_and_update_with_the_right_mirror():
    images, points = cartoons_in_memory(30)
    data = LandmarkDataModule.from_faces(images, points, FIVE.boxes(points), scheme=OWN, copies=4)
    aligner = train(OWN, data)
    assert data.scheme == aligner.scheme == OWN
    assert mean_errors(aligner).max() < 1.5  # The mouth is 17 pixels wide.
    aligner.update(images[:4], points[:4, FIVE.mirror], inertia=4)
    assert mean_errors(aligner).max() < 1.5


def test_a_loader_of_ones_own_may_have_the_sides_reversed():
    data = LandmarkDataModule.from_faces(*cartoons_in_memory(30), copies=4)
    batches = [(b.images, b.points[:, FIVE.mirror], b.boxes) for b in data.train_dataloader()]
    assert mean_errors(train(FIVE, torch.utils.data.DataLoader(batches, None))).max() < 1.5


def test_what_has_no_symmetry_is_never_flipped():
    images, points = cartoons_in_memory(8)
    side, still = Scheme("side", [*"abc"]), Augmentation(roll=0, turn=0, bend=0)
    data = LandmarkDataModule.from_faces(
        images, points[:, [0, 2, 3]], scheme=side, augmentation=still
    )
    xs = next(iter(data.train_dataloader())).points[..., 0]
    assert (xs[:, 1] > xs[:, [0, 2]].mean(1)).all()


def test_explicit_pairs_go_from_a_config_to_the_models_file(cartoons, tmp_path):
    scheme = {"name": "own", "names": [*"abcde"], "pairs": [["a", "b"], ["d", "e"]]}
    parts = {"features": {"class_path": "torch_align.HOG", "init_args": {"window": 300}}}
    stages = [{**parts, "regressor": {"class_path": "torch_align.Linear"}}]
    cascade = {"scheme": scheme, "stages": stages}
    data = {"root": str(cartoons), "scheme": scheme, "copies": 1}
    config = {
        "model": {"class_path": "torch_align.ClosedFormFit", "init_args": {"cascade": cascade}},
        "data": {"class_path": "torch_align.LandmarkDataModule", "init_args": data},
        "trainer": {"logger": False, "default_root_dir": str(tmp_path)},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    out = tmp_path / "own.safetensors"
    assert main(["fit", "--config", str(tmp_path / "own.yaml"), "--output", str(out)]) == 0
    assert torch_align.load(out).scheme == Scheme(**scheme)


def test_faces_in_memory_give_the_batches_of_the_same_faces_on_disk(tmp_path):
    images, points = cartoons_in_memory(4)
    on_disk = LandmarkDataModule(write_coco(tmp_path, images, points), "points", validation=0)
    bgr = [image[..., ::-1] for image in images]
    in_memory = LandmarkDataModule.from_faces(bgr, points, channels="bgr", validation=0)
    one, other = (next(iter(data.train_dataloader())) for data in (on_disk, in_memory))
    torch.testing.assert_close(one[:3], other[:3])
    with pytest.raises(ValueError, match="4 images but 3 sets of points"):
        LandmarkDataModule.from_faces(images, points[:3])


def test_the_faces_of_one_image_stay_in_one_part():
    images, points = cartoons_in_memory(20)
    faces = LandmarkDataModule.from_faces(images * 2, [*points] * 2, validation=0.5).faces
    train, validation = ({f.name for f in faces.split(part)} for part in ("train", "validation"))
    assert (len(train | validation), train & validation, bool(validation)) == (20, set(), True)


def test_layout_chooses_among_a_folders_labels(tmp_path, capsys):
    images, points = cartoons_in_memory(3)
    write_coco(tmp_path, images, points)
    np.savetxt(tmp_path / "0.pts", points[0] + 1)
    assert main(["evaluate", "face5", str(tmp_path)]) == 1
    assert main(["evaluate", "face5", str(tmp_path), "--layout", "coco"]) == 0
    assert json.loads(capsys.readouterr().out)["faces"] == 3
    other = OtherFaces(str(tmp_path), 0.75, layout="coco")
    data = LandmarkDataModule(tmp_path, validation=0, layout="pts", others=[other], copies=1)
    assert sorted(next(iter(data.train_dataloader())).sources.tolist()) == [0, 1, 1, 1]


@pytest.mark.parametrize("part", ["", "part"])
def test_a_box_file_is_found_in_any_case(tmp_path, part):
    images, points = cartoons_in_memory(1)
    (tmp_path / part).mkdir(exist_ok=True)
    Image.fromarray(images[0]).save(tmp_path / part / "a.png")
    np.savetxt(tmp_path / part / "a.pts", points[0] + 1)
    (tmp_path / "boxes.CSV").write_text(f"image,x0,y0,x1,y1\n./{part}/a.png,1,2,80,90")
    assert FaceSet(tmp_path / part, validation=0).split("train")[0].box.tolist() == [1, 2, 80, 90]


def test_an_update_does_not_start_from_a_box_file_of_another_kind(tmp_path):
    images, points = cartoons_in_memory(6)
    rows = [f"{i}.png,{a},{b},{c},{d}" for i, (a, b, c, d) in enumerate(extent(points).tolist())]
    write_coco(tmp_path, images, points)
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x0,y0,x1,y1", *rows]))
    cascade, faces = random_cascade(), FaceSet(tmp_path, "boxes.csv", validation=0)
    torch.testing.assert_close(stacked_boxes(faces.split("train")), extent(points))
    suited = stacked_boxes(faces.for_update(cascade).split("train"))
    torch.testing.assert_close(suited, cascade.boxes_for(points))
