"""Made-up faces, and small models to run on them."""

import os
from pathlib import Path

import cv2
import lightning
import numpy as np
import torch

from torch_align import (
    HOG,
    Augmentation,
    Cascade,
    Forest,
    Linear,
    Network,
    Pixels,
    Scheme,
    Stage,
    TreeCascade,
)

REPOSITORY = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("TORCH_ALIGN_DATA", REPOSITORY.parent / "shared" / "data"))
FIVE_POINTS = np.array([[-0.22, -0.25], [0.22, -0.25], [0, 0], [-0.18, 0.2], [0.18, 0.2]])
# About the cartoons' own size. By default they would be enlarged to six times the pixels.
SMALL_FACES = Augmentation(sizes=(40, 64))


def cartoon(random, side=96):
    """An RGB picture of a simple face, and its five points."""
    size, angle = random.uniform(0.45, 0.55) * side, random.normal(0, 0.15)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = side / 2 + random.uniform(-5, 5, 2)
    points = (FIVE_POINTS + random.normal(0, 0.025, (5, 2))) @ turn * size + centre
    fixed = np.rint(points * 16).astype(int).tolist()
    pixels = random.integers(60, 90, (side, side, 3), np.uint8)
    cv2.circle(pixels, centre.astype(int).tolist(), int(size * 0.55), (220, 190, 170), -1)
    for point, radius in zip(fixed, (50, 50, 30), strict=False):
        cv2.circle(pixels, point, radius, (20, 20, 20), -1, cv2.LINE_AA, 4)
    cv2.line(pixels, fixed[3], fixed[4], (120, 20, 20), 2, cv2.LINE_AA, 4)
    return pixels, points.astype(np.float32)


def pts_text(points):
    lines = [f"{x + 1:.3f} {y + 1:.3f}" for x, y in points]
    return "\n".join(["version: 1", f"n_points: {len(points)}", "{", *lines, "}", ""])


def write_cartoons(folder, count, seed=0):
    folder.mkdir(parents=True)
    random = np.random.default_rng(seed)
    for index in range(count):
        pixels, points = cartoon(random)
        cv2.imwrite(str(folder / f"face{index}.png"), pixels[..., ::-1])
        (folder / f"face{index}.pts").write_text(pts_text(points))


def small_cascade(windows=(400, 240, 140), rank=None, **hog):
    return Cascade("five", [Stage(HOG(window, **hog), Linear(rank)) for window in windows])


def random_cascade(seed=0, **options):
    return randomised(small_cascade(**options), seed)


def randomised(cascade, seed=0):
    """Untrained, but every stage moves the points by a few pixels."""
    torch.manual_seed(seed)
    cascade.set_shapes(torch.tensor(FIVE_POINTS[None]), torch.tensor([[-0.5, -0.5, 0.5, 0.5]]))
    for module in cascade.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, Linear) or name == "bias":
                torch.nn.init.normal_(parameter, std=3 if isinstance(module, Linear) else 0.3)
    return cascade


def smooth_image(channels, height, width):
    coarse = torch.rand(1, channels, height // 5 + 2, width // 5 + 2)
    return torch.nn.functional.interpolate(coarse, (height, width), mode="bicubic")[0].clamp(0, 1)


def network_cascade():
    return Cascade("five", [Stage(HOG(window), Network([12], [48])) for window in (400, 200)])


def tree_cascade(scheme="five", quantised=True):
    return TreeCascade(scheme, [Stage(Pixels(200), Forest(43, 3, quantised)) for _ in range(4)], 9)


def random_trees(seed, points=5, quantised=True):
    torch.manual_seed(seed)
    names = [str(index) for index in range(points)]
    cascade = tree_cascade("five" if points == 5 else Scheme("some", names), bool(quantised))
    cascade.set_shapes(torch.rand(1, points, 2), torch.tensor([[0, 0, 1, 1]]))
    for stage in cascade.stages:
        stage.features.place(1.4 * torch.rand(200, 2) - 0.2, cascade.reference)
        stage.regressor.pairs.random_(200)
        stage.regressor.thresholds.normal_(0, 30)
        stage.regressor.leaves.random_(-127, 128)
        stage.regressor.unit.fill_(2**-14)
    return cascade


def weights(module):
    return torch.cat([tensor.detach().cpu().flatten() for tensor in module.parameters()])


def quiet_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    defaults = {"accelerator": "cpu", "max_epochs": -1, "enable_model_summary": False}
    return lightning.Trainer(**{**quiet, **defaults, **options})


def eye_span_error(points, expected):
    """The mean distance between 68-point shapes, in percent of the outer eye corners'."""
    span = (expected[..., 36, :] - expected[..., 45, :]).norm(dim=-1)
    return (100 * (points - expected).norm(dim=-1).mean(-1) / span).max().item()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            cv2.imwrite(str(root / name), cartoon(np.random.default_rng(0))[0])
        else:
            (root / name).write_bytes(text.encode())
    return root


def names(faces, split):
    return [face.name for face in faces.split(split)]
