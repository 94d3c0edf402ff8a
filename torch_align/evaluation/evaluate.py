"""Scoring a model on labelled faces, through `predict`."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torch_align.data.boxes import best_match
from torch_align.data.faceset import FaceSet
from torch_align.evaluation.metrics import summarise
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.errors import failure_threshold, normalised_errors
from torch_align.geometry.schemes import BUILT_IN, Scheme
from torch_align.inference.aligner import Aligner

_MOST_FOLDERS = 12


def evaluate(
    aligner: Aligner,
    data: str | os.PathLike[str],
    *,
    split: Split | Literal["all"] | None = None,
    subset: Sequence[str] | None = None,
    boxes: str | None = None,
    normaliser: str | None = None,
    failure: float | None = None,
) -> dict[str, Any]:
    """The fields of `ErrorSummary`, overall and by folder, with the settings that gave them.

    Args:
        aligner: The model. Of 68 points and 5, on either side, the 5 are scored.
        data: A folder in a layout that `LandmarkDataModule` reads.
        split: By default "test", or "all" if the data has no test part.
        subset: Only the faces in these folders of `data`.
        boxes: As for `LandmarkDataModule`. With "detector", a face is scored from the best
            detection that covers it, and fails if there is none.
        normaliser: One of the labels' scheme's, or "box". By default the scheme's first.
        failure: The error above which a face fails: by default 8, or 10 for "inter-pupil".
    """
    if failure is not None and not failure > 0:
        raise ValueError(f"failure must be a positive error, not {failure}")
    detecting = boxes == "detector"
    labelled = FaceSet(
        data, "points" if detecting else boxes, scheme=labels_scheme(aligner), only=subset
    )
    split = split or ("test" if labelled.split("test") else "all")
    parts: tuple[Split, ...] = ("train", "validation", "test")
    faces = (
        [f for p in parts for f in labelled.split(p)]
        if split == "all"
        else labelled.required(split)
    )

    scheme = min(labelled.scheme, aligner.scheme, key=len)
    normaliser = scheme.normaliser_name(normaliser)
    failure = failure or failure_threshold(normaliser)
    errors = face_errors(aligner, faces, labelled.scheme, normaliser, detecting)

    settings = {"split": split, "boxes": boxes or labelled.boxes, "normaliser": normaliser}
    report = {**settings, "failure": failure, **summarise(errors, failure)._asdict()}
    folders = np.array([str(PurePosixPath(face.name).parent) for face in faces])
    if 1 < len(names := sorted(set(folders.tolist()))) <= _MOST_FOLDERS:
        report["folders"] = {n: summarise(errors[folders == n], failure)._asdict() for n in names}
    return report


def labels_scheme(aligner: Aligner) -> Scheme | None:
    """What to read labels as: a model's own scheme, or None for whichever built-in one fits."""
    return None if aligner.scheme in BUILT_IN.values() else aligner.scheme


def face_errors(
    aligner: Aligner,
    faces: list[LabelledFace],
    source: Scheme,
    normaliser: str,
    detecting: bool = False,
) -> Tensor:
    """(N,) errors against labels in the scheme `source`; infinite for a face that is missed."""
    scheme = min(source, aligner.scheme, key=len)
    labels = torch.from_numpy(np.stack([face.points for face in faces]))
    labels = source.convert(labels, scheme)
    face_boxes = torch.from_numpy(np.array([face.box for face in faces]))
    lengths = scheme.normaliser(normaliser, labels, face_boxes)
    if not (lengths > 0).all():
        path = faces[int((lengths > 0).int().argmin())].path
        raise LabelError(
            f"{path}: its labels give no {normaliser} distance; use the normaliser 'box'"
        )

    errors = torch.full((len(faces),), torch.inf)
    for index, face in enumerate(tqdm(faces, unit="face", leave=False, disable=None)):
        if (points := _predict(aligner, face, detecting)) is not None:
            points = aligner.scheme.convert(points.cpu(), scheme)
            errors[index] = normalised_errors(
                points, labels[index], face_boxes[index], scheme, normaliser
            )
    return errors


def _predict(aligner: Aligner, face: LabelledFace, detecting: bool) -> Tensor | None:
    picture, box = face.load()
    if not detecting:
        return aligner.predict(picture, box).points[0]
    found = aligner.predict(picture)
    index = best_match(found.boxes, box)
    return None if index is None else found.points[index]
