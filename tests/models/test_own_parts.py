import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import torch_align
from tests.helpers import REPOSITORY, SMALL_FACES, cartoon, quiet_trainer, randomised, smooth_image
from torch_align import HOG, Aligner, Cascade, Linear, Stage, register
from torch_align.models import registry

PICTURE, POINTS = cartoon(np.random.default_rng(7))
BOX = torch_align.FIVE.boxes(torch.from_numpy(POINTS))


@register
class Mine(torch_align.Regressor):
    def __init__(self, width=16):
        super().__init__()
        self.width = width

    def build(self, features):
        self.layers = nn.Sequential(
            nn.Linear(features.length, self.width),
            nn.GELU(),
            nn.Linear(self.width, 2 * features.landmarks),
        )

    def forward(self, features):
        return self.layers(features)


@register
class Scaled(Linear):
    """Its attributes are named as its arguments, but only `later` holds one as it came."""

    def __init__(self, inverse=2.0, built=3.0, later=1.0, sizes=(1, 2), **options):
        super().__init__(**options)
        self.inverse, self.built, self.later, self.sizes = 1 / inverse, built, later, sizes

    def build(self, features):
        super().build(features)
        self.built /= features.window

    def forward(self, features):
        return 100 * self.inverse * self.built * self.later * super().forward(features)


