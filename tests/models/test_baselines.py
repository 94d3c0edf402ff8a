import importlib.util
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import SMALL_FACES, quiet_trainer, random_cascade, smooth_image
from torch_align import (
    HOG,
    MTCNN,
    Aligner,
    AutoEncoder,
    Cascade,
    ClosedFormFit,
    Crop,
    FaceNets,
    GradientFit,
    LandmarkDataModule,
    Linear,
    LocalBinary,
    MTCNNFit,
    Patches,
    Phase,
    PointNets,
    Source,
    Stage,
)
from torch_align.images.picture import Picture
from torch_align.ops import sample_patches

SIFT = {"cells": 4, "samples": 16, "sift": True, "fpt": False}


def cfan():
    stages = [
        Stage(Crop(900, 24), AutoEncoder([64, 32])),
        Stage(HOG(250, **SIFT), AutoEncoder([64, 32])),
    ]
    return GradientFit(
        Cascade("five", stages),
        [Phase(1, pretrain=1), Phase(1, pretrain=2), Phase(5, learning_rate=0.01)],
    )


def dcnn():
    stages = [Stage(Crop(900, 39), FaceNets()), Stage(Patches([250, 300]), PointNets())]
    return GradientFit(Cascade("five", stages), [Phase(3, starts=1, learning_rate=0.005)])


def sdm():
    return ClosedFormFit(Cascade("five", [Stage(HOG(w, **SIFT), Linear()) for w in (400, 200)]))


def lbf():
    return ClosedFormFit(
        Cascade("five", [Stage(LocalBinary(w), Linear()) for w in (300, 200, 120)]), ridge=0.05
    )


@pytest.mark.parametrize("recipe", [cfan, dcnn, sdm, lbf])
def test_a_baseline_learns_and_reopens(recipe, cartoons, tmp_path):
    torch.manual_seed(0)
    fit = recipe()
    data = LandmarkDataModule(cartoons, copies=4, batch_size=16, augmentation=SMALL_FACES)
    quiet_trainer().fit(fit, data)
    Aligner(fit.cascade.eval()).save(tmp_path / "model.safetensors")
    batch = next(iter(LandmarkDataModule(cartoons).test_dataloader()))
    with torch.no_grad():
        shapes = fit.cascade(batch.images, batch.boxes, every_stage=True)
        assert torch_align.load(tmp_path / "model.safetensors")(batch.images, batch.boxes).allclose(
            shapes[-1], atol=1e-3
        )
    errors = (shapes - batch.points).norm(dim=3).mean((1, 2))
    assert errors[-1] < 0.6 * errors[0]


def test_pretraining_teaches_one_layer_to_reconstruct(cartoons):
    torch.manual_seed(0)
    network = AutoEncoder([64, 32])
    cascade, data = (
        Cascade("five", [Stage(Crop(900, 16), network)]),
        LandmarkDataModule(cartoons, batch_size=32, augmentation=SMALL_FACES),
    )
    first, second = (layer.weight.clone() for layer in network.layers)
    trainer = quiet_trainer()
    trainer.fit(GradientFit(cascade, [Phase(3, learning_rate=0.01, pretrain=1)]), data)
    assert trainer.callback_metrics["train/loss_stage_0"] < 0.5
    assert not network.layers[0].weight.equal(first)
    assert network.layers[1].weight.equal(second)
    assert not network.output.weight.any()
    with pytest.raises(ValueError, match="such a layer"):
        GradientFit(cascade, [Phase(1, pretrain=3)])


