"""How often an update refuses right labels, and lets wrong ones through, on training faces."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import torch
from common import parser, print_header, print_row
from kinds import KINDS

import torch_align
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.images.picture import Picture
from torch_align.solvers.given_faces import labels_for
from torch_align.solvers.label_check import check_labels_match

LISTS, FACES = 12, 20
CROP, CROP_POINTS = 160, [[58, 72], [102, 72], [80, 96], [62, 121], [98, 121]]

Face = tuple[np.ndarray, np.ndarray]


def sample(data: FaceSet) -> list[Face]:
    """Training faces, in pictures that are shrunk to make each face at most 160 pixels across."""
    faces, shrunk = data.split("train"), []
    for index in np.random.default_rng(0).permutation(len(faces))[: LISTS * FACES]:
        face = faces[index]
        scale = min(1, CROP / float(max(face.box[2:] - face.box[:2])))
        size = {"fx": scale, "fy": scale, "interpolation": cv2.INTER_AREA}
        pixels = cv2.resize(face.picture().rgb(), None, **size)
        shrunk.append((pixels, (face.points + 0.5) * scale - 0.5))
    return shrunk


def aligned(pixels: np.ndarray, points: np.ndarray) -> Face:
    place = fit_similarity(IBUG68.convert(points, FIVE), torch.tensor(CROP_POINTS).float())
    (a, b), (x, y) = place.axis.tolist(), place.shift.tolist()
    crop = cv2.warpAffine(pixels, np.array([[a, -b, x], [b, a, y]]), (CROP, CROP))
    return crop, place(torch.from_numpy(points)).numpy()


def refusals(
    aligner: torch_align.Aligner, faces: list[Face], scheme: Scheme, order: Sequence[int]
) -> int:
    """Of the lists, with each one's labels in this order, how many are refused."""
    refused = 0
    for first in range(0, len(faces), FACES):
        images, points = zip(*faces[first : first + FACES], strict=True)
        labels = labels_for(aligner.landmarker, torch.tensor(np.array(points)), scheme)[[*order]]
        pictures, names = [partial(Picture, image) for image in images], [""] * FACES
        try:
            check_labels_match(
                aligner.landmarker, pictures, labels, names, lambda p: aligner.predict(p).points
            )
        except ValueError:
            refused += 1
    return refused


def main() -> None:
    arguments = parser(__doc__).parse_args()
    aligner, random = torch_align.load(arguments.model), np.random.default_rng(0)
    sets = {
        name: FaceSet(arguments.data / name) for name in ("300w", "aflw", "cfp", "mtfl", "wflw")
    }
    cases = {name: (sample(data), data.scheme) for name, data in sets.items()}
    plain = cases["300w"][0]
    cases["aligned crops"] = [aligned(*face) for face in plain], IBUG68
    orders = range(FACES), [*range(1, FACES), 0], [1, 0, *range(2, FACES)]

    print(f"Lists of {FACES} faces refused, of {LISTS}")
    print_header("faces", "right", "shifted by one", "two exchanged")
    for name, (faces, scheme) in cases.items():
        print_row(name, *(str(refusals(aligner, faces, scheme, order)) for order in orders))
    for kind in KINDS:
        faces = [(kind(pixels, points, random), points) for pixels, points in plain]
        print_row(kind.__name__, *(str(refusals(aligner, faces, IBUG68, o)) for o in orders))


if __name__ == "__main__":
    main()
