"""When a tracker has its detector search a frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.images.picture import Picture, Region, surroundings
from torch_align.images.thumbnails import thumbnail
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, is_large
from torch_align.models.detectors.face_detector import PART_OF_FACE, FaceDetector
from torch_align.ops.candidates import DARK, LOGIT, ROLL, best_of, upright_logits

DETECT_EVERY = 5
# Frames are compared in cells of this share of `min_face`, each the mean of four pixels. One has
# changed if it differs by more grey levels, or in a dark frame by as much less.
_CELL, _CHANGE = 0.4, 14
# In squares of `min_face`: what is worth a glance in every frame that has no face, and the most
# in which every glance is for small faces too.
_SMALL_AREA, _LARGE_AREA = 64, 280
# So many turns of glances lie between two searches, whatever the glances see.
_TURNS = 15
# A cut changes a coarse grid of pixels this many times as much as the frame before did, and by
# this many grey levels more.
_CUT, _GRID = (2.5, 6), (16, 12)
# A missing face is glanced for within this many of its sizes, shrunk to this many pixels.
_NEARBY, _NEARBY_FACE = 1.0, 48
# A glance verifies so many proposals. While a face is missing, its bar is this many logits lower.
_CANDIDATES, _LENIENCE = 6, 0.7

Boxes = Sequence[Sequence[float]]


class Schedule:
    """A search every so many frames, more often after a loss, and in each frame without a face."""

    def __init__(self, every: int) -> None:
        self.every, self._interval, self._next = every, every, 0

    def note_loss(self) -> None:
        """A face has been lost in this frame."""
        self._next = self._interval = 0

    def is_due(self, frame: int, picture: Picture, followed: Boxes, missing: Boxes) -> bool:
        """Whether to search this frame, given the boxes of the faces that are and were in view."""
        if followed and frame < self._next:
            return False
        self._wait(frame, self.every)
        return True

    def _wait(self, frame: int, most: int) -> None:
        self._interval = min(max(2 * self._interval, 1), self.every)
        self._next = frame + min(self._interval, most)


class Lookout(Schedule):
    """Glances at what has changed, and asks for a search only if a new face seems to be there."""

    def __init__(self, every: int, detector: FaceDetector, min_face: float) -> None:
        super().__init__(every)
        # One that has been taught holds further detectors.
        self._detectors = [each for each in detector.modules() if isinstance(each, FaceDetector)]
        self.min_face = min_face
        self._search_by = self._wide_turns = 0
        self._size, self._lenience = (0, 0), 0.0
        self._seen: Array = np.zeros(0)  # Each cell, as it was when it was last looked at.
        self._grid: tuple[int, Array, float] = -1, np.zeros(0), math.inf

    def note_loss(self) -> None:
        super().note_loss()
        self._search_by = 0

    def is_due(self, frame: int, picture: Picture, followed: Boxes, missing: Boxes) -> bool:
        size, self._lenience = (picture.width, picture.height), _LENIENCE * bool(missing)
        is_cut = not followed and self._is_cut(frame, picture)
        if is_cut or size != self._size or frame >= self._search_by:
            self._size, self._search_by = size, frame + _TURNS * self.every
            self._seen, self._wide_turns = self._cells(picture), self._wide_turns and 1
            self._wait(frame, self.every if followed else 1)
            return True
        if frame >= self._next:
            return self._glance_at_changes(frame, picture, followed)
        return not followed and any(self._glance_near(picture, box) for box in missing[-2:])

    def _is_cut(self, frame: int, picture: Picture) -> bool:
        (last, before, usual), grid = self._grid, thumbnail(picture, None, _GRID)
        is_next = last == frame - 1
        change = cv2.norm(grid, before, cv2.NORM_L1) / grid.size if is_next else math.inf
        self._grid = frame, grid, change
        return is_next and change > _CUT[0] * usual + _CUT[1]

    def _cells(self, picture: Picture) -> Array:
        columns, rows = (math.ceil(side / (_CELL * self.min_face)) for side in self._size)
        return cv2.resize(thumbnail(picture, None, (2 * columns, 2 * rows)), (columns, rows))

    def _glance_at_changes(self, frame: int, picture: Picture, followed: Boxes) -> bool:
        cells, seen = self._cells(picture), self._seen
        changed = self._changed(cells, seen, followed)
        if changed is None:
            self._wide_turns = 0
            self._wait(frame, self.every if followed else 1)
            return False
        left, top, right, bottom = changed
        across, down = picture.width / cells.shape[1], picture.height / cells.shape[0]
        x, y = (left + right) * across / 2, (top + bottom) * down / 2
        wide = (right - left) * across / 2 + self.min_face
        high = (bottom - top) * down / 2 + self.min_face
        # A square, since a strip that has changed may be part of a face as long as itself.
        half = max(wide, high)
        region = surroundings((x - half, y - half, x + half, y + half), 0.05, *self._size)
        area = (region[2] - region[0]) * (region[3] - region[1]) / self.min_face**2
        most = self.every if followed else min(math.ceil(area / _SMALL_AREA), DETECT_EVERY)
        self._wait(frame, most)
        # While wide changes go on, as in a pan, every other glance is for large faces alone.
        self._wide_turns = self._wide_turns + 1 if area > _LARGE_AREA else 0
        if self._wide_turns and self._wide_turns % 2 == 0:
            return self._glance(picture, region, 0.5, self.min_face, followed)
        if self._wide_turns > 1:  # The square has just had a glance for large faces.
            region = surroundings((x - wide, y - high, x + wide, y + high), 0, *self._size)
        seen[top:bottom, left:right] = cells[top:bottom, left:right]
        return self._glance(picture, region, 1, self.min_face, followed)

    def _changed(self, cells: Array, seen: Array, followed: Boxes) -> Region | None:
        """The extent of the cells that have changed, apart from those on followed faces."""
        change = cv2.absdiff(cells, seen)
        for box in followed:
            x0, y0, x1, y1 = (max(round(end / (_CELL * self.min_face)), 0) for end in box)
            change[y0:y1, x0:x1] = 0
        least = _CHANGE * min(int(cells.max()) / DARK, 1)
        has_changed = 255 - cv2.inRange(change, np.zeros(3), np.full(3, least, float))
        left, top, width, height = cv2.boundingRect(has_changed)
        return (left, top, left + width, top + height) if width else None

    def _glance_near(self, picture: Picture, box: Sequence[float]) -> bool:
        region = left, top, right, bottom = surroundings(box, _NEARBY, *self._size)
        scale = min(_NEARBY_FACE / (box[2] - box[0]), 1)
        is_on_picture = min(right - left, bottom - top) * scale >= 1
        min_face = min(self.min_face, DEFAULT_MIN_FACE)
        return is_on_picture and self._glance(picture, region, scale, min_face, ())

    def _glance(
        self, picture: Picture, region: Region, scale: float, min_face: float, followed: Boxes
    ) -> bool:
        """Whether a shrunken region seems to show a face that is not followed."""
        width, height = (max(round((region[i + 2] - region[i]) * scale), 1) for i in (0, 1))
        pixels = thumbnail(picture, region, (width, height), blend=True)
        known = (np.reshape(followed, (-1, 2, 2)) - region[:2]) * scale
        levels = self._detectors[0].pyramid(pixels, min_face)
        bar = self._detectors[0].threshold.logit().item() - self._lenience
        return any(_best_logit(each, levels, min_face, known) > bar for each in self._detectors)


def _best_logit(
    detector: FaceDetector, levels: Sequence[Array], min_face: float, known: Array
) -> float:
    """From one look of each verifier at the likeliest proposals outside (N, 2, 2) boxes."""
    first, *bars = *detector.bars.tolist(), -np.inf
    faces = _outside(detector.propose(levels, first), known, min_face)
    for index, (bar, weights) in enumerate(zip(bars, detector.evidence.tolist(), strict=True), 1):
        seen = detector.verify(index, levels, faces := faces[:_CANDIDATES])
        seen[:, LOGIT] = weights[0] * seen[:, LOGIT] + weights[1] * faces[:, LOGIT] + weights[2]
        if not len(faces := _outside(best_of(seen, bar, *PART_OF_FACE), known, min_face)):
            return -np.inf
    return upright_logits(faces).max()


def _outside(faces: Array, boxes: Array, min_face: float) -> Array:
    """The candidates that are large enough, and whose centres are in none of (N, 2, 2) boxes."""
    centres = faces[:, None, :2]
    is_inside = np.any(((centres > boxes[:, 0]) & (centres < boxes[:, 1])).all(2), 1)
    return faces[~is_inside & is_large(faces[:, 2:ROLL].max(1), min_face)]
