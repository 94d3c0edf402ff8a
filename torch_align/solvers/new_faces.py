"""Updating a cascade from a caller's pictures and points."""

import copy
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.geometry.boxes import BoxesLike
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.geometry.symmetry import with_pairs
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.models import Adapted, Cascade, Detector, Judge, Landmarker, ObjectCascade
from torch_align.models.object_cascade import object_augmentation
from torch_align.ops.precision import without_autocast
from torch_align.solvers.base_update import labels_for_base
from torch_align.solvers.batch import Batch
from torch_align.solvers.detector_update import SoughtFaces, taught_detector
from torch_align.solvers.distributed import alone
from torch_align.solvers.face_boxes import covers_part_of_face, face_boxes
from torch_align.solvers.given_faces import GivenFaces, PointsLike, check_labelled, labels_for
from torch_align.solvers.label_check import FindFaces, check_labels_match
from torch_align.solvers.starting_boxes import suited_boxes
from torch_align.solvers.update import JUDGE, Updater, UpdateRule, updatable_cascade
from torch_align.threads import map_threads

# Milder than in training: the new faces' own look is what there is to learn.
UPDATE_AUGMENTATION = Augmentation(
    turn=15, bend=0.02, sizes=(110, 180), occlusion=0, gamma=0.3, blur=0, noise=0
)
# Augmented pictures are made afresh for each stage if there are more than this.
_MAX_KEPT = 6000
# Copies of a face fall with the square root of the count of faces: 8 for 100.
_COPIES_OF_ONE, _MIN_COPIES, _MAX_COPIES = 80, 2, 32
# ΔR on the features themselves gains from more of them.
_COPIES_FOR_LINEAR = 120
# A judge reads six shapes in each picture. It needs only this many pictures, or one of each face.
_JUDGED = 200
_BATCH = 256


