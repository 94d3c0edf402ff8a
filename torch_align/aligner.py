"""A detector and a landmarker as one module."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.augmentation import Augmentation
from torch_align.boxes import BoxesLike, box_array, check_box
from torch_align.detectors import DetectorLike, as_detector, load_detector
from torch_align.dlib_file import read_dlib
from torch_align.faces import Faces
from torch_align.images import Channels, ImageLike, Picture
from torch_align.model_file import WEIGHTS, ModelCard, ModelFileError, read_model, write_model
from torch_align.models import Cascade, TreeCascade
from torch_align.models.cascade import Images
from torch_align.models.detector import DEFAULT_MIN_FACE, Detections, FaceDetector
from torch_align.names import DEFAULT_MODEL, MODEL_NAMES
from torch_align.ops import kernels
from torch_align.schemes import SCHEMES, Scheme, get_scheme
from torch_align.solvers.new_faces import UPDATE_AUGMENTATION, learn_faces
from torch_align.solvers.update import UpdateRule

# Below this the detector enlarges the picture more than twice over, and finds little for it.
LEAST_MIN_FACE = 12
# Faces in one pass of the landmarker, which bounds the memory.
_BATCH = 256


class Landmarker(Protocol):
    scheme: Scheme

    def __call__(self, images: Images, boxes: BoxesLike) -> Tensor:
        """B images and (B, 4) boxes to (B, L, 2) points."""


class Aligner(nn.Module):
    """Finds faces and their landmarks.

    Args:
        landmarker: Such as a trained `Cascade`.
        detector: By default the one that ships. Otherwise a `Detector`, a detector's file, or a
            function from an RGB array to (N, 4) boxes or to a tuple of boxes and scores.
        card: What `save` records of the model.
    """

    def __init__(
        self,
        landmarker: Landmarker,
        detector: DetectorLike | None = None,
        card: ModelCard | None = None,
    ) -> None:
        super().__init__()
        if isinstance(landmarker, Cascade) and not landmarker.reference.any():
            raise ValueError("the cascade has no reference face: train it first")
        self.landmarker, self.detector = landmarker, as_detector(detector)
        self.card = card or ModelCard()
        # Whoever brings a detector may be keeping clear of our weights.
        self._may_guide = detector is None and landmarker.scheme in SCHEMES.values()

    @property
    def scheme(self) -> Scheme:
        return self.landmarker.scheme

    def forward(self, images: Images, boxes: BoxesLike) -> Tensor:
        """(B, C, H, W) images in [0, 1] and (B, 4) boxes to (B, L, 2) points, with gradients."""
        return self.landmarker(images, boxes)

    def detect(
        self,
        image: ImageLike,
        *,
        channels: Channels = "rgb",
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
    ) -> Detections:
        """The boxes and scores alone, on the CPU. The arguments are `predict`'s."""
        check_limits(min_face, max_faces)
        found = Detections(*self.detector.find_faces(Picture.of(image, channels), min_face))
        return Detections(*(column[:max_faces] for column in found.at_least(min_face)))

    def predict(
        self,
        image: ImageLike,
        boxes: BoxesLike | None = None,
        *,
        channels: Channels = "rgb",
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
    ) -> Faces:
        """The faces of one picture, without gradients, on the model's device.

        Args:
            image: A path, a PIL image, an RGB or grey array, or a CHW tensor. Floats are in
                [0, 1]. A file's or PIL image's EXIF rotation is applied first.
            boxes: (N, 4) x0, y0, x1, y1, or one box. The result has one face a box, in order.
                Without boxes the detector finds the faces, and they come best first.
            channels: "bgr" for OpenCV's arrays.
            min_face: The height in pixels, hairline to chin, of the smallest face to detect.
                Somewhat smaller ones may be found too. Detection is faster when it is larger.
            max_faces: Keep only this many of the best detections.
        """
        picture = Picture.of(image, channels)
        if boxes is None:
            found = self.detect(picture, min_face=min_face, max_faces=max_faces)
            array, scores = found.boxes.numpy(), found.scores.numpy()
            if isinstance(self.landmarker, TreeCascade):
                guide = _shipped_guide() if self._may_guide and len(array) else None
                array = self.landmarker.from_detections(picture, array, guide)
        else:
            array = box_array(boxes)
            scores = np.ones(len(array), np.float32)
            for index, box in enumerate(array.tolist()):
                check_box(box, picture.width, picture.height, f"box {index}")

        parts = []
        with torch.set_grad_enabled(False):
            for first in range(0, len(array) or 1, _BATCH):
                batch = array[first : first + _BATCH]
                parts.append(self.landmarker([picture] * len(batch), batch))
        points = parts[0] if len(parts) == 1 else torch.cat(parts)
        inside = kernels.in_picture(points.numpy(force=True), picture.width, picture.height)
        fields = (points, *map(torch.from_numpy, (array, scores, inside)))
        if points.is_cpu and points.dtype == torch.float32:
            return Faces(*fields)
        return Faces(points.float(), *(field.to(points.device) for field in fields[1:]))

    def update(
        self,
        images: Sequence[ImageLike],
        points: Any,
        boxes: BoxesLike | None = None,
        *,
        channels: Channels = "rgb",
        scheme: Scheme | str | None = None,
        augmentation: Augmentation | None = UPDATE_AUGMENTATION,
        **rule: Any,
    ) -> None:
        """Learn from more faces, in place. An error or an interruption leaves the model as it was.

        Args:
            images: One for each face, each as `predict` takes it. Files are read as needed.
            points: (N, L, 2), with NaN for a point without a label. Five-point labels also teach
                a 68-point model, and the other way round.
            boxes: (N, 4), like those that the model will be given. By default, from the points.
            channels: "bgr" for OpenCV's arrays.
            scheme: What the points mean, if they are neither the model's nor a built-in scheme's.
            augmentation: How the faces are varied; None leaves them as they are.
            rule: The fields of `UpdateRule`, such as `lr`, `passes` and `remember`.
        """
        if not isinstance(self.landmarker, Cascade):
            raise TypeError(f"only a Cascade can be updated, not {type(self.landmarker).__name__}")
        if _is_one_image(images):
            images, points = [images], [points] if np.ndim(points) == 2 else points  # type: ignore[list-item]
        source = None if scheme is None else get_scheme(scheme)
        images, settings = list(images), UpdateRule(**rule)
        learn_faces(
            self.landmarker, images, points, boxes, channels, source, settings, augmentation
        )
        self.card = self.card.updated({"faces": len(images), **asdict(settings)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `load` opens, atomically.

        A `FaceDetector` of your own is saved with it. A function or YuNet is not: pass it to
        `load` again.
        """
        write_model(path, self.parts(), self.card)

    def parts(self) -> dict[str, Any]:
        """The modules that go into the model's file."""
        parts: dict[str, Any] = {"landmarker": self.landmarker}
        if isinstance(self.detector, FaceDetector) and not _is_shipped(self.detector):
            parts["detector"] = self.detector
        return parts


def check_limits(min_face: float, max_faces: int | None) -> None:
    if not LEAST_MIN_FACE <= min_face < float("inf"):
        raise ValueError(f"min_face must be at least {LEAST_MIN_FACE} pixels, not {min_face}")
    if max_faces is not None and max_faces < 0:
        raise ValueError(f"max_faces must not be negative, but is {max_faces}")


def _is_one_image(images: Any) -> bool:
    if isinstance(images, np.ndarray | Tensor):
        channels = images.shape[0 if isinstance(images, Tensor) else -1]
        return images.ndim == 2 or (images.ndim == 3 and channels in (1, 3, 4))
    return not isinstance(images, Iterable) or isinstance(images, str)


@cache
def _shipped_guide() -> Cascade:
    return read_model(WEIGHTS / f"{DEFAULT_MODEL}.safetensors")[0]["landmarker"]


def _is_shipped(detector: FaceDetector) -> bool:
    ours, theirs = load_detector().state_dict(), detector.state_dict()
    return ours.keys() == theirs.keys() and all(ours[k].equal(theirs[k].to(ours[k])) for k in ours)


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str | torch.device = "cpu",
    detector: DetectorLike | None = None,
) -> Aligner:
    """Open a shipped model by name, or a model file. Nothing is downloaded.

    Args:
        model: One of `MODEL_NAMES`, or the path of our model file or of dlib's .dat file.
        device: Where the model runs, and where its results are.
        detector: Replaces the file's detector, or the one that ships; see `Aligner`.

    >>> faces = load("face68").predict(np.zeros((120, 160, 3), np.uint8))
    >>> faces.points.shape
    torch.Size([0, 68, 2])
    """
    path = WEIGHTS / f"{model}.safetensors" if model in MODEL_NAMES else Path(model).expanduser()
    if not path.is_file():
        names = ", ".join(MODEL_NAMES)
        raise FileNotFoundError(f"{model}: is neither a model file nor a shipped model ({names})")
    if ".dat" in (suffix.lower() for suffix in path.suffixes) and path.suffix != ".safetensors":
        card = ModelCard(f"dlib's shape predictor {path.name}", "That of the original file.")
        return Aligner(read_dlib(path), detector, card).to(device).eval()
    parts, card = read_model(path)
    if not isinstance(parts.get("landmarker"), Cascade):
        raise ModelFileError(f"{path}: holds no landmark model; a detector goes in `detector=`")
    chosen = parts.get("detector") if detector is None else detector
    return Aligner(parts["landmarker"], chosen, card).to(device).eval()
