import json
import shutil

import lightning
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.ops import box_iou

import torch_align
from tests.helpers import (
    REPOSITORY,
    cartoon,
    network_cascade,
    pts_text,
    quiet_trainer,
    random_cascade,
    small_cascade,
    weights,
)
from torch_align import (
    FIVE,
    IBUG68,
    Aligner,
    ClosedFormFit,
    GradientFit,
    IncrementalFit,
    LandmarkDataModule,
    Phase,
)
from torch_align.cli import main
from torch_align.evaluation.evidence import is_plainly_worse
from torch_align.formats.labels.pts import read_pts
from torch_align.geometry.boxes import extent
from torch_align.solvers import DeltaR


def faces(count, seed, negative=True):
    random = np.random.default_rng(seed)
    images, points = zip(*(cartoon(random) for _ in range(count)), strict=True)
    return [255 - image if negative else image for image in images], np.stack(points)


def error(aligner, images, points):
    boxes = FIVE.boxes(torch.tensor(points)) + 2
    found = torch.cat([aligner.predict(*face).points for face in zip(images, boxes, strict=True)])
    return (found - torch.tensor(points)).norm(dim=2).mean().item()


@pytest.fixture(scope="module", params=["linear", "network"])
def path(request, cartoons, tmp_path_factory):
    lightning.seed_everything(0, verbose=False)
    if request.param == "linear":
        module = ClosedFormFit(small_cascade())
    else:
        module = GradientFit(network_cascade(), [Phase(8, None, 0.01)])
    data = LandmarkDataModule(cartoons, copies=4, batch_size=16)
    quiet_trainer(limit_val_batches=0).fit(module, data)
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    Aligner(module.cascade).save(path)
    return path


@pytest.fixture(scope="module")
def negatives(tmp_path_factory):
    root = tmp_path_factory.mktemp("negatives")
    for index, (image, points) in enumerate(zip(*faces(40, seed=5), strict=True)):
        Image.fromarray(image).save(root / f"face{index}.png")
        (root / f"face{index}.pts").write_text(pts_text(points))
    return root


def test_new_faces_are_learned_and_old_ones_kept_unlike_by_the_papers_rule(path, device):
    new, old = faces(20, seed=2), faces(20, seed=3, negative=False)
    plain, updated, paper = (torch_align.load(path, device=device) for _ in range(3))
    updated.update(*faces(30, seed=1))
    paper.update(*faces(30, seed=1), remember=False)
    plain, updated, paper = plain.cpu(), updated.cpu(), paper.cpu()
    assert error(updated, *new) < 0.5 * error(plain, *new)
    assert error(updated, *old) < min(1.5 * error(plain, *old), 0.5 * error(paper, *old))


def test_an_updated_model_saves_loads_and_updates_again(path, tmp_path):
    kept = torch_align.load(path)
    kept.update(*faces(2, seed=1))
    kept.save(tmp_path / "mine.safetensors")
    loaded = torch_align.load(tmp_path / "mine.safetensors")
    assert loaded.landmarker.stages[0].regressor.memory["updated"] is not None
    for aligner in (kept, loaded):
        (image,), points = faces(1, seed=2)
        aligner.update(image, points[0])
    torch.testing.assert_close(loaded.state_dict(), kept.state_dict())
    assert [update["faces"] for update in loaded.card.updates] == [2, 1]


def test_five_points_improve_a_68_point_model(photo, photo_face):
    aligner, box = torch_align.load("face68"), photo_face.boxes
    labels = IBUG68.convert(photo_face.points, FIVE) + torch.tensor([6, 0])

    def distances():
        return (IBUG68.convert(aligner.predict(photo, box).points, FIVE) - labels).norm(dim=2)

    before = distances()
    aligner.update([photo], labels, inertia=2)
    assert (distances() < 0.7 * before).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i, p: (i, p * np.nan), "face 0 has fewer than two labelled points"),
        (lambda i, p: (i, p[:, :4]), r"face 0 has points of shape \(4, 2\)"),
        (lambda i, p: (i, [p[0], p[1], np.zeros((68, 2))]), "face 2 has points of shape"),
        (lambda i, p: (i, p[:2]), "3 images but 2 sets of points"),
        (lambda i, p: (i, p, [[0, 0, 50, 50]]), "3 images but 1 boxes"),
        (lambda i, p: (i, p / 96), "face 0: .*not fractions"),
        (lambda i, p: (i, p / 96, [[20, 20, 70, 70]] * 3), "face 0: .*not fractions"),
        (lambda i, p: (i, p, [[40, 40, 30, 30]] * 3), "face 0: .*not x, y, w, h"),
        (lambda i, p: (i, p + 500), "face 0: .*off the 96 x 96 picture"),
        (lambda i, p: ([*i[:2], "gone.jpg"], p), "gone.jpg: no such file"),
        (lambda i, p: ([], []), "at least one face"),
    ],
)
def test_bad_labels_are_refused_and_change_nothing(path, change, message):
    aligner = torch_align.load(path)
    with pytest.raises((ValueError, OSError), match=message):
        aligner.update(*change(*faces(3, seed=1)))
    torch.testing.assert_close(aligner.state_dict(), torch_align.load(path).state_dict())
    assert not aligner.card.updates


