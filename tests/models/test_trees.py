import runpy

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import torch_align
from tests.helpers import (
    REPOSITORY,
    SMALL_FACES,
    cartoon,
    pts_text,
    quiet_trainer,
    random_trees,
    tree_cascade,
    write_cartoons,
)
from torch_align import (
    HOG,
    Aligner,
    Cascade,
    Forest,
    ForestFit,
    LandmarkDataModule,
    Linear,
    Pixels,
    Stage,
    TreeCascade,
)
from torch_align.cli import main
from torch_align.formats.labels.pts import read_pts
from torch_align.images.augmentation import cut_out
from torch_align.images.picture import Picture
from torch_align.ops._numba import trees as tree_kernels
from torch_align.solvers.boosting import ForestSolver


def fit(root, checkpoint=None, **trainer):
    lightning.seed_everything(0, verbose=False)
    module = ForestFit(tree_cascade(), padding=0.2)
    data = LandmarkDataModule(root, copies=4, augmentation=SMALL_FACES)
    quiet_trainer(limit_val_batches=0, **trainer).fit(module, data, ckpt_path=checkpoint)
    return module.cascade


def error(cascade, root):
    return torch_align.evaluate(Aligner(cascade), root)["nme"]


@pytest.fixture(scope="module")
def trained(cartoons):
    return fit(cartoons)


@pytest.mark.parametrize("seed", range(6))
def test_kernels_equal_their_definitions(seed, device):
    cascade, random = (
        random_trees(seed, points=1 + seed, quantised=seed % 2),
        np.random.default_rng(seed),
    )
    images = [torch.rand(1 + 2 * (i % 2), *random.integers(30, 70, 2)) for i in range(9)]
    boxes = random.uniform(-8, 20, (9, 2)) @ np.eye(2, 4) + random.uniform(25, 70, (9, 2)) @ np.eye(
        2, 4, 2
    )
    fast, stages = cascade(images, boxes), cascade(images, boxes, every_stage=True)
    defined = cascade.double().to(device)(images, boxes, every_stage=True).float().cpu()
    torch.testing.assert_close(stages, defined, atol=1e-3, rtol=0)
    torch.testing.assert_close(fast, defined[-1], atol=1e-3, rtol=0)
    assert (stages[-1] - stages[0]).abs().mean() > 0.5


def test_kernels_stay_in_bounds_and_see_new_weights():
    cascade, images, box = random_trees(0), torch.rand(1, 3, 40, 40), [5, 5, 30, 30]
    before = cascade(images, box)
    cascade.stages[0].features.anchors.fill_(1 << 30)
    cascade.stages[1].regressor.pairs = torch.full_like(cascade.stages[1].regressor.pairs, -7)
    assert not cascade(images, box).equal(before)
    assert cascade(images, box, start=torch.full((1, 5, 2), torch.nan)).isnan().all()
    cascade.stages[0].regressor.leaves = cascade.stages[0].regressor.leaves[:2].clone()
    with pytest.raises(ValueError, match="sizes"):
        cascade(images, box)


@pytest.mark.parametrize("seed", range(5))
def test_the_sums_of_candidate_splits_equal_a_plain_product(seed):
    random = np.random.default_rng(seed)
    values, rows = random.integers(0, 256, (9, 300), np.uint8), random.random((300, 7), np.float32)
    nodes, size = random.integers(0, 4, 300, np.uint16), (4, 3 + 2 * seed)
    candidates = np.stack([*random.integers(0, 9, (2, *size)), random.integers(-64, 64, size)], 2)
    one, other, threshold = np.moveaxis(candidates, 2, 0)
    left = values[one].astype(int) - values[other] > threshold[..., None]
    expected = (left & (nodes == np.arange(4)[:, None, None])) @ rows
    found = tree_kernels.left_sums(values, rows, nodes, candidates)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("missing", [0, 0.5])
