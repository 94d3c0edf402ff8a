"""`learn` on drawn flags: lopsided shapes that have a direction and a hand."""

import io
import json
from contextlib import redirect_stdout

import cv2
import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import FIVE_POINTS, quiet_trainer
from torch_align import HOG, Aligner, Cascade, ClosedFormFit, Linear, Scheme, Stage
from torch_align.cli import main
from torch_align.data.boxes import stacked_points
from torch_align.data.faceset import FacesInMemory
from torch_align.geometry.boxes import extent
from torch_align.models import NoDetector, ObjectDetector, WholePictureDetector
from torch_align.solvers.given_faces import GivenFaces
from torch_align.training.things.examples import Examples
from torch_align.training.things.learn import read_things
from torch_align.training.things.plan import make_plan
from torch_align.training.things.shape import measure_shape
from torch_align.training.things.stages import grow_stages

FLAG = np.array([[-0.2, 0.5], [-0.2, -0.5], [0.35, -0.25], [-0.05, 0.05]])
KITE = np.array([[0, -0.5], [0.35, -0.2], [0, 0.5], [-0.35, -0.2]])
SCHEME = Scheme("flag", ["foot", "top", "tip", "notch"])


def drawn(count, seed=0, corners=FLAG, turn=180, flip=0.0, side=80, size=48, stray=2):
    """Pictures of one polygon each, and their points."""
    random, images, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        matrix = cv2.getRotationMatrix2D((0, 0), random.uniform(-turn, turn), size)[:, :2]
        own = (corners + random.normal(0, 0.015, corners.shape)) * (
            -1 if random.random() < flip else 1,
            1,
        )
        labels.append(own @ matrix + side / 2 + random.uniform(-stray, stray, 2))
        sky = cv2.resize(random.integers(150, 256, (4, 4), np.uint8), (side, side))
        fixed = np.rint(16 * labels[-1]).astype(np.int32)
        images.append(cv2.fillPoly(sky, [fixed], 30, cv2.LINE_AA, 4))
    return images, torch.tensor(np.array(labels), dtype=torch.float32)


def write_labels(folder, images, points, columns):
    rows = [",".join(["image", *columns])]
    for index, (image, own) in enumerate(zip(images, points, strict=True)):
        cv2.imwrite(str(folder / f"{index}.png"), image)
        rows.append(",".join([f"{index}.png", *map(str, own.flatten().tolist())]))
    (folder / "labels.csv").write_text("\n".join(rows))


def errors(model, images, points, boxes=None):
    found = torch.cat([faces.points[:1] for faces in model.predict(images, boxes)])
    return (found - points).norm(dim=2).mean(1)