@register
class Plain(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layer = nn.LazyLinear(outputs)

    def forward(self, features):
        return self.layer(features)


@register
class Centre(torch_align.Landmarker):
    def __init__(self):
        super().__init__("five")
        self.offsets = nn.Parameter(torch.randn(5, 2))

    def forward(self, images, boxes):
        centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        return centres + self.offsets * images.mean((1, 2, 3))[:, None, None]


@register
class ThreeBoxes(torch_align.Detector):
    def __init__(self, threshold):
        super().__init__()
        self.threshold = threshold

    def forward(self, images):
        boxes = torch.tensor([[0.0, 0, 40, 40], [2, 2, 42, 42], [50, 50, 90, 90]])
        scores = torch.tensor([0.8, 0.9, 0.4]) + 0 * images.mean((1, 2, 3))[:, None]
        return boxes.expand(images.shape[0], -1, -1), scores


def with_regressor(regressor):
    return Aligner(randomised(Cascade("five", [Stage(HOG(300), regressor)])).eval())


def reloaded(aligner, tmp_path):
    aligner.save(tmp_path / "mine.safetensors")
    return torch_align.load(tmp_path / "mine.safetensors")


def points_of(aligner):
    return aligner.predict(PICTURE, BOX).points


@pytest.mark.parametrize(
    "make",
    [
        lambda: Mine(np.int64(7)),
        lambda: Scaled(4.0, rank=3),
        lambda: Plain(10),
        lambda: nn.Sequential(
            nn.LazyLinear(9, bias=False), nn.LayerNorm(9), nn.LeakyReLU(0.3), nn.Linear(9, 10)
        ),
    ],
)
def test_a_regressor_saves_and_loads(make, tmp_path):
    aligner = with_regressor(make())
    assert not points_of(aligner).allclose(aligner.landmarker.start(BOX[None]), atol=0.01)
    assert points_of(reloaded(aligner, tmp_path)).equal(points_of(aligner))


def test_a_later_change_to_an_argument_is_saved(tmp_path):
    aligner = with_regressor(Scaled())
    stage, before = aligner.landmarker.stages[0], points_of(aligner)
    stage.regressor.later, stage.features.sift = 0.5, True
    again = reloaded(aligner, tmp_path)
    assert points_of(again).equal(points_of(aligner))
    assert not points_of(again).equal(before)
    assert again.landmarker.stages[0].regressor.sizes == (1, 2)


def test_what_would_not_open_again_is_not_saved(tmp_path):
    class Unregistered(Mine):
        pass

    with pytest.raises(TypeError, match=r"Unregistered.*@torch_align.register"):
        reloaded(with_regressor(Unregistered()), tmp_path)
    with pytest.raises(TypeError, match="cannot hold the argument <built-in function len>"):
        reloaded(with_regressor(Scaled(sizes=len)), tmp_path)
    aligner = with_regressor(Mine())
    aligner.landmarker.stages[0].regressor.extra = nn.Linear(1, 1)
    with pytest.raises(ValueError, match=r"cannot be saved.*extra"):
        reloaded(aligner, tmp_path)
    assert not list(tmp_path.iterdir())


def test_loading_says_what_to_import_and_imports_nothing(tmp_path, monkeypatch):
    source = "import torch_align\n@torch_align.register\nclass Own(torch_align.Linear): pass\n"
    (tmp_path / "lab_parts.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_classes", dict(registry._classes))
        module = types.ModuleType("lab_parts")
        exec(source, vars(module))
        with_regressor(module.Own()).save(tmp_path / "own.safetensors")
    with pytest.raises(ValueError, match=r"'Own'.*`import lab_parts`.*--import lab_parts"):
        torch_align.load(tmp_path / "own.safetensors")
    assert "lab_parts" not in sys.modules

    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    register(type("Own", (Linear,), {"__module__": "another_lab"}))
    with pytest.raises(ValueError, match="`import lab_parts`"):
        torch_align.load(tmp_path / "own.safetensors")
    moved = register(type("Own", (Linear,), {"__module__": "package.lab_parts"}))
    assert (
        type(torch_align.load(tmp_path / "own.safetensors").landmarker.stages[0].regressor) is moved
    )


def test_a_class_may_have_a_built_in_ones_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    own = register(type("Linear", (Mine,), {"__module__": "lab"}))
    stages = [Stage(HOG(300), own()), Stage(HOG(200), Linear())]
    again = reloaded(Aligner(randomised(Cascade("five", stages))), tmp_path)
    assert [type(stage.regressor) for stage in again.landmarker.stages] == [own, Linear]


def test_a_part_that_breaks_its_contract_is_named():
    with pytest.raises(ValueError, match=r"Plain.forward must give \(B, 10\).*\(1, 9\)"):
        points_of(with_regressor(Plain(9)))
    with pytest.raises(ValueError, match=r"Features.build must set self.length"):
        Cascade("five", [Stage(torch_align.Features(), Linear())])
    with pytest.raises(TypeError, match=r"must subclass torch_align.Features"):
        Stage(nn.Identity(), Linear())


def test_a_regressor_learns_and_takes_updates(cartoons, tmp_path):
    torch.manual_seed(0)
    cascade = Cascade("five", [Stage(HOG(300), Mine(32))])
    data = torch_align.LandmarkDataModule(
        cartoons, copies=1, batch_size=16, validation=0, augmentation=SMALL_FACES
    )
    quiet_trainer().fit(torch_align.GradientFit(cascade, 20), data)
    aligner, random = reloaded(Aligner(cascade), tmp_path), np.random.default_rng(3)
    pictures, labels = zip(*(cartoon(random) for _ in range(24)), strict=True)
    labels = torch.tensor(np.array(labels))
    boxes = torch_align.FIVE.boxes(labels)

    def error(images):
        found = aligner.predict(images[12:], list(boxes[12:]))
        return (torch.cat([faces.points for faces in found]) - labels[12:]).norm(dim=2).mean()

    negatives = [255 - picture for picture in pictures]
    before = error(negatives)
    aligner.update(negatives[:12], labels[:12], inertia=20)
    assert error(negatives) < 0.8 * before
    with pytest.raises(ValueError, match="remember=False solves R alone"):
        aligner.update(negatives, labels, remember=False)


def test_a_landmarker_and_a_detector_predict_save_and_export(tmp_path):
    aligner = reloaded(Aligner(Centre(), ThreeBoxes(0.3)), tmp_path)
    faces = aligner.predict(PICTURE)
    assert faces.boxes.tolist() == [[2, 2, 42, 42], [50, 50, 90, 90]]
    assert faces.scores.tolist() == pytest.approx([0.9, 0.4])
    images = torch.from_numpy(PICTURE).permute(2, 0, 1)[None] / 255
    torch.testing.assert_close(faces.points, aligner(images.expand(2, -1, -1, -1), faces.boxes))
    assert [len(faces) for faces in aligner.track([PICTURE] * 2)] == [2, 2]
    assert aligner.predict(PICTURE, []).points.shape == (0, 5, 2)

    torch_align.export(aligner, tmp_path / "points.pt2", "torch")
    [points] = torch.export.load(tmp_path / "points.pt2").module()(images, faces.boxes)
    torch.testing.assert_close(points, faces.points)
    torch_align.export(aligner.detector, tmp_path / "boxes.pt2", "torch")
    boxes, _ = torch.export.load(tmp_path / "boxes.pt2").module()(smooth_image(3, 50, 70)[None])
    assert boxes.shape == (1, 3, 4)


def test_the_manuals_example_is_short():
    example = (REPOSITORY / "docs/parts.md").read_text().split("```python\n")[1].split("```")[0]
    assert len(example.splitlines()) < 40


@register
class Projected(Linear):
    gain = 1.0

    def build(self, features):
        super().build(features)
        self.mask, self.signs = torch.rand(features.length), np.random.rand(10).astype("f4")

    def forward(self, features):
        self.last = features
        return self.gain * torch.from_numpy(self.signs) * super().forward(features * self.mask)


def test_plain_attributes_are_saved_but_not_what_forward_leaves(tmp_path):
    aligner = with_regressor(Projected())
    aligner.landmarker.stages[0].regressor.gain = 0.5
    points, again = points_of(aligner), reloaded(aligner, tmp_path)
    assert not hasattr(again.landmarker.stages[0].regressor, "last")
    assert points_of(again).equal(points)


def test_predicting_in_training_mode_is_steady_and_changes_nothing():
    layers = nn.LazyLinear(9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 10)
    aligner = with_regressor(nn.Sequential(*layers))
    points = points_of(aligner)
    aligner.train()
    layers[3].eval()
    assert all(faces.points.equal(points) for faces in aligner.predict([PICTURE] * 6, [BOX] * 6))
    assert [layer.training for layer in layers] == [True, True, True, False]
    assert layers[1].num_batches_tracked == 0


def test_a_landmarker_gets_tensors_however_it_is_called():
    aligner, images = Aligner(Centre()), [smooth_image(1, 50, 60), smooth_image(3, 70, 40)]
    points = aligner(images, [[9, 9, 39, 39]] * 2)
    torch.testing.assert_close(points[1:], aligner(images[1][None], [9, 9, 39, 39]))
    assert torch_align.LandmarkLoss(aligner)(images, points + 3, [9, 9, 39, 39]) > 0
    aligner.landmarker.offsets.data[0] = torch.nan
    with pytest.raises(ValueError, match="Centre gave points that are NaN"):
        aligner.predict(PICTURE, BOX)


def test_a_detectors_box_off_the_picture_costs_no_other_face():
    faces = Aligner(Centre(), ThreeBoxes(0.3)).predict(PICTURE[:45])
    assert faces.boxes.tolist() == [[2, 2, 42, 42]]


class OverHog(Centre):
    def forward(self, images, boxes):
        points = super().forward(images, boxes)
        return points + 9 * torch_align.hog(images, points, 48)[..., :2, 0, 0]


class OfOneSize(Centre):
    def forward(self, images, boxes):
        return super().forward(images, boxes).view(len(boxes), 5, 2)


def test_an_export_takes_any_size_or_is_refused(tmp_path):
    aligner, images = Aligner(OverHog()), smooth_image(3, 75, 131)[None]
    torch_align.export(aligner, tmp_path / "hog.pt2")
    [points] = torch.export.load(tmp_path / "hog.pt2").module()(images, BOX[None])
    torch.testing.assert_close(points, aligner(images, BOX), atol=1e-3, rtol=0)
    with pytest.raises(ValueError, match=r"axis 0 of boxes.*x.shape"):
        torch_align.export(Aligner(OfOneSize()), tmp_path / "fixed.pt2")
