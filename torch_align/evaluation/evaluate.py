"""Scoring a model on labelled faces, through `predict`."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torch_align.data.boxes import (
    boxes_suited_to,
    match_face,
    stacked_boxes,
    stacked_points,
    with_boxes,
)
from torch_align.data.faceset import FaceSet
from torch_align.evaluation.metrics import summarise
from torch_align.evaluation.sheet import draw_sheet, worst_faces
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.errors import failure_threshold, normalised_errors
from torch_align.geometry.schemes import BUILT_IN, Scheme
from torch_align.geometry.sides import orient
from torch_align.images.drawing import save_picture
from torch_align.inference.aligner import Aligner
from torch_align.models import ObjectCascade
from torch_align.solvers.given_faces import labels_for
from torch_align.threads import own_threads

_MAX_FOLDERS = 12


def evaluate(
    aligner: Aligner,
    data: str | os.PathLike[str],
    *,
    split: Split | Literal["all"] | None = None,
    subset: Sequence[str] | None = None,
    boxes: str | None = None,
    normaliser: str | None = None,
    failure: float | None = None,
    layout: str | None = None,
    sheet: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a model on labelled faces.

    Args:
        aligner: The model. The points that it shares with the labels are scored.
        data: A folder or label file in a layout that `LandmarkDataModule` reads.
        split: By default "test", or "all" if the data has no test part.
        subset: Only the faces in these folders of `data`.
        boxes: As for `LandmarkDataModule`. With "detector", a face is scored from the best
            detection that covers it, and fails if there is none. A label file's boxes are replaced
            by the model's own kind if they are plainly of another.
        normaliser: One of the labels' scheme's, or "box". By default the scheme's first.
        failure: The error above which a face fails: by default 8, or 10 for "inter-pupil".
        layout: As for `LandmarkDataModule`.
        sheet: A .jpg or .png file for a picture of the worst faces, with their labels in red.

    Returns:
        The fields of `ErrorSummary`, overall and under "folders", with the settings that gave them.
        "pixels" is the mean error in pixels, "points" has each labelled point's error by name, and
        with a sheet, "worst_faces" lists the faces on it.

    Examples:
        >>> import pathlib, tempfile, torch_align
        >>> from matplotlib.cbook import get_sample_data
        >>> photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
        >>> aligner = torch_align.load("face5")
        >>> columns = [f"{name}_{axis}" for name in aligner.scheme.names for axis in "xy"]
        >>> row = [photo, *aligner.predict(photo).points[0].flatten().tolist()]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     labels = pathlib.Path(folder, "labels.csv")
        ...     lines = [",".join(map(str, cells)) for cells in (["image", *columns], row)]
        ...     _ = labels.write_text("\\n".join(lines))
        ...     report = evaluate(aligner, labels)
        >>> report["faces"], report["normaliser"], report["failure_rate"]
        (1, 'inter-pupil', 0.0)
    """
    if failure is not None and not failure > 0:
        raise ValueError(f"failure must be a positive error, not {failure}")
    sheet = None if sheet is None else Path(sheet).expanduser()
    if sheet and (sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or sheet.is_dir()):
        raise ValueError(f"sheet must be a .jpg or .png file, not {sheet}")
    detecting = boxes == "detector"
    source, scheme = "points" if detecting else boxes, labels_scheme(aligner)
    labelled = FaceSet(data, source, scheme=scheme, only=subset, layout=layout)
    split = split or ("test" if labelled.split("test") else "all")
    parts: list[Split] = ["train", "validation", "test"] if split == "all" else [split]
    given = [f for p in parts for f in labelled.split(p)] or labelled.required(parts[0])
    if sheet and sheet.exists() and any(sheet.samefile(face.path) for face in given):
        raise ValueError(f"{sheet}: is a labelled picture, and the sheet would replace it")
    if labelled.boxes == "points" and isinstance(model := aligner.landmarker, ObjectCascade):
        # The box of a few labelled points is around only a part of the object.
        labels = labels_for(model, stacked_points(given), labelled.scheme)
        whole = labels.where(labels.isfinite(), model.mean_on(labels))
        given = with_boxes(given, model.scheme.boxes(whole))
    faces = given
    if labelled.boxes in ("labels", "points"):
        faces = boxes_suited_to(aligner.landmarker, given, labelled.scheme, False, aligner.detector)
    replaced = int((stacked_boxes(faces) != stacked_boxes(given)).any(1).sum())

    scheme = shared_scheme(labelled.scheme, aligner.scheme)
    normaliser = scheme.normaliser_name(normaliser)
    failure = failure or failure_threshold(normaliser)
    scored = _score(aligner, faces, labelled.scheme, normaliser, detecting)
    errors = scored.errors

    settings = {"split": split, "boxes": boxes or labelled.boxes, "normaliser": normaliser}
    report = {**settings, "failure": failure, **summarise(errors, failure)._asdict()}
    # NaN where there is no label, and for a face that was missed.
    distances = (scored.points - scored.labels).norm(dim=2)
    distances[~errors.isfinite()] = torch.nan
    report["pixels"] = distances.nanmean(1).nanmean().item()
    if count := sum(bool(face.labelled_by) for face in faces):
        report["model_labelled"] = count
    if replaced and not detecting:
        report["boxes_replaced"] = replaced
    folders = np.array([str(PurePosixPath(face.name).parent) for face in faces])
    if 1 < len(names := sorted(set(folders.tolist()))) <= _MAX_FOLDERS:
        report["folders"] = {n: summarise(errors[folders == n], failure)._asdict() for n in names}
    by_point = (100 * distances / scored.lengths[:, None]).nanmean(0).tolist()
    pairs = zip(scheme.names, by_point, strict=True)
    report["points"] = {name: error for name, error in pairs if not np.isnan(error)}
    if sheet:
        rows = worst_faces(errors)
        shown = [faces[row] for row in rows]
        drawn = draw_sheet(shown, scored.points[rows], scored.labels[rows], errors[rows], scheme)
        save_picture(sheet, drawn, backup=True)
        report["worst_faces"] = [{"image": faces[r].name, "nme": errors[r].item()} for r in rows]
    return report


