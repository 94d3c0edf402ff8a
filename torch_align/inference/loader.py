"""Opening a model by its name or from its files."""

import os
from pathlib import Path
from typing import Any

import torch

from torch_align.formats.dlib_file import read_dlib
from torch_align.formats.model_card import ModelCard
from torch_align.formats.model_file import WEIGHTS, ModelFileError, read_model
from torch_align.formats.mtcnn_file import holds_published_mtcnn, read_published_mtcnn
from torch_align.inference.aligner import Aligner
from torch_align.inference.detectors import DetectorLike
from torch_align.models import Landmarker
from torch_align.names import DEFAULT_MODEL, MODEL_NAMES
from torch_align.threads import own_threads


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str | torch.device = "cpu",
    detector: DetectorLike | None = None,
) -> Aligner:
    """Open a shipped model by name, or a model file. Nothing is downloaded.

    Args:
        model: One of `MODEL_NAMES`, or the path of our model file, of a training's checkpoint, of
            dlib's .dat file, or of a folder with the published MTCNN's pnet.pt, rnet.pt
            and onet.pt.
        device: Where the model runs, and where its results are.
        detector: Replaces the file's detector, or the one that ships; see `Aligner`.

    Returns:
        The aligner, in evaluation mode.

    Examples:
        >>> import numpy as np
        >>> faces = load("face68").predict(np.zeros((120, 160, 3), np.uint8))
        >>> faces.points.shape
        torch.Size([0, 68, 2])
    """
    with own_threads():
        return _open(model, detector).to(device).eval()


def _open(model: str | os.PathLike[str], detector: DetectorLike | None) -> Aligner:
    path = WEIGHTS / f"{model}.safetensors" if model in MODEL_NAMES else Path(model).expanduser()
    if holds_published_mtcnn(path):
        card = ModelCard(f"The published MTCNN in {path.name}", "That of the original files.")
        return Aligner(read_published_mtcnn(path), detector, card)
    if not path.is_file():
        names = ", ".join(MODEL_NAMES)
        raise FileNotFoundError(f"{model}: is neither a model file nor a shipped model ({names})")
    if ".dat" in (suffix.lower() for suffix in path.suffixes) and path.suffix != ".safetensors":
        card = ModelCard(f"dlib's shape predictor {path.name}", "That of the original file.")
        return Aligner(read_dlib(path), detector, card)
    parts, card = read_model(path)
    if not isinstance(parts.get("landmarker"), Landmarker):
        raise ModelFileError(f"{path}: holds no landmark model; a detector goes in `detector=`")
    return aligner_of(parts, card, detector)


def aligner_of(
    parts: dict[str, Any], card: ModelCard, detector: DetectorLike | None = None
) -> Aligner:
    """From a model file's parts, with this detector in place of theirs."""
    chosen = parts.get("detector") if detector is None else detector
    return Aligner(parts["landmarker"], chosen, card, parts.get("judge"))
