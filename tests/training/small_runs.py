"""Each LightningModule at its smallest, with data to match."""

from copy import deepcopy
from functools import cache

import lightning
import numpy as np
import torch

import torch_align as ta
from tests.helpers import cartoon, quiet_trainer, random_cascade
from torch_align.models import NoDetector

_SMALL = {"cells": 2, "samples": 6, "orientations": 4}
_LAYERS = [(4, 4, 4), (4, 3, 3)]


def linear():
    return ta.Cascade("five", [ta.Stage(ta.HOG(w, **_SMALL), ta.Linear()) for w in (400, 200)])


def networks():
    stages = [ta.Stage(ta.HOG(window, **_SMALL), ta.Network([2], [8])) for window in (400, 200)]
    return ta.Cascade("five", stages)


@cache
def solved():
    """A trained cascade, which is shared: change only a copy."""
    fit = ta.ClosedFormFit(linear())
    quiet_trainer(limit_val_batches=0).fit(fit, faces())
    return fit.cascade


def _trees():
    return ta.TreeCascade("five", [ta.Stage(ta.Pixels(20), ta.Forest(3, 2)) for _ in range(2)])


def _judge():
    aligner = ta.Aligner(random_cascade(windows=[300], **_SMALL), NoDetector())
    return ta.JudgeFit(aligner, ta.Judge("five", 100, 5, 2, 4), 2, calibration_copies=2)


def _experts():
    cascade = ta.Cascade("ibug68", [ta.Stage(ta.HOG(100, points=4, **_SMALL), ta.Linear())])
    shape = torch.rand(1, 68, 2)
    cascade.set_shapes(shape, ta.IBUG68.boxes(shape))
    view = ta.ViewModel(0, cascade, ta.PatchExperts(["nose_tip"], samples=3))
    return ta.ExpertsFit(ta.MultiView([view]))


MODULES = {
    "closed form": lambda: ta.ClosedFormFit(linear(), [0.01, 0.02], jitter=ta.Jitter(0.07)),
    "gradient": lambda: ta.GradientFit(networks(), [ta.Phase(1, [0], 0.01), ta.Phase(1)]),
    "forest": lambda: ta.ForestFit(_trees(), starts=2, shrinkage=0.5),
    "incremental": lambda: ta.IncrementalFit(
        deepcopy(solved()), ta.UpdateRule(0.5, check_labels=False)
    ),
    "judge": _judge,
    "experts": _experts,
    "mtcnn": lambda: ta.MTCNNFit(ta.MTCNN(), epochs=2),
    "detector": lambda: ta.DetectorFit(ta.FaceDetector([(4, 5, 5), (4, 2, 2)], [_LAYERS]), 0.01),
}


def faces(count=12, batch_size=6, **options):
    """Cartoons of many sizes."""
    random = np.random.default_rng(0)
    images, points = zip(*(cartoon(random, 64 + index) for index in range(count)), strict=True)
    settings = {"validation": 0.3, "copies": 1, "batch_size": batch_size} | options
    return ta.LandmarkDataModule.from_faces(images, np.array(points), **settings)


def small_run(name, request):
    """One of `MODULES` and its data, seeded. Two epochs finish it."""
    if name == "experts":
        data = ta.LandmarkDataModule(request.getfixturevalue("faces68"), validation=0.2, copies=1)
    elif name == "detector":
        scenes = ta.Source(str(request.getfixturevalue("cartoons") / "testset"), complete=True)
        data = ta.DetectionDataModule([scenes], validation=0.2, batches=2, batch_size=1)
    else:
        data = faces()
    lightning.seed_everything(0, verbose=False)
    return MODULES[name](), data