@pytest.mark.parametrize("seed", range(6))
def test_the_patch_kernels_equal_their_definitions(seed):
    torch.manual_seed(seed)
    cascade = random_cascade(seed, sift=bool(seed % 2), fpt=seed > 2, beside=[[1, 90, -40]])
    image, boxes = smooth_image(3, 120, 90), torch.tensor([[5.0, 20, 80, 100]])
    pyramid, shapes = (
        cascade.pyramid([image], boxes),
        cascade.start(boxes) + 4 * torch.randn(1, 5, 2),
    )
    step, traced = 3 * torch.randn(1, 2), shapes.clone().requires_grad_()
    torch.testing.assert_close(
        sample_patches(pyramid, shapes, step, 7),
        sample_patches(pyramid, traced, step, 7),
        atol=1e-4,
        rtol=0,
    )
    features = cascade.stages[0].features
    torch.testing.assert_close(
        *(features(pyramid, s, cascade.reference) for s in (shapes, traced)), atol=1e-3, rtol=0
    )


def test_mtcnn_learns_to_find_faces_and_points(cartoons, monkeypatch):
    monkeypatch.setattr("torch_align.training.mtcnn_fit._SCENES_AN_EPOCH", 25)
    torch.manual_seed(0)
    fit = MTCNNFit(
        MTCNN(), epochs=8, scenes=Source(str(cartoons), complete=True), learning_rate=3e-3
    )
    uncovered = replace(SMALL_FACES, occlusion=0)
    data = LandmarkDataModule(cartoons, copies=3, batch_size=18, augmentation=uncovered)
    quiet_trainer(limit_val_batches=0).fit(fit, data)
    report = torch_align.evaluate(Aligner(fit.mtcnn.eval()), cartoons, boxes="detector")
    assert report["missed"] <= 2
    assert report["nme"] < 15


def test_mtcnn_serves_as_a_detector_and_is_saved(photo, photo_face, tmp_path):
    torch_align.load(detector="mtcnn").save(tmp_path / "both.safetensors")
    aligner = torch_align.load(tmp_path / "both.safetensors")
    assert isinstance(aligner.detector, MTCNN)
    faces = aligner.predict(photo, max_faces=1)
    assert (faces.points - photo_face.points).norm(dim=2).mean() < 2


@pytest.mark.skipif(not importlib.util.find_spec("facenet_pytorch"), reason="it is not installed")
@pytest.mark.parametrize("min_face", [20, 40])
def test_the_published_weights_give_their_packages_results(photo, min_face, monkeypatch):
    import facenet_pytorch

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # For that package's own loading.
    crowd = np.hstack((photo[::2, ::2], photo[40:340, 130:386]))
    theirs = facenet_pytorch.MTCNN(min_face_size=min_face, select_largest=False).detect(
        crowd, landmarks=True
    )
    ours = torch_align.load(Path(facenet_pytorch.__file__).parent / "data").predict(
        crowd, min_face=min_face
    )
    assert len(ours) >= 2
    for found, expected in zip((ours.boxes, ours.scores, ours.points), theirs, strict=True):
        np.testing.assert_allclose(found, expected.astype(float), atol=1e-2)


@pytest.mark.parametrize("is_zip", [True, False])
def test_published_weights_open_in_either_of_pytorchs_layouts(tmp_path, is_zip):
    model = torch_align.MTCNN(colour=True)
    for name in ("pnet", "rnet", "onet"):
        state, path = model.get_submodule(name).state_dict(), tmp_path / f"{name}.pt"
        torch.save(state, path, _use_new_zipfile_serialization=is_zip)
    found = torch_align.load(tmp_path).landmarker.state_dict()
    torch.testing.assert_close(found, model.state_dict(), atol=0, rtol=0)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"onet\.pt: cannot be opened"):
        torch_align.load(tmp_path)


def test_a_weight_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "pnet.pt").write_bytes(pickle.dumps(Payload(), 2))
    with pytest.raises(ValueError, match=r"pnet\.pt: cannot be opened"):
        torch_align.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_pnet_in_bands_equals_pnet_whole(photo, monkeypatch):
    model = torch_align.load("mtcnn").landmarker
    image = model.pixels(Picture(photo))
    whole = model.propose(image, 20)
    monkeypatch.setattr("torch_align.models.detectors.mtcnn._BAND_PIXELS", 9000)
    torch.testing.assert_close(model.propose(image, 20), whole, atol=0.01, rtol=0)
