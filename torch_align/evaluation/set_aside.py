"""The error on faces that were set aside, as the commands that learn report it."""

from typing import Any

from torch import Tensor

from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.evaluation.evaluate import face_errors, shared_scheme
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.schemes import BOX_NORMALISER, Scheme
from torch_align.inference.aligner import Aligner
from torch_align.models import NoDetector
from torch_align.solvers.face_boxes import face_under


def error_of(aligner: Aligner, faces: list[LabelledFace], source: Scheme) -> dict[str, Any]:
    """The count of faces, their mean error, and its normaliser."""
    errors, normaliser = each_error(aligner, faces, source)
    error = round(errors.mean().item(), 3)
    return {"set_aside": len(faces), "normaliser": normaliser, "error": error}


def each_error(aligner: Aligner, faces: list[LabelledFace], source: Scheme) -> tuple[Tensor, str]:
    """(N,) errors, and their normaliser: the usual one, or the box."""
    scheme = shared_scheme(source, aligner.scheme)
    labels, usual = source.convert(stacked_points(faces), scheme), scheme.normaliser_name(None)
    known = scheme.normaliser(usual, labels, stacked_boxes(faces)) > 0
    normaliser = usual if known.all() else BOX_NORMALISER
    return face_errors(aligner, faces, source, normaliser), normaliser


def share_found(aligner: Aligner, faces: list[LabelledFace]) -> float | None:
    """The share of the faces that `predict` finds from their pictures alone, if it can search."""
    if isinstance(aligner.detector, NoDetector):
        return None
    pairs = zip(stacked_points(faces), faces, strict=True)
    matches = [face_under(points, aligner.predict(face.path).boxes.cpu()) for points, face in pairs]
    return round(1 - matches.count(None) / len(faces), 3)
