import numpy as np
import onnxruntime
import pytest
import torch

import torch_align
from tests.helpers import REPOSITORY, random_cascade, smooth_image
from torch_align.cli import main


@pytest.mark.parametrize("seed", range(12))
def test_the_portable_pyramid_gives_the_cascades_points(seed):
    cascade, random = random_cascade(seed, windows=(400, 90)), np.random.default_rng(seed)
    height, width = random.integers(30, 900, 2)
    images = torch.stack([smooth_image(3, height, width) for _ in range(2)])
    centres, half = (
        random.uniform(0, (width - 1, height - 1), (2, 2)),
        random.uniform(5, 400, (2, 1)),
    )
    half = half * random.uniform(0.8, 1.2, (2, 2))
    boxes = torch.tensor(np.hstack((centres - half, centres + half))).float()
    with torch.no_grad():
        torch.testing.assert_close(
            cascade.portable()(images, boxes)[0],
            cascade(images, boxes),
            atol=0.02,
            rtol=0,
        )


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_an_exported_cascade_takes_any_batch_and_size(suffix, tmp_path):
    model, out = tmp_path / "model.safetensors", tmp_path / f"model{suffix}"
    torch_align.Aligner(cascade := random_cascade(windows=(300,))).save(model)
    assert main(["export", str(model), "--out", str(out)]) == 0
    assert str(REPOSITORY).encode() not in out.read_bytes()
    program = (
        onnxruntime.InferenceSession(out) if suffix == ".onnx" else torch.export.load(out).module()
    )
    if suffix == ".onnx":
        nothing = {"images": np.zeros((1, 3, 9, 9), "f"), "boxes": np.zeros((0, 4), "f")}
        assert program.run(None, nothing)[0].shape == (0, 5, 2)
    for pictures, faces, size in ((1, 1, (70, 333)), (1, 3, (500, 90)), (4, 4, (400, 333))):
        images = torch.stack([smooth_image(3, *size) for _ in range(pictures)])
        corners = torch.rand(faces, 2) * torch.tensor(size[::-1]) * 0.8
        boxes = corners.repeat(1, 2) + torch.tensor([0, 0, 50, 55]) + 5 * torch.rand(faces, 4)
        inputs = {"images": images.numpy(), "boxes": boxes.numpy()}
        points = program.run(None, inputs)[0] if suffix == ".onnx" else program(images, boxes)[0]
        np.testing.assert_allclose(
            points, cascade(images.expand(faces, -1, -1, -1), boxes).detach(), atol=0.05
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["face68_multiview", "--out", "a.onnx"], "a MultiView cannot be exported"),
        (["face68", "--out", "a.bin"], ".onnx or .pt2 or .dat"),
    ],
)
def test_what_cannot_be_exported_is_refused(arguments, message, capsys):
    assert main(["export", *arguments]) == 1
    assert message in capsys.readouterr().err
