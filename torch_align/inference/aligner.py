"""A detector and a landmarker as one module."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any, TypedDict, Unpack, cast, overload

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.formats.model_card import ModelCard
from torch_align.formats.model_file import WEIGHTS, read_model, write_model
from torch_align.geometry.boxes import MAX_FACES, BoxesLike, box_array, check_box
from torch_align.geometry.faces import FACE, Faces
from torch_align.geometry.schemes import FIVE, IBUG68, Scheme, get_scheme
from torch_align.images.augmentation import Augmentation
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.images.video import Video
from torch_align.inference.adapting import adapt
from torch_align.inference.detectors import DetectorLike, as_detector, is_shipped
from torch_align.inference.lookout import DETECT_EVERY
from torch_align.inference.reduced import Reduced
from torch_align.inference.rolled import locate_rolled
from torch_align.inference.several import is_one_image, map_images
from torch_align.inference.tracking import Tracker
from torch_align.models import Adapted, Detector, Judge, Landmarker, NoDetector
from torch_align.models.adapted import check_base
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Candidates, Detections
from torch_align.models.judge import scores_and_confidence
from torch_align.models.landmarker import Images, Located, like_weights
from torch_align.models.modes import evaluating
from torch_align.names import DEFAULT_MODEL
from torch_align.solvers.detector_update import SoughtFaces, taught_detector
from torch_align.solvers.given_faces import GivenFaces, labels_for
from torch_align.solvers.new_faces import UPDATE_AUGMENTATION, learn_faces
from torch_align.solvers.update import UpdateRule
from torch_align.threads import own_threads, threads_for

# Below this the detector enlarges the picture more than twice over, and finds little for it.
SMALLEST_MIN_FACE = 12


class _Options(TypedDict, total=False):
    channels: Channels
    min_face: float
    max_faces: int | None
    min_score: float


class Aligner(nn.Module):
    """Finds faces and their landmarks.

    Args:
        landmarker: Any `Landmarker`, such as a trained `Cascade`.
        detector: A `Detector`, a detector's file, or a function from an RGB array to (N, 4) boxes
            or to a tuple of boxes and scores. By default the landmarker, if it is a detector too,
            or else the one that ships.
        card: What `save` records of the model.
        judge: Scores the points, by which the faces are ordered.

    Examples:
        >>> import torch_align
        >>> from matplotlib.cbook import get_sample_data
        >>> photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
        >>> aligner = torch_align.load("face68")
        >>> aligner.predict(photo).points.shape
        torch.Size([1, 68, 2])
        >>> [len(faces) for faces in aligner.track([photo, photo])]
        [1, 1]
    """

    _card: ModelCard

    def __init__(
        self,
        landmarker: Landmarker,
        detector: DetectorLike | None = None,
        card: ModelCard | None = None,
        judge: Judge | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(landmarker, Landmarker):
            raise TypeError(f"landmarker must be a torch_align.Landmarker, not {type(landmarker)}")
        landmarker.check_ready()
        if judge is not None and judge.scheme != (judged := landmarker.judged_scheme):
            names = f"{judge.scheme.name!r}, not the landmarker's {judged.name!r}"
            raise ValueError(f"judge is for the scheme {names}: train one with JudgeFit")
        if detector is None and isinstance(landmarker, Detector):
            detector = landmarker
        elif detector is None and landmarker.default_detector:
            detector = landmarker.default_detector()
        self.landmarker, self.judge = landmarker, judge
        self.detector = as_detector(detector)
        self.card = card or ModelCard()
        # Whoever brings a detector may be keeping clear of our weights.
        is_ours = detector is None or is_shipped(self.detector)
        self._may_guide = self.scheme in (IBUG68, FIVE) and is_ours

    @property
    def scheme(self) -> Scheme:
        """What the points mean."""
        return self.landmarker.scheme

    @property
    def card(self) -> ModelCard:
        """What the model says of itself. It has no figures that were taken with other weights."""
        with own_threads():
            judge = {} if self.judge is None else {"judge": self.judge}
            self._card = self._card.describing({"landmarker": self.landmarker, **judge})
        return self._card

    @card.setter
    def card(self, card: ModelCard) -> None:
        self._card = card
        if card.figures:
            self._card = self.card

    def forward(self, images: Images, boxes: BoxesLike) -> Tensor:
        """Find one face's points in each image, with gradients.

        Args:
            images: (B, C, H, W) in [0, 1], or B (C, H, W) images of any sizes.
            boxes: (B, 4) x0, y0, x1, y1.

        Returns:
            (B, L, 2)
        """
        with own_threads():
            return self.landmarker.run(images, boxes)

    def detect(
        self,
        image: ImageLike,
        *,
        channels: Channels = "rgb",
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
    ) -> Detections:
        """Find the faces, without their points.

        Args:
            image: As for `predict`, like the other arguments.
            channels: "bgr" for OpenCV's arrays.
            min_face: The height in pixels of the smallest face to find.
            max_faces: Keep only this many of the best.

        Returns:
            The detector's own (N, 4) boxes and (N,) scores on the CPU, best first.
        """
        check_limits(min_face, max_faces)
        with own_threads(), evaluating(self.detector):
            found = self.detector.candidates(
                Picture.of(image, channels), min_face, max_faces, False
            )
        return Detections(found.boxes, found.scores)

    @overload
    def predict(  # type: ignore[overload-overlap]  # A path is also a sequence of texts.
        self, image: ImageLike, boxes: BoxesLike | None = None, **options: Unpack[_Options]
    ) -> Faces: ...

    @overload
    def predict(
        self,
        image: Sequence[ImageLike],
        boxes: Sequence[BoxesLike | None] | None = None,
        **options: Unpack[_Options],
    ) -> list[Faces]: ...

    def predict(
        self,
        image: Any,
        boxes: Any = None,
        *,
        channels: Channels = "rgb",
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
        min_score: float = 0.0,
    ) -> Faces | list[Faces]:
        """The faces of a picture, or of each of a list, without gradients, on the model's device.

        Args:
            image: A path, a file's bytes, an open file, a PIL image, an RGB or grey array, or a CHW
                tensor. Floats are in [0, 1]. A file's or PIL image's EXIF rotation is applied
                first. A 4-D array or tensor is taken as a list of pictures.
            boxes: (N, 4) x0, y0, x1, y1, or one box. The result has one face a box, in order.
                Without boxes the detector finds the faces, and they come best first. For a list
                of pictures, a list with the boxes, or None, of each.
            channels: "bgr" for OpenCV's arrays.
            min_face: The height in pixels, hairline to chin, of the smallest face to detect.
                Somewhat smaller ones may be found too. Detection is faster when it is larger.
            max_faces: Keep only this many of the best faces.
            min_score: Leave out the faces that score less, those of given boxes too.

        Returns:
            The picture's `Faces`, or a list with those of each.
        """
        check_limits(min_face, max_faces, min_score)

        def predict(image: ImageLike, boxes: BoxesLike | None) -> Faces:
            picture = Picture.of(image, channels, lazy=True)
            if boxes is None:
                faces = self.find(picture, min_face, None if min_score else max_faces)
            else:
                faces = self._in_boxes(picture, boxes)
            if min_score:
                return faces[faces.scores >= min_score][: max_faces if boxes is None else None]
            return faces

        if not isinstance(image, list | tuple) and getattr(image, "ndim", 0) != 4:
            with own_threads():
                return predict(image, boxes)
        if boxes is not None and len(boxes) != len(image):
            counts = f"{len(image)} images but boxes for {len(boxes)}"
            raise ValueError(f"got {counts}: pass a list an image")

        with own_threads():
            # A user's function need not be safe to share among threads, as modules are.
            is_shared = len(image) > 1 and self.detector.is_saved
            threads = threads_for(like_weights(self).device) if is_shared else 1
            given = [None] * len(image) if boxes is None else boxes
            return map_images(lambda index, each: predict(each, given[index]), image, threads)

    def _in_boxes(self, picture: Picture, boxes: BoxesLike) -> Faces:
        array = box_array(boxes)
        if len(array) > MAX_FACES:
            raise ValueError(f"{len(array):,} boxes are past the limit of {MAX_FACES:,} a picture")
        for index, box in enumerate(array.tolist()):
            check_box(box, picture.width, picture.height, f"box {index}")
        reduced = Reduced.for_boxes(picture, self.landmarker, array)
        located = self.locate(reduced.picture, reduced.own_boxes(array))
        return self.as_faces(picture, array, reduced.callers_points(located))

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

        Yields:
            The `Faces` of each frame, empty ones included.
        """
        tracker = self.tracker(**options)
        if isinstance(frames, str | os.PathLike | int):
            return (tracker(frame.picture, time=frame.time) for frame in Video(frames).frames())
        if is_one_image(frames):
            kinds = "a video's path, a camera's index or several images"
            raise TypeError(f"frames must be {kinds}, not one {type(frames).__name__}")
        return (tracker(image, channels) for image in frames)

    def tracker(
        self,
        *,
        min_face: float = DEFAULT_MIN_FACE,
        max_faces: int | None = None,
        min_score: float = 0.0,
        smooth: bool = True,
        detect_every: int = DETECT_EVERY,
        boxes: BoxesLike | None = None,
    ) -> Tracker:
        """A function from each frame to its faces, for a loop of your own.

        Args:
            min_face: As for `predict`.
            max_faces: While this many are followed, no more are looked for.
            min_score: A face that scores less is left out of the result, but keeps its id.
            smooth: Steady the points.
            detect_every: New faces are looked for after this many frames, and when one is lost.
            boxes: (N, 4) around faces in the first frame, which get the first ids, in order.

        Returns:
            A function of a frame, and optionally its `channels` and `time`, that gives its `Faces`.
        """
        check_limits(min_face, max_faces, min_score)
        return Tracker(self, min_face, max_faces, smooth, detect_every, boxes, min_score)

    def locate(self, picture: Picture, boxes: Array, starts: Array | None = None) -> Located:
        """`Landmarker.locate` in one picture, with the judge."""
        return self.landmarker.locate([picture] * len(boxes), boxes, starts, self.judge)

    def find(self, picture: Picture, min_face: float, max_faces: int | None = None) -> Faces:
        """The faces that the detector finds and selects, best first."""
        detector, landmarker, is_judged = self.detector, self.landmarker, self.judge is not None
        reduced = Reduced.for_search(picture, detector, landmarker, min_face)
        seen, min_face = reduced.picture, min_face / reduced.factor
        with evaluating(detector):
            if detector is landmarker and not is_judged:
                detections, points = detector.find_points(seen, min_face)
                found = Candidates(*detections)
            else:
                found, points = detector.candidates(seen, min_face, max_faces, is_judged), None
        boxes = found.boxes.numpy()
        if points is None:
            boxes, located = locate_rolled(self._locate_detected, seen, boxes, found.rolls)
        else:
            located = Located(points.to(like_weights(landmarker).device))
        boxes, located = reduced.callers_boxes(boxes), reduced.callers_points(located)
        faces, kept = self.as_faces(picture, boxes, located, found.scores), None
        if located.logits is not None:
            kept = detector.select(found.scores, located.logits[:, FACE].cpu(), faces.scores.cpu())
            kept = None if kept is None else detector.distinct(kept, faces.points)
        return faces[slice(max_faces) if kept is None else kept[:max_faces]]

    def _locate_detected(self, picture: Picture, boxes: Array) -> tuple[Array, Located]:
        boxes = self.landmarker.from_detections(picture, boxes, self._guide)
        return boxes, self.locate(picture, boxes)

    def _guide(self) -> Landmarker | None:
        return _default_landmarker() if self._may_guide else None

    def as_faces(
        self, picture: Picture, boxes: Array, located: Located, confidence: Tensor | None = None
    ) -> Faces:
        """The scores are the judge's or else the confidence, which is the judge's or else 1."""
        points, corners, logits = located.points, torch.from_numpy(boxes), located.logits
        if logits is None:
            confidence = torch.ones(len(boxes)) if confidence is None else confidence
            scores = confidence.clone()
        else:
            scores, judges = scores_and_confidence(logits)
            confidence = judges if confidence is None else confidence
        if not (points.is_cpu and points.dtype == torch.float32):
            points = points.float()
            corners, scores, confidence = (
                each.to(points) for each in (corners, scores, confidence)
            )
        landmarker, size = self.landmarker, (picture.width, picture.height)
        views = located.fitness, landmarker.yaws
        faces = Faces(
            points, corners, scores, landmarker.scheme, size, *views, None, confidence, logits
        )
        if located.base_points is not None:
            faces.base_points, faces.origin = located.base_points.float(), landmarker.origin
        return faces

    def adapt(
        self,
        images: Sequence[ImageLike],
        points: Any,
        boxes: BoxesLike | None = None,
        *,
        channels: Channels = "rgb",
        scheme: Scheme | str | None = None,
        repeat: bool = True,
    ) -> "Aligner":
        """A new aligner for other points on a face, from 20 labelled faces or more.

        Args:
            images: One for each face, each as `predict` takes it. Files are read as needed.
            points: (N, L, 2) in any scheme, with NaN for a point without a label.
            boxes: (N, 4) around the faces, which help where the detector finds none.
            channels: "bgr" for OpenCV's arrays.
            scheme: What the points mean. By default the built-in scheme that they fit, or numbers.
            repeat: Run the base's last stages twice if that helps, which takes a third longer.

        Returns:
            The new aligner. Its card has the cross-validated error. This one stays as it is.
        """
        own = self.landmarker
        base = check_base(own.base if isinstance(own, Adapted) else own)
        scheme = None if scheme is None else get_scheme(scheme)
        given = GivenFaces(images, points, boxes, channels, [len(scheme)] if scheme else None)
        with own_threads():
            predict = Aligner(base, self.detector, judge=self.judge).predict
            model, judge, card = adapt(base, self.judge, given, scheme, predict, self.card, repeat)
            detector = copy.deepcopy(self.detector) if self.detector.is_saved else self.detector
            pictures = [partial(given.picture, index) for index in range(len(given.images))]
            labels = labels_for(model, given.points, model.scheme)
            detector = taught_detector(detector, SoughtFaces.of(model, pictures, labels))
            return Aligner(model, detector, card, judge).to(base.reference.device).eval()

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

        If the detector misses the faces, a new one that has learned them takes its place.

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
        faces = [cast(ImageLike, images)] if is_one_image(images) else list(images)
        points = [points] if is_one_image(images) and np.ndim(points) == 2 else points
        source, settings = None if scheme is None else get_scheme(scheme), UpdateRule(**rule)
        with own_threads():
            taught = learn_faces(
                self.landmarker,
                self.judge,
                faces,
                points,
                boxes,
                channels,
                source,
                settings,
                augmentation,
                None if isinstance(self.detector, NoDetector) else lambda p: self.predict(p).points,
                self.detector,
            )
        self.detector = self.detector if taught is None else taught
        self.card = self.card.updated({"faces": len(faces), **asdict(settings)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `load` opens.

        A detector that is a function or YuNet is not saved with it: pass that to `load` again.

        Args:
            path: The file, which is replaced atomically.
        """
        with own_threads():
            write_model(path, self.parts(), self.card)

    def parts(self) -> dict[str, nn.Module]:
        """The modules that go into the model's file: no detector that `load` would choose."""
        parts: dict[str, nn.Module] = {"landmarker": self.landmarker}
        if self.judge is not None:
            parts["judge"] = self.judge
        detects = isinstance(self.landmarker, Detector)
        is_default = self.detector is self.landmarker if detects else is_shipped(self.detector)
        if self.detector.is_saved and not is_default:
            parts["detector"] = self.detector
        return parts


def check_limits(min_face: float, max_faces: int | None, min_score: float = 0.0) -> None:
    if not SMALLEST_MIN_FACE <= min_face < float("inf"):
        raise ValueError(f"min_face must be at least {SMALLEST_MIN_FACE} pixels, not {min_face}")
    if max_faces is not None and max_faces < 0:
        raise ValueError(f"max_faces must not be negative, but is {max_faces}")
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score is from 0 to 1, not {min_score}")


@cache
def _default_landmarker() -> Landmarker:
    return read_model(WEIGHTS / f"{DEFAULT_MODEL}.safetensors")[0]["landmarker"]
