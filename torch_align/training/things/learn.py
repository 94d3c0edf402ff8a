"""`learn`: from labelled pictures to a whole model, and its error on some that were set aside."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.data.faceset import FaceSet, FacesInMemory
from torch_align.formats.labels.labels import LabelledFace
from torch_align.formats.labels.tables import LabelError
from torch_align.formats.model_card import ModelCard
from torch_align.geometry.boxes import BoxesLike, box_size, extent
from torch_align.geometry.schemes import BUILT_IN, SCHEMES, Scheme, get_scheme
from torch_align.images.picture import Channels, ImageLike
from torch_align.inference.aligner import Aligner
from torch_align.models import HOG, Cascade, Detector, Judge, Linear, ObjectCascade, Stage
from torch_align.models.detectors.whole_picture import WholePictureDetector
from torch_align.models.either_hand import EitherHandHOG, EitherHandJudge, EitherHandStage
from torch_align.models.object_cascade import object_augmentation, squares
from torch_align.models.part import check_range
from torch_align.models.registry import arguments_of
from torch_align.solvers.given_faces import GivenFaces, PointsLike
from torch_align.threads import own_threads
from torch_align.training.things.detector import STEPS, new_detector, train_detector
from torch_align.training.things.examples import Examples, by_picture
from torch_align.training.things.judge import train_judge
from torch_align.training.things.plan import SOURCES, Plan, make_plan
from torch_align.training.things.shape import measure_shape
from torch_align.training.things.stages import FOLDS, grow_stages

_MAX_OBJECTS, _MAX_POINTS = 20_000, 500
# In pixels, as `Shape.boxes` measures an object.
_MIN_SIZE = 4.0
# A result is an object's if it is within this many of its sizes.
_FOUND = 0.5
# Labels that are within this many of its sizes of each other are one object's.
_REPEATED = 0.05
# The judge's window, and that for so few points that it would see little of the object.
_JUDGES_WINDOW, _WIDE_WINDOW, _FEW_POINTS = 100.0, 200.0, 6


def learn(
    images: Sequence[ImageLike],
    points: PointsLike,
    *,
    scheme: Scheme | str | None = None,
    boxes: BoxesLike | str | None = None,
    any_direction: bool | None = None,
    set_aside: float = 0.2,
    channels: Channels = "rgb",
) -> Aligner:
    """Learn the points of any kind of object, from random weights and with no settings to choose.

    Args:
        images: One for each object, each as `Aligner.predict` takes it. For several objects in one
            picture, repeat its path, or the very same array.
        points: (N, L, 2), with NaN for a point without a label.
        scheme: What the points mean. By default they are numbered.
        boxes: Where `predict` gets its boxes: "picture" or "detector"; by default the labels tell.
            Or the objects' (N, 4) boxes, if you will give the model boxes like those.
        any_direction: Whether objects may lie in any direction. By default the labels tell.
        set_aside: The share of the pictures that a first model is scored on. The one that is
            returned learns from them too. With 0, nothing is scored.
        channels: "bgr" for OpenCV's arrays.

    Returns:
        The model. Its `card.recipe` has what was chosen, and `card.figures` the errors.
    """
    source, corners = (boxes, None) if isinstance(boxes, str) else (None, boxes)
    counts = None if scheme is None else [len(get_scheme(scheme))]
    given = GivenFaces(images, points, corners, channels, counts)
    scheme = get_scheme(scheme or _numbered(given.points.shape[1]))
    data = FacesInMemory(given, None, set_aside, _as_labelled(scheme))
    return learn_set(data, scheme, source, any_direction)


def read_things(root: Path, set_aside: float, layout: str | None) -> tuple[FaceSet, Scheme]:
    """A data set and its scheme. Numbered points are not taken for a face's, as five might be."""
    data = FaceSet(root, validation=set_aside, layout=layout)
    if data.scheme in SCHEMES.values():
        scheme = _numbered(len(data.scheme))
        numbered = FaceSet(root, validation=set_aside, scheme=scheme, layout=layout)
        with suppress(LabelError):  # The labels have a face's names.
            numbered.split("train")
            return numbered, scheme
    if data.scheme in BUILT_IN.values():
        return data, data.scheme
    own = FaceSet(root, validation=set_aside, scheme=_as_labelled(data.scheme), layout=layout)
    return own, data.scheme


def _as_labelled(scheme: Scheme) -> Scheme:
    """Without pairs, a data set keeps an animal's `left_eye`, which it would swap as a face's."""
    return scheme if scheme in BUILT_IN.values() else replace(scheme, pairs=[])


def _numbered(count: int) -> Scheme:
    return Scheme(f"numbered{count}", [*map(str, range(count))])