def labels_scheme(aligner: Aligner) -> Scheme | None:
    """What to read labels as: a model's own scheme, or None for whichever built-in one fits."""
    return None if aligner.scheme in BUILT_IN.values() else aligner.scheme


def shared_scheme(labels: Scheme, model: Scheme) -> Scheme:
    """The smaller of the two if the other has all of its points, or else the points of both."""
    smaller, larger = sorted((labels, model), key=len)
    names = [name for name in smaller.names if name in larger.with_groups.names]
    if len(names) in (0, 1, len(smaller)):
        return smaller
    known = larger.normalisers | smaller.normalisers
    return Scheme("shared", names, {}, {k: v for k, v in known.items() if {*v} <= {*names}})


def face_errors(
    aligner: Aligner,
    faces: list[LabelledFace],
    source: Scheme,
    normaliser: str,
    detecting: bool = False,
) -> Tensor:
    """(N,) errors against labels in the scheme `source`; infinite for a face that is missed."""
    return _score(aligner, faces, source, normaliser, detecting).errors


class _Scored(NamedTuple):
    """(N, L, 2) points and labels in their shared scheme, and (N,) normalisers and errors."""

    points: Tensor
    labels: Tensor
    lengths: Tensor
    errors: Tensor


def _score(
    aligner: Aligner, faces: list[LabelledFace], source: Scheme, normaliser: str, detecting: bool
) -> _Scored:
    scheme = shared_scheme(source, aligner.scheme)
    labels, face_boxes = source.convert(stacked_points(faces), scheme), stacked_boxes(faces)
    # A model of the release may have learned left and right the other way round.
    if (mean := getattr(aligner.landmarker, "mean_shape", None)) is not None:
        labels = orient(labels, scheme, aligner.scheme.convert(mean, scheme))
    lengths = scheme.normaliser(normaliser, labels, face_boxes)
    if not (lengths > 0).all():
        path = faces[int((lengths > 0).int().argmin())].path
        raise LabelError(
            f"{path}: its labels give no {normaliser} distance; use the normaliser 'box'"
        )

    points = torch.full_like(labels, torch.inf)
    with own_threads():
        for index, face in enumerate(tqdm(faces, unit="face", leave=False, disable=None)):
            if (found := _predict(aligner, face, source, detecting)) is not None:
                points[index] = aligner.scheme.convert(found.cpu(), scheme)
    errors = normalised_errors(points, labels, face_boxes, scheme, normaliser)
    return _Scored(points, labels, lengths, errors)


def _predict(aligner: Aligner, face: LabelledFace, scheme: Scheme, detect: bool) -> Tensor | None:
    if not detect:
        return aligner.predict(*face.load()).points[0]
    found = aligner.predict(face.picture())
    index = match_face(found.boxes, face, scheme)
    return None if index is None else found.points[index]