def test_a_leaf_is_the_shrunken_mean_of_the_labelled_residuals(missing):
    torch.manual_seed(0)
    forest = (
        TreeCascade("five", [Stage(Pixels(6), Forest(3, 2, quantised=False))]).stages[0].regressor
    )
    values = torch.randint(256, (400, 6)).float()
    steps = (values[:, :1] - values[:, 1:2]) / 255 + 0.1 * torch.randn(400, 10)
    steps[torch.rand(400, 10) < missing] = torch.nan
    solver = ForestSolver([forest], shrinkage=0.5, candidates=20, closeness=1)
    solver.add(values, steps)
    solver.step(forest=forest, places=torch.rand(6, 2), seed=0)
    leaves = forest.leaves.clone()
    for tree in range(3):
        forest.leaves.zero_()[tree] = leaves[tree]
        taken = forest(values)
        for leaf in taken.unique(dim=0):
            mean = steps[(taken == leaf).all(1)].nanmean(0).nan_to_num()
            torch.testing.assert_close(leaf, 0.5 * mean, atol=1e-5, rtol=0)
        steps = steps - taken


def test_near_pixels_are_paired_more_often(trained):
    stage = trained.stages[0]
    places = trained.reference[stage.features.anchors] + stage.features.offsets
    one, other = places[stage.regressor.pairs.long().view(-1, 2)].unbind(1)
    assert (one - other).norm(dim=1).min() > 0
    assert (one - other).norm(dim=1).mean() < 0.6 * torch.pdist(places).mean()


def test_trees_learn_save_and_load(trained, cartoons, tmp_path):
    assert error(trained, cartoons) < 0.6 * error(random_trees(0), cartoons)
    assert error(trained, cartoons) < 7
    Aligner(trained).save(tmp_path / "trees.safetensors")
    loaded = torch_align.load(tmp_path / "trees.safetensors")
    assert error(loaded.landmarker, cartoons) == error(trained, cartoons)
    with pytest.raises(ValueError, match="no stage that takes updates"):
        loaded.update(*cartoon(np.random.default_rng(0)))


def test_trees_learn_from_half_of_the_labels(trained, cartoons, tmp_path):
    write_cartoons(tmp_path / "faces", 120)
    random = np.random.default_rng(0)
    for path in tmp_path.rglob("*.pts"):
        points = read_pts(path)
        points[random.permutation(5)[: random.integers(2, 4)]] = np.nan
        path.write_text(pts_text(points))
    rows = [f"faces/face{index}.png,24,24,72,72" for index in range(120)]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x0,y0,x1,y1", *rows]))
    cascade, (image, points) = fit(tmp_path), cartoon(np.random.default_rng(77))
    shapes = cascade([Picture(image)], [24, 24, 72, 72], every_stage=True)
    errors = (shapes[:, 0] - torch.tensor(points)).norm(dim=2).mean(1)
    assert errors[-1] < 0.6 * errors[0]


def test_a_killed_run_resumes_to_the_same_trees(trained, cartoons, tmp_path):
    with pytest.warns(match="ended after only"):
        fit(
            cartoons, callbacks=[ModelCheckpoint(tmp_path)], enable_checkpointing=True, max_epochs=2
        )
    resumed = fit(cartoons, checkpoint=next(tmp_path.glob("*.ckpt")))
    torch.testing.assert_close(resumed.state_dict(), trained.state_dict())


def test_training_sees_the_grey_that_prediction_reads(photo):
    face = cut_out(Picture(photo), np.zeros((5, 2)), np.array([0, 0, 512, 600]), 1e4, True)
    np.testing.assert_array_equal(face.pixels, photo.sum(2) // 3)


def test_stages_of_the_wrong_kind_are_refused():
    with pytest.raises(TypeError, match="TreeCascade"):
        Cascade("five", [Stage(Pixels(), Forest())])
    with pytest.raises(TypeError, match="TreeCascade"):
        TreeCascade("five", [Stage(HOG(100), Linear())])


@pytest.mark.parametrize("kind", ["trees", "hog"])
def test_a_scheme_of_ones_own_trains_from_a_config(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["draw_kites.py", "kites"])
    runpy.run_path(str(REPOSITORY / "scripts" / "draw_kites.py"), run_name="__main__")
    config = str(REPOSITORY / "configs" / f"kites_{kind}.yaml")
    quick = "--data.copies=1", "--trainer.logger=false"
    assert main(["fit", "--config", config, "--output", "kite.safetensors", *quick]) == 0
    model = torch_align.load("kite.safetensors")
    report = torch_align.evaluate(model, "kites")
    assert (model.scheme.names[1], report["faces"], report["boxes"]) == ("right_wing", 40, "labels")
    assert report["nme"] < 3
