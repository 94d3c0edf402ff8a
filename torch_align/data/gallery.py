"""Reading a detector's data sets into a gallery."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import box_iou

from torch_align.arrays import Array
from torch_align.data.scenes import Scene, Source
from torch_align.geometry.boxes import box_size, extent
from torch_align.geometry.head import head_of
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load
from torch_align.models.judge import scores_and_confidence
from torch_align.ops.candidates import sizes
from torch_align.solvers.gallery import Exhibit, Gallery, faces_in, pyramid

# The trust in a face whose roll is not known.
_GUESSED = 0.3
# Pictures are shrunk until their median face has this size, but by no more than this.
_KEPT_SIZE, _MIN_SCALE = 36.0, 0.45
# Faces under the first size are not shown, and those under the second are shown less often.
_SMALLEST, _FULL_SIZE = 13.0, 30.0
_CACHE_BYTES = 10 << 30
_DOODLE_SHARE = 0.04


def read_gallery(sources: Sequence[Source], validation: float) -> Gallery:
    """Every training picture of the sources, shrunk."""
    exhibits, spare = [], _CACHE_BYTES
    for source in sources:
        labeller = load(source.labeller, detector=lambda _: None) if source.labeller else None
        scenes, added = source.scenes("train", validation), []
        for scene in scenes:
            levels, scale, faces, weights = _read(scene, labeller)
            spare -= sum(level.nbytes for level in levels)
            held = levels if spare > 0 else (scene.path, scale)
            weight = source.background / len(scenes)
            added.append(Exhibit(held, faces, weights, weight, scene.others is not None))
        gain = source.faces / max(sum(each.face_weights.sum() for each in added), 1e-9)
        exhibits += [each._replace(face_weights=gain * each.face_weights) for each in added]
    if not (any(e.face_weights.any() for e in exhibits) and any(e.weight for e in exhibits)):
        raise ValueError("a detector needs training faces and backgrounds with weights above 0")
    return Gallery(exhibits, min(1 + len(exhibits) // 20, 300), _DOODLE_SHARE)


def _read(scene: Scene, labeller: Aligner | None) -> tuple[list[Array], float, Array, Array]:
    """A picture's pyramid and its scale, with its faces and their weights."""
    pixels, boxes, rolls = Picture(scene.path).rgb(), scene.trimmed_boxes, scene.rolls.copy()
    if labeller:
        _label_rolls(labeller, Picture(pixels), boxes, rolls)
    trust = np.where(np.isnan(rolls), _GUESSED, 1)
    if scene.others is not None:
        boxes, spare = np.vstack((boxes, scene.others)), (0, len(scene.others))
        rolls, trust = np.pad(rolls, spare), np.pad(trust, spare)
    rolls, size = np.nan_to_num(rolls), box_size(boxes)
    shown = size[size >= _SMALLEST]
    scale = np.clip(_KEPT_SIZE / np.median(shown), _MIN_SCALE, 1) if len(shown) else 0.5
    levels = pyramid(pixels, scale)
    faces = faces_in(boxes, rolls, trust, np.divide(levels[0].shape[1::-1], pixels.shape[1::-1]))
    is_shown = (sizes(faces) >= _SMALLEST) & (trust > 0)
    return levels, scale, faces, np.minimum(size / _FULL_SIZE, 1) ** 2 * is_shown


def _label_rolls(aligner: Aligner, picture: Picture, boxes: Array, rolls: Array) -> None:
    """Where a model fits a face well, put its points' extent and roll in place of the labels."""
    size, start, head = box_size(boxes), aligner.landmarker.start_shape, head_of(aligner.scheme)
    if start is None or head is None or aligner.judge is None:
        raise ValueError("labeller must be a cascade for faces, with a judge, such as 'face68'")
    todo = np.flatnonzero(size >= 18)
    for turn in np.radians([0, 50, -50, 100, -100, 180]):
        if not len(todo):
            return
        cos, sin = np.cos(turn), np.sin(turn)
        turned = start.numpy() @ np.array([[cos, sin], [-sin, cos]], np.float32)
        fits = aligner.locate(picture, boxes[todo], np.tile(turned, (len(todo), 1, 1)))
        assert fits.logits is not None
        scores, fitted = scores_and_confidence(fits.logits)[0].numpy(), extent(fits.points)
        agrees = box_iou(fitted, torch.from_numpy(boxes[todo])).diagonal().numpy() > 0.5
        good = agrees & (scores > (0.6 if turn else 0.2))
        if good.any():
            boxes[todo[good]] = fitted.numpy()[good]
            rolls[todo[good]] = np.radians(head.fit(fits.points.numpy()[good]).angles[:, 2])
        todo = todo[~good & (size[todo] >= 32)]