@pytest.fixture(scope="module", autouse=True)
def short_recipe():
    settings = {"stages._SHAPES": 300, "stages._MAX_STAGES": 4, "stages._CELLS": ((99, 3),)}
    settings |= {"judge._STEPS": 120, "examples._EXAMPLES": 100, "learn.STEPS": 110}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setattr(f"torch_align.training.things.{name}", value)
        yield


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The folder of a model of flags in any direction and of either hand, and what was printed."""
    folder, (images, points) = tmp_path_factory.mktemp("flags"), drawn(24, flip=0.4)
    write_labels(folder, images, points, [f"{n}_{axis}" for n in SCHEME.names for axis in "xy"])
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
        for name in ("aligner.WEIGHTS", "detectors.SHIPPED_DETECTOR", "loader.WEIGHTS"):
            patch.setattr(f"torch_align.inference.{name}", folder / "none")
        assert main(["learn", str(folder), "--out", str(folder / "flag.safetensors")]) == 0
    return folder, json.loads(printed.getvalue())


@pytest.fixture
def model(learned):
    return torch_align.load(learned[0] / "flag.safetensors")


def test_the_command_tells_what_it_chose_and_the_error(learned, model):
    folder, report = learned
    chosen = [report[name] for name in ("learned_from", "boxes", "any_direction", "either_hand")]
    assert chosen == [24, "picture", True, True]
    assert 0 < report["set_aside"]["error_pixels"] < 1.5
    assert model.card.figures["set_aside"] == report["set_aside"]
    for boxes in (None, "detector"):
        assert torch_align.evaluate(model, folder, boxes=boxes)["failure_rate"] == 0


def test_direction_and_hand_are_found_from_the_picture_or_a_box(model):
    images, points = drawn(12, seed=1, flip=0.5)
    assert isinstance(model.detector, WholePictureDetector)
    assert errors(model, images, points).max() < 1.5
    wide = [cv2.copyMakeBorder(image, 0, 50, 90, 0, cv2.BORDER_REPLICATE) for image in images]
    points += torch.tensor([90, 0])
    assert errors(model, wide, points, extent(points) + torch.tensor([-3, -2, 4, 3])).max() < 1.5


def test_objects_with_few_labels_are_scored_from_whole_boxes(model, tmp_path):
    images, points = drawn(8, seed=7)
    points[:, :2] = torch.nan
    write_labels(tmp_path, images, points, [f"{n}_{axis}" for n in SCHEME.names for axis in "xy"])
    assert torch_align.evaluate(model, tmp_path)["pixels"] < 1.5


def test_scores_tell_an_object_from_none(model):
    [image], _ = drawn(1, seed=2)
    assert model.predict(image).scores > 0.5 > 5 * model.predict(np.full_like(image, 99)).scores


def test_a_turning_object_is_tracked(model):
    [image], points = drawn(1, seed=3, flip=1)
    turns = [cv2.getRotationMatrix2D((40, 40), 25 * step, 1) for step in range(7)]
    frames = [cv2.warpAffine(image, t, (80, 80), borderMode=cv2.BORDER_REPLICATE) for t in turns]
    for faces, turn in zip(model.track(frames, smooth=False), turns, strict=True):
        assert faces.ids.tolist() == [0]
        np.testing.assert_allclose(
            faces.points, points.numpy() @ turn[:, :2].T + turn[:, 2], atol=2.5
        )


def test_an_update_learns_in_every_direction_and_hand(model):
    (images, points), (others, expected) = drawn(8, seed=4, flip=0.5), drawn(8, seed=5, flip=0.5)
    for each in (points, expected):  # The notch is now labelled a little towards the tip.
        each[:, 3] += 0.12 * (each[:, 2] - each[:, 3])
    before = errors(model, others, expected).mean()
    model.update(images, points, inertia=1, augmentation=None, starts=12)
    assert errors(model, others, expected).mean() < 0.85 * before


def test_the_portable_form_gives_the_same_points(model):
    [image], _ = drawn(1, seed=6, flip=1)
    images = torch.from_numpy(image).expand(1, 3, -1, -1) / 255
    points, _ = model.landmarker.portable()(images.requires_grad_(), model.detector(images)[0][0])
    torch.testing.assert_close(points, model.predict(image).points, atol=0.1, rtol=0)


def test_small_objects_anywhere_get_a_detector(tmp_path):
    options = {"side": 112, "size": 30, "stray": 36}
    torch_align.learn(*drawn(24, **options), set_aside=0).save(tmp_path / "flag.safetensors")
    model, (images, points) = (
        torch_align.load(tmp_path / "flag.safetensors"),
        drawn(8, 1, **options),
    )
    assert isinstance(model.detector, ObjectDetector)
    assert errors(model, images, points).median() < 1
    assert len(model.predict(np.hstack(images[:2]))) == 2
    assert not len(model.predict(np.full((90, 90), 200, np.uint8)))


def planned(images, points):
    data = FacesInMemory(GivenFaces(images, points), validation=0)
    faces = data.split("train")
    return make_plan(measure_shape(faces, points, data.scheme, None)[0], faces, None, None)


def test_upright_objects_of_one_hand_get_few_starts():
    plan = planned(*drawn(12, turn=10))
    assert (plan.source, len(plan.starts), plan.shape[2:]) == ("picture", 11, (False, False))
    assert not plan.shape.scheme.can_mirror


def test_objects_that_stray_in_their_pictures_get_more_starts():
    steady, straying = (planned(*drawn(12, side=100, stray=stray)) for stray in (1, 10))
    assert steady.source == straying.source == "picture"
    assert len(straying.starts) > 2 * len(steady.starts)


@pytest.mark.parametrize("turn", [10, 180])
def test_a_symmetric_object_is_mirrored_and_has_one_hand(turn):
    shape = planned(*drawn(16, corners=KITE, turn=turn, flip=0.3)).shape
    assert (shape.scheme.mirror, shape.either_hand) == ([0, 3, 2, 1], False)


def test_points_that_only_lie_symmetrically_are_not_paired():
    images, points = drawn(16, corners=FLAG[:, ::-1], turn=10)
    scheme = planned(images, points[:, :2]).shape.scheme
    assert not scheme.can_mirror
    assert scheme.box_from_spread


def test_points_in_a_line_are_not_mirrored_unless_both_sides_look_alike():
    images, points = drawn(16, corners=KITE * (0.4, 1) - (0, 0.1))
    assert planned(images, points[:, [0, 2]]).shape.scheme.mirror == [0, 1]
    assert not planned(images, points[:, [1, 3]]).shape.scheme.can_mirror


def test_shapes_with_gaps_are_joined_through_those_that_share_points():
    images, whole = drawn(12, corners=np.vstack((FLAG, [[-0.3, 0.3]])))
    points = whole.clone()
    points[:4, 3:] = points[4:, :2] = torch.nan
    with pytest.raises(ValueError, match="label one object in full"):
        planned(images, points)
    points[-1, 1], points[-1, 4] = whole[-1, 1], torch.nan
    joined, expected = (torch.pdist(planned(images, each).shape.mean) for each in (points, whole))
    torch.testing.assert_close(joined, expected, atol=0.15, rtol=0)


def left_out_errors(images, points):
    """(E, L) in pixels, as the cross-validation of the stages has them."""
    torch.manual_seed(0)
    plan, faces = (
        planned(images, points),
        FacesInMemory(GivenFaces(images, points), None, 0).split("train"),
    )
    examples = Examples.of(faces, plan.shape, plan.size)
    with torch.no_grad():
        _, unseen = grow_stages(plan.shape, examples, plan.jitter, plan.size)
    return (unseen[:, 0] - examples.points).norm(dim=2)


def test_copies_of_a_picture_do_not_vouch_for_each_other():
    images, points = drawn(8, turn=10)
    points += 1.5 * torch.randn(points.shape, generator=torch.Generator().manual_seed(0))
    copies = [image.copy() for image in images for _ in range(3)]
    # No picture tells that noise, so only a copy could.
    assert left_out_errors(copies, points.repeat_interleave(3, 0)).mean() > 1.5


def test_a_point_that_is_seldom_labelled_is_learned():
    images, points = drawn(20, turn=10)
    points[torch.arange(20) % 5 > 0, 2] = torch.nan
    assert left_out_errors(images, points)[:, 2].nanmean() < 0.9


@pytest.fixture
def plan_only(monkeypatch):
    """The plans and objects that `learn` would train on."""
    seen = []

    def record(plan, faces, kept):
        seen.append((plan, stacked_points(faces)))
        return Aligner(plan.shape.cascade([Stage(HOG(200), Linear())]))

    monkeypatch.setattr("torch_align.training.things.learn._learn", record)
    return seen


def test_an_animal_from_above_keeps_its_own_left_eye(plan_only, tmp_path):
    (images, points), names = drawn(8, corners=KITE), ["nose", "right_eye", "tail", "left_eye"]
    write_labels(tmp_path, images, points, [f"{n}_{axis}" for n in names for axis in "xy"])
    main(["learn", str(tmp_path), "--set-aside", "0", "--out", str(tmp_path / "a.safetensors")])
    torch_align.learn(images, points, scheme=Scheme("mouse", names), set_aside=0)
    assert [labels.equal(points) for _, labels in plan_only] == [True, True]


def test_an_object_that_is_labelled_twice_is_one(plan_only):
    images, points = drawn(8)
    torch_align.learn([*images, images[0]], torch.cat((points, points[:1] + 1)), set_aside=0)
    [(plan, labels)] = plan_only
    assert plan.source == "picture"
    torch.testing.assert_close(labels, torch.cat((points[:1] + 0.5, points[1:])))


def test_five_numbered_points_are_no_face(tmp_path):
    images, points = drawn(4, corners=FIVE_POINTS, turn=0)
    write_labels(tmp_path, images, points, [f"{axis}{n}" for n in range(1, 6) for axis in "XY"])
    assert read_things(tmp_path, 0, None)[1].name == "numbered5"


def test_bad_input_is_refused():
    images, points = drawn(6)
    with pytest.raises(ValueError, match="several objects"):
        torch_align.learn([images[0]] * 6, points, boxes="picture")
    with pytest.raises(ValueError, match="'picture' or 'detector'"):
        torch_align.learn(images, points, boxes="faces")
    with pytest.raises(ValueError, match="count of labelled objects"):
        torch_align.learn(images[:2], points[:2])
    points[:, 2] = torch.nan
    with pytest.raises(ValueError, match="'tip' is labelled on no object"):
        torch_align.learn(images, points, scheme=SCHEME)


@pytest.mark.parametrize("whole", [True, False])
def test_a_fit_on_things_does_not_fall_back_on_the_face_detector(whole, tmp_path):
    images, points = drawn(12, turn=5)
    boxes = torch.tensor([[0.0, 0, 80, 80]] * 12) if whole else extent(points)
    data = torch_align.LandmarkDataModule.from_faces(images, points, boxes, scheme=SCHEME, copies=2)
    fit = ClosedFormFit(Cascade(SCHEME, [Stage(HOG(200), Linear())]))
    quiet_trainer(limit_val_batches=0).fit(fit, data)
    assert type(fit.parts()["detector"]) is (WholePictureDetector if whole else NoDetector)
    Aligner(fit.cascade).save(tmp_path / "flag.safetensors")
    model = torch_align.load(tmp_path / "flag.safetensors")
    assert errors(model, images, points, None if whole else boxes).mean() < 2
    if not whole:
        with pytest.raises(ValueError, match="pass boxes"):
            model.predict(images[0])
