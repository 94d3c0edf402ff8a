"""A light recipe for a detector of the labelled objects, whatever their size and proportions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from torch.utils.data import default_convert
from tqdm import tqdm

from torch_align.data.boxes import stacked_points
from torch_align.data.gallery import read_gallery
from torch_align.data.mining import Batches
from torch_align.data.scenes import Scene, Source
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.models import ObjectDetector
from torch_align.models.part import channels_last
from torch_align.solvers import MuonAdamW
from torch_align.solvers.mining import Miner
from torch_align.training.detector_fit import detection_losses
from torch_align.training.landmark_fit import rise_and_fall
from torch_align.training.things.examples import by_picture
from torch_align.training.things.shape import Shape, angles_of

STEPS = 1200
_BATCH, _LEARNING_RATE, _DECAY, _HARD = 4, 6e-3, 0.05, 0.1
# Decoys are looked for in so many pictures, after each so many steps.
_MINED, _ROUND = 20, 100
# A longer object gets a wider box, so that the networks' square close-ups hold all of it.
_MAX_ASPECT = 2.0
# In pixels: pictures are shrunk until their objects have the first size, or enlarged to the second.
_KEPT_SIZE, _LEAST_SIZE = 36.0, 22.0
_MAX_PIXELS = 4e8
# The search allows for objects this much smaller than the smallest that are labelled.
_SMALLER = 0.8


@dataclass(frozen=True)
class _HeldScenes(Source):
    held: list[Scene] = field(default_factory=list)

    def scenes(self, split: Split, validation: float = 0.1) -> list[Scene]:
        return self.held


def object_sides(shape: Shape) -> torch.Tensor:
    """(2,) the sides of the mean's box, as the detector learns it."""
    sides = shape.mean.amax(0) - shape.mean.amin(0)
    return sides.clamp_min(sides.max() / _MAX_ASPECT)


def new_detector(shape: Shape, faces: Sequence[LabelledFace]) -> ObjectDetector:
    """An untrained one, whose finest level suits the smallest of these objects."""
    sizes = shape.places(stacked_points(faces)).axis.norm(dim=1) * object_sides(shape).prod().sqrt()
    return channels_last(ObjectDetector(max(round(_SMALLER * sizes.quantile(0.05).item()), 8)))


def train_detector(
    detector: ObjectDetector, shape: Shape, faces: Sequence[LabelledFace], steps: int
) -> None:
    """In place. Whatever has no label in these objects' pictures is taught as background."""
    scenes, pixels = [], 0
    for objects in by_picture(faces):
        scenes.append(scene := _scene(shape, objects))
        if (pixels := pixels + cast(np.ndarray, scene.path).size // 3) > _MAX_PIXELS:
            limit = f"{_MAX_PIXELS / 1e6:.0f} megapixels, at the scale that these objects need"
            raise ValueError(f"the pictures are past the detector's limit of {limit}: crop them")
    networks = [*range(len(detector.networks))]
    gallery = read_gallery([_HeldScenes("", held=scenes)], 0)
    batches = Batches(Miner(gallery, detector, networks), _MINED, _BATCH, _HARD, 0)
    hidden = [p for each in detector.networks for p in each.hidden_filters()]
    optimiser = MuonAdamW.over(hidden, detector.train().parameters(), _DECAY)
    for step in tqdm(range(steps), "detector", leave=False, disable=None):
        if step % _ROUND == 0:
            batches.mine(step)
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * rise_and_fall((step + 0.5) / steps)
        with torch.enable_grad():
            losses = detection_losses(detector, default_convert(batches[step]))
            torch.stack([*losses.values()]).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    detector.eval()


def _scene(shape: Shape, objects: Sequence[LabelledFace]) -> Scene:
    places = shape.places(stacked_points(objects))
    sides, rolls = places.axis.norm(dim=1, keepdim=True) * object_sides(shape), angles_of(places)
    size, pixels = sides.prod(1).sqrt().median().item(), objects[0].picture().rgb()
    scale = min(max(size, _LEAST_SIZE), _KEPT_SIZE) / size
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=method)
    # The gallery takes a box to be upright in the picture, and turns it back by quarters.
    half = scale * sides.flip(1).where(rolls.sin().abs()[:, None] > 0.7, sides) / 2
    centres = (places.shift + 0.5) * scale - 0.5
    boxes = torch.cat((centres - half, centres + half), 1).numpy()
    # It opens a scene as a `Picture`, which takes pixels as it does a path.
    return Scene(cast(Path, pixels), boxes, 0, boxes[:0], rolls.numpy())
