"""`Aligner.adapt`: finding the face under each set of new labels, and learning those."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.formats.model_card import ModelCard
from torch_align.geometry.boxes import MIN_BOX_SIDE, box_centre, extent
from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.sides import orient, recognise_scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.images.augmentation import Example, cut_out
from torch_align.models import Adapted, Cascade, Judge
from torch_align.ops.precision import without_autocast
from torch_align.solvers.adaptation import AUGMENTATION, adapt_cascade
from torch_align.solvers.face_boxes import face_under, min_face_under
from torch_align.solvers.given_faces import GivenFaces
from torch_align.solvers.transfer import Transfer
from torch_align.threads import map_threads

MIN_FACES, MAX_FACES, MAX_POINTS = 3, 5000, 1000
# The share of the faces that must be found by themselves, to show where the others' points lie.
_MIN_FOUND = 0.2
# In face sizes. Labels that are usually further from their mean place are not one scheme's.
_MAX_STRAY = 0.15


class _Fit(NamedTuple):
    points: Tensor
    is_face: bool


def adapt(
    base: Cascade,
    judge: Judge | None,
    given: GivenFaces,
    scheme: Scheme | None,
    predict: Callable[..., Faces],
    card: ModelCard,
    repeat: bool,
) -> tuple[Adapted, Judge | None, ModelCard]:
    """The new aligner's parts, on the CPU. `predict` is the base's, and need not be thread-safe."""
    count, points = given.points.shape[:2]
    if not MIN_FACES <= count <= MAX_FACES or points > MAX_POINTS:
        limits = f"{MIN_FACES} to {MAX_FACES:,} faces of up to {MAX_POINTS:,} points"
        raise ValueError(f"adapt takes {limits}, not {count:,} of {points:,}")
    scheme = scheme or recognise_scheme(given.points.numpy())
    labels = orient(given.points, scheme)
    with torch.inference_mode(False), without_autocast(torch.device("cpu")):
        base, judge = copy.deepcopy((base, judge))
        for part in filter(None, (base, judge)):
            part.cpu().float().eval()
        fits = [_first_fits(given, index, predict, judge is not None) for index in range(count)]
        faces = _examples(base, given, labels, fits, scheme)
        model, errors = adapt_cascade(base, judge, faces, _pictures(given.images), scheme, repeat)
    description = f"{points} points, adapted from {count} labelled faces. Its base: "
    recipe: dict[str, Any] = {"adapted_from": card.recipe, "faces": count}
    figures = {"cross_validation/percent_of_face": errors.nanmean().item()}
    return model, judge, ModelCard(description + card.description, card.licence, recipe, figures)


def _first_fits(
    given: GivenFaces, index: int, predict: Callable[..., Faces], is_judged: bool
) -> list[_Fit]:
    """The detected face that is nearest to the labels, and the fit from their box."""
    picture, labels = given.picture(index), extent(given.points[index])
    if not (box_centre(labels) < torch.tensor([picture.width, picture.height])).all():
        raise ValueError(f"{given.names[index]}: its points are off the picture")
    faces, fits = predict(picture, min_face=min_face_under(given.points[index])), []
    if (nearest := face_under(given.points[index], faces.boxes.cpu())) is not None:
        fits.append(_Fit(faces.points[nearest].cpu(), True))
    box = labels if given.boxes is None else torch.from_numpy(given.boxes[index])
    if (box[2:] - box[:2]).min() >= MIN_BOX_SIDE and box[2:].min() > 0:
        try:
            faces = predict(picture, box)
        except ValueError as error:
            raise ValueError(f"{given.names[index]}: {error}") from None
        fits.append(_Fit(faces.points[0].cpu(), is_judged and faces.confidence.item() > 0.5))
    return fits


def _examples(
    base: Cascade, given: GivenFaces, labels: Tensor, fits: list[list[_Fit]], scheme: Scheme
) -> list[Example]:
    """Each face cut out, with those of the base's fits that agree best with its labels."""
    sure = {i: own for i, each in enumerate(fits) if (own := [f.points for f in each if f.is_face])}
    if len(sure) < max(_MIN_FOUND * len(fits), 2):
        raise ValueError(
            f"a face was found under only {len(sure)} of the {len(fits)} sets of points: pass the "
            "faces' boxes, or for things that are not faces, use `learn`"
        )
    if unseen := labels[[*sure]].isnan().any(2).all(0).nonzero().flatten().tolist():
        raise ValueError(f"point {scheme.names[unseen[0]]!r} is labelled on no face that was found")
    transfer = Transfer(
        base.reference, torch.stack([own[0] for own in sure.values()]), labels[[*sure]]
    )
    if transfer.errors().median() > _MAX_STRAY:
        raise ValueError(
            "the points lie in other places on each face: check that they are in pixels, in one "
            "order, and beside their own pictures"
        )
    to_box = fit_similarity(base.reference, base.mean_shape)
    starts = fit_similarity(to_box(transfer.mean).expand_as(labels), labels)(base.mean_shape)

    def example(index: int) -> Example:
        start = starts[index : index + 1]
        picture, found = given.picture(index), [fit.points for fit in fits[index]]
        # Points that coincide, as closed lips do, imply no box.
        with suppress(ValueError), torch.no_grad():
            found += [*base([picture], base.boxes_for(start), start)]
        if not found:
            raise ValueError(f"{given.names[index]}: no face was found under its points")
        own = labels[index].expand(len(found), -1, -1)
        best = found[transfer.errors(torch.stack(found), own).argmin()]
        box = base.boxes_for(best[None])[0].numpy()
        return cut_out(
            picture, torch.cat((best, labels[index])).numpy(), box, AUGMENTATION.sizes[1]
        )

    return map_threads(example, range(len(labels)))


def _pictures(images: Sequence[object]) -> Tensor:
    """Each face's picture by number, so that the faces of one are left out together."""
    keys = [os.fspath(i) if isinstance(i, str | os.PathLike) else f"{id(i)}" for i in images]
    numbers = np.unique(keys, return_inverse=True)[1]
    return torch.tensor(numbers) if numbers.max() >= MIN_FACES else torch.arange(len(keys))
