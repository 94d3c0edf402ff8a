"""A detector's batches, and the search for the faces and decoys that teach it most."""

import math

import cv2
import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.models.detectors.face_detector import LOWEST_BAR, FaceDetector
from torch_align.ops.candidates import (
    LOGIT,
    ROLL,
    best_of,
    extents,
    sizes,
    upright_crops,
)
from torch_align.solvers.gallery import Gallery, draw
from torch_align.solvers.tiles import Pool, close_ups, mosaics

# The false candidates of a picture that are kept for the proposer, and for the verifiers.
_KEPT = (40, 40, 12)
_CLOSE_UPS = 10
_SHARP_SIZE = 24
_ENLARGED = 0.3


class Miner:
    """Draws batches from a gallery for the networks with the indices in `trained`."""

    def __init__(
        self, gallery: Gallery, detector: FaceDetector, trained: list[int], astray: float = 1.0
    ) -> None:
        self.gallery, self.detector = gallery, detector
        self.pools = {index: Pool(gallery, astray) for index in trained}

    def batch(
        self, size: int, hard: float, random: np.random.Generator
    ) -> dict[int, tuple[Array, Array]]:
        """Each network's pixels and targets, as `DetectionDataModule` describes them."""
        last = len(self.detector.networks) - 1
        return {
            i: close_ups(
                self.gallery,
                pool,
                _CLOSE_UPS * size,
                hard,
                random,
                self.detector.networks[i].stride,
                1 < i == last,
            )
            if i
            else mosaics(self.gallery, pool, size, hard, random)
            for i, pool in self.pools.items()
        }

    def mine(self, pictures: int, random: np.random.Generator) -> None:
        """Run the detector on some pictures, and keep what it takes for faces."""
        found: dict[int, list[Array]] = {index: [] for index in self.pools}
        for picture in draw(self.gallery.picture_odds, pictures, random).tolist():
            pixels, turns = self.gallery.levels(picture)[0], max(int(random.integers(-2, 4)), 0)
            # Many faces are blurred, so some decoys must be too: a part of the picture is enlarged.
            zoom = math.exp(random.uniform(0.3, 1.7)) if random.random() < _ENLARGED else 1.0
            size = np.ceil(np.divide(pixels.shape[1::-1], zoom)).astype(int)
            corner = random.integers(pixels.shape[1::-1] - size + 1)
            pixels = pixels[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]]
            levels = self.detector.pyramid(_turned(pixels, turns), random.uniform(26, 52) / zoom)
            faces = self.detector.propose(levels, LOWEST_BAR)[:200]
            for index in range(max(found) + 1):
                shown = _turned_back(faces, turns, pixels.shape)
                shown[:, :2] += corner
                kept = np.flatnonzero(self._is_false(picture, shown))[: _KEPT[min(index, 2)]]
                faces, shown = faces[kept], shown[kept]
                if index:
                    seen = self.detector.verify(index, levels, faces)
                    shown[:, LOGIT] = seen[:, LOGIT]
                    seen[:, LOGIT] += faces[:, LOGIT]
                    faces = best_of(seen, -np.inf, 0.4, 2.0)
                if index in found:
                    found[index].append(np.column_stack((shown, np.full(len(shown), picture))))
            # Any place at all, so that there are decoys from the start.
            anywhere = np.array(
                [[*random.random(2) * size + corner, *[random.uniform(20, 80)] * 2, 0, -6]]
            )
            if self._is_false(picture, anywhere)[0]:
                for places in found.values():
                    places.append(np.append(anywhere, [[picture]], 1))
        for index, places in found.items():
            self.pools[index].add(np.concatenate(places))
        if (last := len(self.detector.networks) - 1) in self.pools and last > 1:
            self.pools[last].face_odds = self._odds_of_hard_faces()

    def _odds_of_hard_faces(self) -> Array:
        """The last verifier sees more of the faces that the first doubts, unless they are small."""
        gallery, network = self.gallery, self.detector.networks[1]
        weights, run = np.diff(gallery.face_odds, prepend=0), network.on_arrays()
        for picture in np.unique(gallery.owners[weights > 0]).tolist():
            rows = np.arange(*gallery.starts[picture : picture + 2])
            faces = gallery.faces[rows := rows[weights[rows] > 0]]
            crops = upright_crops(gallery.levels(picture), faces, network.stride)
            doubt = 1 / (1 + np.exp(run(crops, 0)[:, 0, 0, 0]))
            weights[rows] *= np.sqrt(doubt + 0.03) * np.minimum(sizes(faces) / _SHARP_SIZE, 1) ** 2
        return np.cumsum(weights)

    def _is_false(self, picture: int, candidates: Array) -> Array:
        from torchvision.ops import box_iou  # At the top, it would slow every start.

        faces = self.gallery.faces_of(picture)
        overlaps = box_iou(torch.from_numpy(extents(candidates)), torch.from_numpy(extents(faces)))
        is_false = (overlaps.numpy() < 0.15).all(1)
        if self.gallery.complete[picture]:
            return is_false
        # Only a small part of a labelled head, such as an ear, is surely no other face.
        distances = abs(candidates[:, None, :2] - faces[:, :2]).max(2) / sizes(faces)
        return is_false & (
            (distances < 0.8) & (sizes(candidates)[:, None] < 0.6 * sizes(faces))
        ).any(1)


def _turned(pixels: Array, turns: int) -> Array:
    return cv2.rotate(pixels, turns - 1) if turns else pixels


def _turned_back(faces: Array, turns: int, shape: tuple[int, ...]) -> Array:
    """Faces of a picture that was turned clockwise, in the picture as it was."""
    faces, middle = faces.astype(np.float64), complex(shape[1] - 1, shape[0] - 1) / 2
    turned = complex(middle.imag, middle.real) if turns % 2 else middle
    centres = (faces[:, 0] + 1j * faces[:, 1] - turned) * (-1j) ** turns + middle
    faces[:, 0], faces[:, 1] = centres.real, centres.imag
    faces[:, ROLL] -= turns * math.pi / 2
    return faces
