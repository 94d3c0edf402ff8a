"""A detector and a landmarker as one module."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.formats.model_file import WEIGHTS, ModelCard, read_model, write_model
from torch_align.geometry.boxes import MOST_FACES, BoxesLike, box_array, check_box
from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import FIVE, IBUG68, Scheme, get_scheme
from torch_align.images.augmentation import Augmentation
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.images.video import Video
from torch_align.inference.detectors import (
    SHIPPED_DETECTOR,
    DetectorLike,
    as_detector,
    load_detector,
)
from torch_align.inference.fitting import Fits, Landmarker, fit_faces
from torch_align.inference.tracking import DETECT_EVERY, Tracker
from torch_align.models import MTCNN, Cascade, Judge, TreeCascade
from torch_align.models.cascade import Images
from torch_align.models.detectors.face_detector import DEFAULT_MIN_FACE, Detections, FaceDetector
from torch_align.models.judge import FACE, chance_of_good_fit
from torch_align.names import DEFAULT_MODEL
from torch_align.solvers.new_faces import UPDATE_AUGMENTATION, learn_faces
from torch_align.solvers.update import UpdateRule
from torch_align.threads import map_ahead, survive_fork

# Below this the detector enlarges the picture more than twice over, and finds little for it.
LEAST_MIN_FACE = 12
# Detections scoring this far under the detector's threshold, in logits, may be saved by the judge.
_DOUBT = 1.0
# How much the judge's logit of a face counts beside the detector's, and from where.
_JUDGE_WEIGHT, _EVEN_LOGIT = 0.25, -0.5
# Under this logit the points are worthless, however sure the detector is.
_NO_FACE = -6.0


class Aligner(nn.Module):
    """Finds faces and their landmarks.

    Args:
        landmarker: Such as a trained `Cascade`.
        detector: By default the one that ships. Otherwise a `Detector`, a detector's file, or a
            function from an RGB array to (N, 4) boxes or to a tuple of boxes and scores.
        card: What `save` records of the model.
        judge: Scores the fits, and drops the false faces of a `FaceDetector`.
    """

    def __init__(
        self,
        landmarker: Landmarker,
        detector: DetectorLike | None = None,
        card: ModelCard | None = None,
        judge: Judge | None = None,
    ) -> None:
        super().__init__()
        if isinstance(landmarker, Cascade) and not landmarker.reference.any():
            raise ValueError("the cascade has no reference face: train it first")
        if judge is not None and judge.scheme != landmarker.scheme:
            raise ValueError(f"the judge is not for the scheme {landmarker.scheme.name!r}")
        if detector is None and isinstance(landmarker, MTCNN):
            detector = landmarker
        self.landmarker, self.judge = landmarker, judge
        self.detector = as_detector(detector)
        self.card = card or ModelCard()
        # Whoever brings a detector may be keeping clear of our weights.
        self._may_guide = detector is None and landmarker.scheme in (IBUG68, FIVE)

    @property
    def scheme(self) -> Scheme:
        return self.landmarker.scheme

    def forward(self, images: Images, boxes: BoxesLike) -> Tensor:
        """(B, C, H, W) images in [0, 1] and (B, 4) boxes to (B, L, 2) points, with gradients."""
        survive_fork()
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
        survive_fork()
        found = Detections(*self.detector.find_faces(Picture.of(image, channels), min_face))
        return Detections(*(column[:max_faces] for column in found.at_least(min_face)))

    @overload
    def predict(
        self, image: ImageLike, boxes: BoxesLike | None = None, **options: Any
    ) -> Faces: ...

    @overload
    def predict(
        self, image: Sequence[ImageLike], boxes: Sequence[Any] | None = None, **options: Any
    ) -> list[Faces]: ...

    def predict(  # type: ignore[misc]
        self,
        image: Any,
        boxes: Any = None,
        *,
        channels: Channels = "rgb",
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
    ) -> Faces | list[Faces]:
        """The faces of a picture, or of each of a list, without gradients, on the model's device.

        Args:
            image: A path, a PIL image, an RGB or grey array, or a CHW tensor. Floats are in
                [0, 1]. A file's or PIL image's EXIF rotation is applied first.
            boxes: (N, 4) x0, y0, x1, y1, or one box. The result has one face a box, in order.
                Without boxes the detector finds the faces, and they come best first. For a list
                of pictures, a list with the boxes, or None, of each.
            channels: "bgr" for OpenCV's arrays.
            min_face: The height in pixels, hairline to chin, of the smallest face to detect.
                Somewhat smaller ones may be found too. Detection is faster when it is larger.
            max_faces: Keep only this many of the best faces.
        """
        if isinstance(image, list | tuple):
            return self._predict_each(image, boxes, channels, min_face, max_faces)
        picture = Picture.of(image, channels)
        if boxes is None:
            check_limits(min_face, max_faces)
            return self.find(picture, min_face, max_faces)
        array = box_array(boxes)
        if len(array) > MOST_FACES:
            raise ValueError(f"{len(array):,} boxes are past the limit of {MOST_FACES:,} a picture")
        for index, box in enumerate(array.tolist()):
            check_box(box, picture.width, picture.height, f"box {index}")
        return self.as_faces(picture, array, self.fit(picture, array))

    def _predict_each(
        self,
        images: Sequence[Any],
        boxes: Any,
        channels: Channels,
        min_face: float,
        max_faces: int | None,
    ) -> list[Faces]:
        if boxes is not None and len(boxes) != len(images):
            raise ValueError(
                f"got {len(images)} images but boxes for {len(boxes)}: pass a list an image"
            )
        results: list[Faces] = []

        def decoded(image: Any) -> Picture | Any:
            # Only files: a PIL image may be in the list twice, and two threads would race.
            return Picture(image) if isinstance(image, str | os.PathLike) else image

        try:
            for image in map_ahead(decoded, images):
                own = None if boxes is None else boxes[len(results)]
                picture = Picture.of(image, channels)
                results.append(self.predict(picture, own, min_face=min_face, max_faces=max_faces))
        except (ValueError, TypeError) as error:
            raise type(error)(f"image {len(results)}: {error}") from None
        return results

    def track(
        self,
        frames: str | os.PathLike[str] | int | Iterable[ImageLike],
        *,
        channels: Channels = "rgb",
        **options: Any,
    ) -> Iterator[Faces]:
        """The faces of each frame in turn, with their `ids`, and in the order of those.

        Args:
            frames: A video's path, a camera's index, or images as `predict` takes them.
            channels: "bgr" for OpenCV's arrays.
            options: Those of `tracker`.
        """
        tracker = self.tracker(**options)
        images = Video(frames) if isinstance(frames, str | os.PathLike | int) else iter(frames)
        return (tracker(image, channels) for image in images)

    def tracker(
        self,
        *,
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
        smooth: bool = True,
        detect_every: int = DETECT_EVERY,
    ) -> Tracker:
        """A function from each frame to its faces, for a loop of your own.

        Args:
            min_face: As for `predict`.
            max_faces: While this many are followed, no more are looked for.
            smooth: Steady the points.
            detect_every: New faces are looked for after this many frames, and when one is lost.
        """
        check_limits(min_face, max_faces)
        return Tracker(self, min_face, max_faces, smooth, detect_every)

    def fit(self, picture: Picture, boxes: Array, starts: Array | None = None) -> Fits:
        """`fit_faces` in one picture, without gradients."""
        survive_fork()
        parts: Any = self._modules  # nn.Module's attribute look-up is twenty times slower.
        landmarker = parts.get("landmarker") or self.landmarker
        with torch.set_grad_enabled(False):
            return fit_faces(landmarker, parts.get("judge"), [picture] * len(boxes), boxes, starts)

    def find(self, picture: Picture, min_face: float, max_faces: int | None = None) -> Faces:
        """The faces that the detector finds and the judge allows, best first."""
        survive_fork()
        detector, landmarker = self.detector, self.landmarker
        if isinstance(landmarker, MTCNN) and detector is landmarker:
            found, points = landmarker.find_points(picture, min_face)
            fits = Fits(points.to(next(landmarker.parameters()).device))
            return self.as_faces(picture, found.boxes.numpy(), fits, found.scores)[:max_faces]
        is_checked = self.judge is not None and isinstance(detector, FaceDetector)
        if isinstance(detector, FaceDetector) and is_checked:
            bar = detector.threshold.cpu().float().logit()
            found = detector.find_faces(picture, min_face, (bar - _DOUBT).sigmoid().item())
            found = found.at_least(min_face)
        else:
            found = self.detect(picture, min_face=min_face, max_faces=max_faces)
        boxes = found.boxes.numpy()
        if isinstance(landmarker, TreeCascade):
            guide = _shipped_guide() if self._may_guide and len(boxes) else None
            boxes = landmarker.from_detections(picture, boxes, guide)
        fits = self.fit(picture, boxes)
        faces = self.as_faces(picture, boxes, fits, found.scores)
        if fits.logits is None or not is_checked:  # Another detector's ranking is its user's.
            return faces
        logits = fits.logits[:, FACE].cpu()
        # Only a good fit saves a face that the detector would have refused.
        sway = (_JUDGE_WEIGHT * (logits - _EVEN_LOGIT)).minimum(_DOUBT * (faces.scores.cpu() > 0.5))
        is_face = (found.scores.logit() + sway > bar) & (logits > _NO_FACE)
        order = faces.scores.argsort(descending=True, stable=True).cpu()
        return faces[order[is_face[order]][:max_faces]]

    def as_faces(
        self, picture: Picture, boxes: Array, fits: Fits, scores: Tensor | None = None
    ) -> Faces:
        """The scores are the judge's, or else these, or else 1."""
        points, corners = fits.points, torch.from_numpy(boxes)
        if fits.logits is not None:
            scores = torch.from_numpy(chance_of_good_fit(fits.logits.numpy(force=True)))
        elif scores is None:
            scores = torch.ones(len(boxes))
        if not (points.is_cpu and points.dtype == torch.float32):
            points = points.float()
            corners, scores = corners.to(points), scores.to(points)
        landmarker: Any = self._modules.get("landmarker") or self.landmarker
        views = () if fits.fitness is None else (fits.fitness, landmarker.yaws)
        size = picture.width, picture.height
        return Faces(points, corners, scores, landmarker.scheme, size, *views)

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
        survive_fork()
        if _is_one_image(images):
            images, points = [images], [points] if np.ndim(points) == 2 else points  # type: ignore[list-item]
        source = None if scheme is None else get_scheme(scheme)
        images, settings = list(images), UpdateRule(**rule)
        learn_faces(
            self.landmarker,
            self.judge,
            images,
            points,
            boxes,
            channels,
            source,
            settings,
            augmentation,
        )
        self.card = self.card.updated({"faces": len(images), **asdict(settings)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `load` opens, atomically.

        An MTCNN, or a `FaceDetector` of your own, is saved with it. A function or YuNet is not:
        pass it to `load` again.
        """
        write_model(path, self.parts(), self.card)

    def parts(self) -> dict[str, Any]:
        """The modules that go into the model's file."""
        parts: dict[str, Any] = {"landmarker": self.landmarker}
        if self.judge is not None:
            parts["judge"] = self.judge
        is_own = isinstance(self.detector, FaceDetector) and not _is_shipped(self.detector)
        if is_own or (isinstance(self.detector, MTCNN) and self.detector is not self.landmarker):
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
    if not SHIPPED_DETECTOR.is_file():  # Those who may not use our weights may well delete them.
        return False
    ours, theirs = load_detector().state_dict(), detector.state_dict()
    return ours.keys() == theirs.keys() and all(ours[k].equal(theirs[k].to(ours[k])) for k in ours)