def test_an_interrupted_update_changes_neither_the_model_nor_its_file(
    path, negatives, tmp_path, monkeypatch
):
    def step_once(self, step=DeltaR.step):
        step(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(DeltaR, "step", step_once)
    aligner, mine = torch_align.load(path), shutil.copy(path, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        aligner.update(*faces(1, seed=1))
    torch.testing.assert_close(aligner.state_dict(), torch_align.load(path).state_dict())
    assert main(["update", mine, str(negatives), "--out", mine]) == 130
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [path.read_bytes()]


def test_a_failed_lightning_update_puts_the_model_back(path, negatives):
    class Fail(lightning.Callback):
        def on_train_epoch_end(self, trainer, module):
            raise MemoryError

    cascade, data = torch_align.load(path).landmarker, LandmarkDataModule(negatives, copies=1)
    with pytest.raises(MemoryError):
        quiet_trainer(callbacks=[Fail()]).fit(IncrementalFit(cascade), data)
    images, points, boxes = next(iter(data.train_dataloader()))[:3]
    loader = torch.utils.data.DataLoader([(images, points * torch.nan, boxes)], batch_size=None)
    with pytest.raises(ValueError, match="fewer than two"):
        quiet_trainer().fit(IncrementalFit(cascade), loader)
    torch.testing.assert_close(cascade.state_dict(), torch_align.load(path).landmarker.state_dict())


def test_labels_that_miss_their_boxes_are_refused_by_both_commands(path, tmp_path, capsys):
    (image,), (points,) = faces(1, seed=1)
    Image.fromarray(image).save(tmp_path / "a.png")
    (tmp_path / "a.pts").write_text(pts_text(points / 96))
    (tmp_path / "boxes.csv").write_text("image,x0,y0,x1,y1\na.png,20,20,70,70")
    out, config = tmp_path / "mine.safetensors", REPOSITORY / "configs" / "update.yaml"
    fit = ["fit", "--config", config, "--model.model", path, "--data.root", tmp_path]
    fit += ["--trainer.default_root_dir", tmp_path, "--output", out]
    for command in (["update", path, tmp_path, "--out", out], fit):
        assert (main([*map(str, command)]), out.exists()) == (1, False)
        assert "a.png: its points" in capsys.readouterr().err


def test_a_few_labelled_points_imply_the_whole_faces_box(aligner, photo_face):
    labels = torch.full_like(photo_face.points, torch.nan)
    labels[:, [30, 36, 45]] = photo_face.points[:, [30, 36, 45]]
    assert box_iou(aligner.landmarker.boxes_for(labels), photo_face.boxes) > 0.6


def test_a_callers_modes_and_numbers_do_not_matter(path, negatives, tmp_path):
    plain, frozen = torch_align.load(path), torch_align.load(path).requires_grad_(False)
    points = [read_pts(negatives / "face0.pts")] * 2
    plain.update([negatives / "face0.png"] * 2, points, inertia=50)
    with torch.inference_mode(), torch.autocast("cpu"):
        frozen.update([Image.open(negatives / "face0.png")] * 2, points, inertia=np.int64(50))
    frozen.save(tmp_path / "mine.safetensors")
    torch.testing.assert_close(weights(frozen), weights(plain))


def test_a_model_without_a_memory_is_not_left_to_forget():
    aligner = Aligner(random_cascade())
    with pytest.raises(ValueError, match="no memory"):
        aligner.update(*faces(1, seed=1))
    aligner.update(*faces(1, seed=1), remember=False)
    assert not weights(aligner.landmarker).equal(weights(random_cascade()))


def test_the_command_reports_on_faces_that_it_set_aside(path, negatives, tmp_path, capsys):
    out = tmp_path / "mine.safetensors"
    assert main(["update", str(path), str(negatives), "--out", str(out)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["learned_from"] + report["set_aside"] == 40
    assert report["error_after"] < 0.5 * report["error_before"]
    assert torch_align.load(out).card.updates[0]["faces"] == report["learned_from"]


def test_the_config_updates_and_logs_to_tensorboard(path, negatives, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--model.model", str(path), "--data.root", str(negatives), "--data.copies", "8"]
    config = str(REPOSITORY / "configs" / "update.yaml")
    assert main(["fit", "--config", config, *options, "--output", "mine.safetensors"]) == 0
    updated, new = torch_align.load("mine.safetensors"), faces(20, seed=2)
    assert error(updated, *new) < 0.5 * error(torch_align.load(path), *new)
    events = EventAccumulator(str(next(tmp_path.rglob("version_0")))).Reload()
    assert len(events.Scalars("validation/nme")) >= len(updated.landmarker.stages)


def test_reversed_sides_and_the_points_extent_teach_what_clean_labels_do(path):
    clean, cvat = torch_align.load(path), torch_align.load(path)
    images, points = faces(3, seed=1)
    clean.update(images, points, augmentation=None)
    points[1:] = points[1:, FIVE.mirror]
    cvat.update(images, points, extent(torch.tensor(points)), augmentation=None)
    new = faces(5, seed=2)
    assert error(cvat, *new) == pytest.approx(error(clean, *new), rel=0.02)


@pytest.mark.parametrize(
    ("negative", "order", "message"),
    [
        (False, [*range(1, 16), 0], "no better than each other's"),
        (True, [*range(1, 16), 0], "no better than each other's"),
        (False, [5, 1, 2, 3, 4, 0, *range(6, 16)], "face 0, face 5: .* another picture"),
        (True, [5, 1, 2, 3, 4, 0, *range(6, 16)], "face 0, face 5: .* another picture"),
    ],
)
def test_labels_of_other_pictures_are_refused(path, negative, order, message):
    aligner, (images, points) = torch_align.load(path), faces(16, 1, negative)
    points = points[order]
    with pytest.raises(ValueError, match=message):
        aligner.update(images, points)
    with pytest.raises(ValueError, match=message):
        data = LandmarkDataModule.from_faces(images, points, validation=0)
        quiet_trainer().fit(IncrementalFit(aligner.landmarker), data)
    torch.testing.assert_close(aligner.state_dict(), torch_align.load(path).state_dict())


@pytest.mark.parametrize("shift", [(40, 30), (-120, 260)])
def test_one_faces_labels_are_refused_where_the_face_is_elsewhere(photo, photo_face, shift):
    with pytest.raises(ValueError, match=r"face 0: .* another picture"):
        torch_align.load("face68").update([photo], photo_face.points + torch.tensor(shift))


def test_a_group_photo_is_no_shuffled_list_and_the_check_can_be_turned_off(path):
    aligner, (images, points) = torch_align.load(path), faces(12, 1, negative=False)
    photo, places = np.hstack(images), np.arange(12)[:, None, None] * (96, 0)
    aligner.update([photo.copy() for _ in images], points + places, augmentation=None)
    aligner.update(images, points[::-1], augmentation=None, check_labels=False)
    assert len(aligner.card.updates) == 2


def test_the_command_saves_no_update_that_scores_worse(
    path, negatives, tmp_path, capsys, monkeypatch
):
    def spoil(aligner, *_, **__):
        aligner.landmarker.mean_shape += 0.4

    monkeypatch.setattr(Aligner, "update", spoil)
    out = tmp_path / "mine.safetensors"
    assert (main(["update", str(path), str(negatives), "--out", str(out)]), out.exists()) == (
        1,
        False,
    )
    printed = capsys.readouterr()
    assert (printed.out, "rose from" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("rises", "pictures", "is_worse"),
    [
        ([0.3, 0.3], "ab", False),
        ([0.3, 0.2, 0.3, 0.4, 0.3, 0.3], "aaabbb", False),
        ([0.3, 0.2, 0.3, 0.4, 0.3, 0.3], "abcdef", True),
        ([0.9, -0.5, 0.3, -0.4, 0.3, 0.1], "abcdef", False),
        ([4, 5], "ab", True),
        ([torch.nan], "a", True),
    ],
)
def test_a_rise_in_error_is_told_from_chance(rises, pictures, is_worse):
    before = torch.full([len(rises)], 3.0)
    assert is_plainly_worse(before, before + torch.tensor(rises), [*pictures]) == is_worse


def test_the_command_saves_despite_a_row_of_one_point_and_two_worse_pictures(
    path, negatives, tmp_path, capsys, caplog, monkeypatch
):
    rows = [["image", *(f"{name}_{axis}" for name in FIVE.names for axis in "xy")]]
    for index in range(5):
        points = read_pts(negatives / f"face{index}.pts").ravel().tolist()
        rows.append([negatives / f"face{index}.png", *(points if index else points[:2] + [""] * 8)])
    labels, out = tmp_path / "labels.csv", tmp_path / "mine.safetensors"
    labels.write_text("\n".join(",".join(map(str, row)) for row in rows))
    errors = iter(torch.tensor([[3, 4], [3.2, 4.3]]))
    monkeypatch.setattr("torch_align.evaluation.set_aside.face_errors", lambda *_: next(errors))
    monkeypatch.setattr("torch_align.data.faceset.held_out", lambda names, _: set(names[:2]))
    monkeypatch.setattr(Aligner, "update", lambda *_, **__: None)
    assert (main(["update", str(path), str(labels), "--out", str(out)]), out.exists()) == (0, True)
    printed = capsys.readouterr()
    assert json.loads(printed.out)["learned_from"] == 2
    assert "rose from 3.5 to 3.75, which may be chance" in printed.err
    assert "labels.csv, line 2" in caplog.text and "left out: 1 of 5" in caplog.text


def test_a_readers_own_exception_comes_through(path):
    error = UnicodeDecodeError("ascii", b"\xff", 0, 1, "a name")

    class Unreadable(np.ndarray):
        @property
        def ndim(self):
            raise error

    (image,), points = faces(1, seed=1)
    with pytest.raises(UnicodeDecodeError) as caught:
        torch_align.load(path).update([image.view(Unreadable)], points)
    assert caught.value is error
