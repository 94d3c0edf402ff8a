"""Writes these files, from made-up faces. Run it in a checkout of the release that they stand for:

python -m tests.formats.released.write OUT
"""

import json
import sys
import tempfile
from pathlib import Path

import lightning
import numpy as np
import torch
from PIL import Image

import torch_align as ta
from tests.helpers import cartoon, quiet_trainer, write_cartoons

BOX = [22, 20, 74, 76]


def trained(module, data):
    quiet_trainer().fit(module, data)
    return module.cascade.eval()


def models(root):
    data = ta.LandmarkDataModule(root, copies=4)

    def hog(window, **options):
        return ta.HOG(window, cells=2, samples=8, orientations=4, **options)

    stages = [ta.Stage(hog(300), ta.Linear(4)), ta.Stage(hog(150, sift=True), ta.Linear())]
    linear = trained(ta.ClosedFormFit(ta.Cascade("five", stages)), data)
    yield "linear", ta.Aligner(linear, card=ta.ModelCard("Made up.", "None.", figures={"nme": 1}))

    layers = [ta.CellConvolution(4, kernel=1, shared=True), 4]
    stages = [ta.Stage(hog(300), ta.Network(layers, [8])), ta.Stage(hog(150), ta.Network([4], [8]))]
    network = trained(ta.GradientFit(ta.Cascade("five", stages), 6), data)
    yield "network", ta.Aligner(network)

    random = np.random.default_rng(5)
    faces = [cartoon(random) for _ in range(4)]
    updated = ta.Aligner(network)
    updated.update([255 - pixels for pixels, _ in faces], [points for _, points in faces])
    yield "updated", updated

    for name, narrow in (("trees", True), ("float_trees", False)):
        stages = [ta.Stage(ta.Pixels(40), ta.Forest(10, 2, narrow)) for _ in range(2)]
        yield name, ta.Aligner(trained(ta.ForestFit(ta.TreeCascade("five", stages)), data))

    scheme = ta.Scheme("own", ["left_eye", "right_eye", "nose", "mouth_l", "mouth_r"])
    stages = [ta.Stage(ta.LocalBinary(200, trees=2, depth=2), ta.Linear())]
    own = ta.LandmarkDataModule(root, scheme=scheme, copies=2)
    yield "local_binary", ta.Aligner(trained(ta.ClosedFormFit(ta.Cascade(scheme, stages)), own))

    judge = ta.Judge("five", points=5, channels=2, hidden=4)
    judge.reader.reference.copy_(linear.reference)
    judge.reader.mean_shape.copy_(linear.mean_shape)
    torch.nn.init.normal_(judge.network.output.weight)
    detector = ta.FaceDetector([8, 8, 16], 3)
    sources = [ta.Source(str(root), complete=True)]
    scenes = ta.DetectionDataModule(sources, batches=300, batch_size=8)
    quiet_trainer(max_epochs=1).fit(ta.DetectorFit(detector), scenes)
    yield "judge_and_detector", ta.Aligner(linear, detector.fused(), judge=judge.eval())


if __name__ == "__main__":
    out, results = Path(sys.argv[1]), {}
    lightning.seed_everything(0)
    picture = cartoon(np.random.default_rng(99))[0]
    Image.fromarray(picture).save(out / "face.png")
    with tempfile.TemporaryDirectory() as folder:
        write_cartoons(Path(folder, "faces"), 40)
        for name, aligner in models(Path(folder, "faces")):
            aligner.save(out / f"{name}.safetensors")
            aligner = ta.load(out / f"{name}.safetensors")
            faces = aligner.predict(picture, BOX)
            results[name] = {"points": faces.points.tolist(), "scores": faces.scores.tolist()}
        boxes, scores = aligner.detect(picture)
        results[name] |= {"boxes": boxes.tolist(), "confidence": scores.tolist()}
        results[name] |= {"found": aligner.predict(picture).points.tolist()}
    (out / "results.json").write_text(json.dumps({"box": BOX, "models": results}) + "\n")