def learn_set(
    data: FaceSet, scheme: Scheme, source: str | None, any_direction: bool | None
) -> Aligner:
    """`learn`, from all but the data's test part."""
    if source not in (None, *SOURCES):
        raise ValueError(f"boxes is {' or '.join(map(repr, SOURCES))}, not {source!r}")
    with (
        own_threads(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(0)
        kept = _once_each(data.split("train"))
        faces = [*kept, *_once_each(data.split("validation"))]
        shape, points = measure_shape(faces, _checked(faces, scheme), scheme, any_direction)
        faces = [replace(face, points=own) for face, own in zip(faces, points.numpy(), strict=True)]
        boxes = None if data.boxes == "points" else stacked_boxes(faces)
        return _learn(make_plan(shape, faces, boxes, source), faces, len(kept))


def _once_each(faces: Sequence[LabelledFace]) -> list[LabelledFace]:
    """A picture's one object that was labelled several times gets the mean of those labels."""
    distinct = []
    for objects in by_picture(faces):
        points = stacked_points(objects)
        gaps, size = (points - points[0]).norm(dim=2), box_size(squares(extent(points[:1])))
        is_one = (gaps.nanmean(1) < _REPEATED * size).all()
        distinct += [replace(objects[0], points=points.nanmean(0).numpy())] if is_one else objects
    return distinct


def _checked(faces: Sequence[LabelledFace], scheme: Scheme) -> Tensor:
    check_range("the count of labelled objects", len(faces), FOLDS, _MAX_OBJECTS)
    check_range("the count of an object's points", len(scheme), 2, _MAX_POINTS)
    points = stacked_points(faces)
    if unseen := points.isnan().any(2).all(0).nonzero().flatten().tolist():
        raise ValueError(f"point {scheme.names[unseen[0]]!r} is labelled on no object")
    reach = (points - points.nanmean(1, keepdim=True)).nan_to_num().abs().amax((1, 2))
    if 2 * reach.min() < _MIN_SIZE:
        raise faces[int(reach.argmin())].error(f"its points span under {_MIN_SIZE:g} pixels")
    return points


def _learn(plan: Plan, faces: list[LabelledFace], kept: int) -> Aligner:
    """The first `kept` objects teach a model that the others score, and then all teach another."""
    trained = new_detector(plan.shape, faces) if plan.source == "detector" else None
    detector, steps, figures = trained or WholePictureDetector(), STEPS, {}
    if FOLDS <= kept < len(faces):
        if trained:
            train_detector(trained, plan.shape, faces[:kept], steps)
            steps //= 3
        figures = {"set_aside": _errors(_aligner(plan, faces[:kept], detector), plan, faces[kept:])}
    if trained:
        train_detector(trained, plan.shape, faces, steps)
    aligner = _aligner(plan, faces, detector)
    recipe = {
        "learned_from": len(faces),
        "boxes": plan.source,
        **({"min_face": trained.smallest} if trained else {}),
        "any_direction": plan.shape.any_direction,
        "either_hand": plan.shape.either_hand,
        "mirrored": plan.shape.scheme.can_mirror,
        "windows": [stage.features.window for stage in cast(Cascade, aligner.landmarker).stages],
        "jitter": asdict(plan.jitter),
        "augmentation": asdict(object_augmentation(plan.size)),
    }
    description = f"{len(aligner.scheme)} points, learned from {len(faces)} objects."
    aligner.card = ModelCard(description, recipe=recipe, figures=figures)
    return aligner


def _aligner(plan: Plan, faces: Sequence[LabelledFace], detector: Detector) -> Aligner:
    shape, scheme = plan.shape, plan.shape.scheme
    examples = Examples.of(faces, shape, plan.size)
    plain, unseen = grow_stages(shape, examples, plan.jitter, plan.size)

    kinds: Any = (Stage, HOG, Judge)
    stage, hog, judge = (
        (EitherHandStage, EitherHandHOG, EitherHandJudge) if shape.either_hand else kinds
    )
    settings = (arguments_of(each.features) for each in plain.stages)
    stages = [
        stage(hog(s["window"], s["cells"], s["samples"], points=s["points"]), Linear())
        for s in settings
    ]
    picker = judge(scheme, _WIDE_WINDOW if len(scheme) <= _FEW_POINTS else _JUDGES_WINDOW)
    cascade = ObjectCascade(scheme, stages, picker, len(plan.starts), plan.size, plan.margin)
    cascade.load_state_dict({**plain.state_dict(), "starts": plan.starts}, strict=False)
    train_judge(picker, cascade.eval(), examples, unseen[:, 0])
    # The aligner's own judge goes on learning in updates.
    scorer = copy.deepcopy(picker)
    assert picker.network.memory is not None
    picker.network.memory["trained"] = None
    return Aligner(cascade, detector, judge=scorer).eval()


def _errors(aligner: Aligner, plan: Plan, faces: Sequence[LabelledFace]) -> dict[str, Any]:
    """From the pictures alone. The errors are those of the objects that were found."""
    pixels, percent, false = [], [], 0
    for objects in by_picture(faces):
        labels, found = stacked_points(objects), aligner.predict(objects[0].picture()).points
        if not len(found):
            continue
        errors, nearest = (labels[:, None] - found).norm(dim=3).nanmean(2).min(1)
        is_found = (errors < _FOUND * box_size(plan.shape.boxes(labels))) | (
            plan.source == "picture"
        )
        sizes = box_size(aligner.scheme.boxes(labels.where(labels.isfinite(), found[nearest])))
        pixels += errors[is_found].tolist()
        percent += (100 * errors / sizes)[is_found].tolist()
        false += len(found) - len(nearest[is_found].unique())
    report: dict[str, Any] = {"objects": len(faces)}
    for name, values in (("error_pixels", pixels), ("error_percent_of_box", percent)):
        report[name] = round(sum(values) / len(values), 3) if values else None
    missed = {"missed": len(faces) - len(pixels), "false": false}
    return report | missed if plan.source == "detector" else report
