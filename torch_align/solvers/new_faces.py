"""Updating a cascade from a caller's pictures and points."""

import copy
import os
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from torch_align.geometry.boxes import BoxesLike, box_array, check_box, check_labels_fit
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.images.picture import Channels, ImageLike, Picture
from torch_align.models import Cascade, Judge
from torch_align.solvers.batch import Batch
from torch_align.solvers.distributed import alone
from torch_align.solvers.update import Updater, UpdateRule, learning_stages
from torch_align.threads import map_threads

# Milder than in training: the new faces' own look is what there is to learn.
UPDATE_AUGMENTATION = Augmentation(
    turn=15, bend=0.02, sizes=(110, 180), occlusion=0, gamma=0.3, blur=0, noise=0
)
# Augmented pictures are made afresh for each stage if there are more than this.
_MOST_KEPT = 2500
# Copies of a face fall with the square root of the count of faces: 12 for 100.
_COPIES_OF_ONE, _FEWEST_COPIES, _MOST_COPIES = 120, 2, 32
_BATCH = 256


def learn_faces(
    cascade: Cascade,
    judge: Judge | None,
    images: Sequence[ImageLike],
    points: Any,
    boxes: BoxesLike | None,
    channels: Channels,
    scheme: Scheme | None,
    rule: UpdateRule,
    augmentation: Augmentation | None,
) -> None:
    """`Aligner.update`. The cascade changes only once everything has gone well."""
    learning_stages(cascade, rule)  # Refuses an unfit model before any picture is read.
    labels = _labels(points, len(images), cascade.scheme, scheme)
    corners = cascade.boxes_for(labels).numpy() if boxes is None else box_array(boxes)
    if len(corners) != len(images):
        raise ValueError(f"got {len(images)} images but {len(corners)} boxes: pass one box a face")
    for image in images:
        if isinstance(image, Image.Image):
            image.load()  # Threads must not race to decode a photo of several faces.
    copies = min(max(int(_COPIES_OF_ONE / len(images) ** 0.5), _FEWEST_COPIES), _MOST_COPIES)
    copies = copies if augmentation else 1
    own = cascade.scheme if labels.shape[1] == len(cascade.scheme) else cascade.scheme.with_groups

    def examples(turn: int, index: int) -> list[tuple[Example, int]]:
        face = _cut_out(images[index], channels, labels[index].numpy(), corners[index], index)
        # Seeded by the labels, so that a face teaches the same in whichever call it comes.
        random = np.random.default_rng([turn, zlib.crc32(face.points.tobytes())])
        varied = [augmentation(face, own, random) if augmentation else face for _ in range(copies)]
        return [(example, int(random.integers(1 << 62))) for example in varied]

    def batches(turn: int) -> Iterator[Batch]:
        step = max(1, _BATCH // copies)
        for first in range(0, len(images), step):
            made = map_threads(
                partial(examples, turn), range(first, min(first + step, len(images)))
            )
            varied, seeds = zip(*(pair for face in made for pair in face), strict=True)
            yield Batch.of(varied, cascade.scheme, weights=[1 / copies] * len(seeds), seeds=seeds)

    kept = list(batches(0)) if len(images) * copies <= _MOST_KEPT else None
    device = cascade.reference.device.type
    with alone(), torch.inference_mode(False), torch.autocast(device, enabled=False):
        model = nn.ModuleList([cascade, judge] if judge else [cascade])
        learners: Any = copy.deepcopy(model).float().eval()
        updater, optimiser = Updater(learners[0], rule, *learners[1:]), rule.optimiser(learners[0])
        for turn, index in enumerate(updater.stages):
            for batch in kept or batches(turn):
                updater.add(index, batch, optimiser, seed=turn)
            updater.adapt(index, optimiser)
            optimiser.step()
    _take_over(model, learners.state_dict())


def _take_over(model: nn.Module, state: dict[str, Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise ValueError("the update gave NaN or infinite weights, and was dropped")
    before = copy.deepcopy(model.state_dict())
    try:
        model.load_state_dict(state)
    except BaseException:
        model.load_state_dict(before)
        raise


def _labels(points: Any, faces: int, target: Scheme, source: Scheme | None) -> Tensor:
    """(N, L, 2) in the target's points, which go on to its groups if the source is another."""
    if not faces:
        raise ValueError("an update needs at least one face")
    rows = [
        row.detach().float().cpu().numpy() if isinstance(row, Tensor) else row for row in points
    ]
    if len(rows) != faces:
        raise ValueError(f"got {faces} images but {len(rows)} sets of points: pass one a face")
    choices = [source] if source else [target, *SCHEMES.values()]
    for index, row in enumerate(rows):
        choices = [each for each in choices if np.shape(row) == (len(each), 2)] or _refuse(
            index, row, choices
        )
    labels = torch.from_numpy(np.array(rows, np.float32))
    if labels.isinf().any():
        raise ValueError(f"face {int(labels.isinf().nonzero()[0, 0])} has an infinite point")
    labels[labels.isnan().any(2)] = torch.nan
    labels = labels if choices[0] == target else target.adopt(labels, choices[0])
    few = (labels.isfinite().all(2).sum(1) < 2).nonzero().flatten().tolist()
    if few:
        raise ValueError(f"face {few[0]} has fewer than two labelled points: the others are NaN")
    return labels


def _refuse(index: int, row: Any, choices: list[Scheme]) -> list[Scheme]:
    shapes = " or ".join(dict.fromkeys(f"({len(each)}, 2)" for each in choices))
    raise ValueError(
        f"face {index} has points of shape {np.shape(row)} where {shapes} is expected; "
        "use NaN for a point without a label, and `scheme` for another scheme's points"
    )


def _cut_out(image: ImageLike, channels: Channels, points: Any, box: Any, index: int) -> Example:
    name = image if isinstance(image, str | os.PathLike) else f"face {index}"
    try:
        picture = Picture.of(image, channels)
        check_box(box.tolist(), picture.width, picture.height, "its box")
        check_labels_fit(points, box)
        return cut_out(picture, points, box, UPDATE_AUGMENTATION.sizes[1])
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name}: {error}") from None
