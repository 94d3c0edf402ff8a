"""Users' parts under each trainer that suits them."""

import lightning
import numpy as np
import pytest
import torch
from torch import nn

import torch_align
from tests.helpers import cartoon, quiet_trainer, tree_cascade, weights
from torch_align import (
    HOG,
    Aligner,
    Cascade,
    ClosedFormFit,
    Forest,
    ForestFit,
    GradientFit,
    LandmarkDataModule,
    Linear,
    LocalBinary,
    Phase,
    Pixels,
    Stage,
    TreeCascade,
)


class Filtered(torch_align.Features):
    def build(self, landmarks, reference_size):
        self.filters, self.length = nn.Linear(self.samples**2, 24), 24 * landmarks

    def forward(self, pyramid, shapes, reference):
        patches = self.patches(pyramid, shapes, reference).flatten(2)
        return self.filters(patches - patches.mean(2, keepdim=True)).flatten(1)


class OwnLinear(Linear):
    def forward(self, features):
        return super().forward(features)


class Doubled(Linear):
    def forward(self, features):
        return 2 * super().forward(features)


class OwnForest(Forest):
    pass


class Misshapen(torch_align.Features):
    length = 3

    def forward(self, pyramid, shapes, reference):
        return shapes.flatten(1)


def train(module, root):
    data = LandmarkDataModule(root, copies=2, batch_size=16, cache_gb=0.1)
    quiet_trainer(limit_val_batches=0).fit(module, data)
    batch = next(iter(data.test_dataloader()))
    with torch.no_grad():
        shapes = module.cascade(batch.images, batch.boxes + 2, every_stage=True)
    errors = (shapes - batch.points).norm(dim=3).mean((1, 2))
    assert errors[-1] < 0.6 * errors[0]


@pytest.fixture(autouse=True)
def seeded():
    lightning.seed_everything(0, verbose=False)


@pytest.mark.parametrize(
    "stage",
    [
        lambda: Stage(Filtered(300), Linear()),
        lambda: Stage(HOG(300), OwnLinear(rank=8)),
        lambda: Stage(HOG(300), nn.LazyLinear(10)),
    ],
)
def test_the_closed_form_solves_any_linear_map_over_any_features(cartoons, stage):
    cascade = Cascade("five", [stage()])
    train(ClosedFormFit(cascade), cartoons)
    before = weights(cascade)
    Aligner(cascade).update(*cartoon(np.random.default_rng(0)), augmentation=None)
    assert not weights(cascade).equal(before)


def test_gradient_descent_trains_learned_features_and_a_plain_module(cartoons):
    network = nn.Sequential(nn.LazyLinear(32), nn.GELU(), nn.Linear(32, 10))
    cascade = Cascade("five", [Stage(Filtered(300), network)])
    before = weights(cascade.stages[0].features)
    train(GradientFit(cascade, [Phase(6, None, 0.02)]), cartoons)
    assert not weights(cascade.stages[0].features).equal(before)


def test_a_subclass_of_forest_is_grown(cartoons):
    stages = [Stage(Pixels(200), OwnForest(60, 3)) for _ in range(2)]
    train(ForestFit(TreeCascade("five", stages), 6, jitter=torch_align.Jitter(0.1)), cartoons)


@pytest.mark.parametrize(
    ("trainer", "stage", "message"),
    [
        (ClosedFormFit, lambda: Stage(HOG(300), Doubled()), "Doubled is not one"),
        (GradientFit, lambda: Stage(LocalBinary(99), Linear()), "ClosedFormFit trains LocalBinary"),
        (GradientFit, None, "ForestFit trains trees"),
        (ForestFit, lambda: Stage(HOG(300), Linear()), "use ClosedFormFit or GradientFit"),
    ],
)
def test_an_unsuitable_pairing_is_refused(trainer, stage, message):
    with pytest.raises(TypeError, match=message):
        trainer(Cascade("five", [stage()]) if stage else tree_cascade())


def test_a_later_stage_that_cannot_run_is_found_before_the_first_step(cartoons):
    cascade = Cascade("five", [Stage(HOG(300), Linear()), Stage(Misshapen(), Linear())])
    with pytest.raises(ValueError, match=r"Misshapen.forward must give \(B, 3\)"):
        train(ClosedFormFit(cascade), cartoons)
    assert not cascade.stages[0].regressor.weight.any()