def learn_faces(
    landmarker: Landmarker,
    judge: Judge | None,
    images: Sequence[ImageLike],
    points: PointsLike,
    boxes: BoxesLike | None,
    channels: Channels,
    scheme: Scheme | None,
    rule: UpdateRule,
    augmentation: Augmentation | None,
    find_faces: FindFaces | None = None,
    detector: Detector | None = None,
) -> Detector | None:
    """`Aligner.update`. Returns the detector to use. Nothing changes unless all goes well."""
    cascade = updatable_cascade(landmarker, rule)  # Before any picture is read.
    schemes = [scheme] if scheme else [cascade.scheme, *SCHEMES.values()]
    given = GivenFaces(images, points, boxes, channels, [len(each) for each in schemes])
    source = next(each for each in schemes if len(each) == given.points.shape[1])
    labels = labels_for(cascade, given.points, source)
    check_labelled(labels)
    largest = UPDATE_AUGMENTATION.sizes[1]
    if isinstance(cascade, ObjectCascade):  # It learns at the size that it was trained at.
        largest, given.boxes = cascade.size, None
        if augmentation is UPDATE_AUGMENTATION:
            augmentation = object_augmentation(largest)
    if detector is not None and covers_part_of_face(cascade):
        whole = [partial(given.picture, index) for index in range(len(labels))]
        theirs = None if given.boxes is None else torch.from_numpy(given.boxes)
        corners = face_boxes(cascade, detector, whole, labels, theirs).numpy()
    elif given.boxes is None:
        corners = cascade.boxes_for(labels).numpy()
    else:
        corners = suited_boxes(cascade, labels, torch.from_numpy(given.boxes)).numpy()
    pictures = [partial(given.picture, *face) for face in enumerate(corners)]
    if rule.check_labels:
        check_labels_match(cascade, pictures, labels, given.names, find_faces)
    is_linear = any(stage.regressor.is_linear for stage in cascade.stages)
    of_one = _COPIES_FOR_LINEAR if is_linear else _COPIES_OF_ONE
    copies = min(max(int(of_one / len(images) ** 0.5), _MIN_COPIES), _MAX_COPIES)
    copies = copies if augmentation else 1
    own = cascade.scheme
    if source.names == own.names and source.pairs is not None:
        own = replace(own, pairs=source.pairs)
    own = with_pairs(own, labels[:, : len(own)], cascade.mean_shape)
    own = own if labels.shape[1] == len(own) else own.with_groups

    def examples(turn: int, index: int) -> list[tuple[Example, int]]:
        picture, box = given.picture(index, corners[index]), corners[index]
        face = cut_out(picture, labels[index].numpy(), box, largest)
        # Seeded by the labels, so that a face teaches the same in whichever call it comes.
        random = np.random.default_rng([turn, zlib.crc32(face.points.tobytes())])
        varied = [augmentation(face, own, random) if augmentation else face for _ in range(copies)]
        return [(example, int(random.integers(1 << 62))) for example in varied]

    def batches(turn: int) -> Iterator[Batch]:
        step = max(1, _BATCH // copies)
        for first in range(0, len(images), step):
            made = map_threads(partial(examples, turn), range(len(images))[first : first + step])
            varied, seeds = zip(*(pair for face in made for pair in face), strict=True)
            yield _batch(varied, cascade.scheme, weights=[1 / copies] * len(seeds), seeds=seeds)

    room = _MAX_KEPT * (UPDATE_AUGMENTATION.sizes[1] / largest) ** 2
    kept = list(batches(0)) if len(images) * copies <= room else None
    stride = min(max(len(images) * copies // _JUDGED, 1), copies)
    with alone(), torch.inference_mode(False), without_autocast(cascade.reference.device):
        new_cascade = copy.deepcopy(cascade).float().eval()
        new_judge = copy.deepcopy(judge).float().eval() if judge else None
        if isinstance(new_cascade, Adapted) and not covers_part_of_face(new_cascade):
            known = labels[:, : len(cascade.scheme)], torch.from_numpy(corners)
            if (implied := labels_for_base(new_cascade, pictures, *known)) is not None:
                base, trusting = new_cascade.base, replace(rule, check_labels=False)
                faces = images, implied, None, channels, base.scheme
                learn_faces(base, new_judge, *faces, trusting, augmentation)
        updater, optimiser = Updater(new_cascade, rule, new_judge), rule.optimiser(new_cascade)
        for turn, index in enumerate(updater.stages):
            for batch in kept or batches(turn):
                shown = _thinned(batch, stride) if index == JUDGE else batch
                updater.add(index, shown, optimiser, seed=turn)
            updater.adapt(index, optimiser)
            optimiser.step()
    if detector is not None and rule.teach_detector:
        detector = taught_detector(detector, SoughtFaces.of(cascade, pictures, labels))
    _take_over(_joined(cascade, judge), _joined(new_cascade, new_judge).state_dict())
    return detector


def _batch(examples: Sequence[Example], scheme: Scheme, **columns: Sequence[float]) -> Batch:
    """One whose pictures stay in 8 bits, so that four times as many can be kept."""
    labels = [example._replace(pixels=example.pixels[:0]) for example in examples]
    pictures: list[Any] = [Picture(example.pixels) for example in examples]
    return Batch.of(labels, scheme, **columns)._replace(images=pictures)


def _thinned(batch: Batch, stride: int) -> Batch:
    """One picture in `stride`, which together count as all."""
    part = batch.part(slice(None, None, stride))
    assert part.weights is not None
    return part._replace(weights=part.weights * len(batch.images) / len(part.images))


def _joined(cascade: Cascade, judge: Judge | None) -> nn.Module:
    return nn.ModuleList([cascade, judge] if judge else [cascade])


def _take_over(model: nn.Module, state: dict[str, Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise ValueError("the update gave NaN or infinite weights, and was dropped")
    before = copy.deepcopy(model.state_dict())
    try:
        model.load_state_dict(state)
    except BaseException:
        model.load_state_dict(before)
        raise
