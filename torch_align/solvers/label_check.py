"""Whether labels belong to their pictures, told before a model learns from them.

The model's own error cannot tell, since it is as large on a new kind of face. So the HOG at each
face's labels is compared with the HOG at other shapes in its picture, by its likeness (a cosine)
to two templates: the mean of the training faces, and the mean of the other new ones.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torch_align.geometry.boxes import box_size
from torch_align.images.picture import Picture
from torch_align.models import HOG, Cascade
from torch_align.models.regressors.memory import Memory
from torch_align.ops.precision import without_autocast
from torch_align.solvers.face_boxes import covers_part_of_face
from torch_align.solvers.starting_boxes import completed
from torch_align.threads import map_threads

FindFaces = Callable[[Picture], Tensor]

# The stage that is read is the one whose window is nearest to this share of the face.
_WINDOW = 0.25
# Faces that are compared with each other at a time, and the most that get a second look.
_GROUP, _MAX_SUSPECTS = 256, 24
# Each picture is also read at the labels this many places along the list.
_RIVALS = torch.tensor([1, -1, 2, -3, 5, -7])
# In box sizes: shapes nearer to each other than this are not told apart.
_MIN_DISTANCE = 0.035
# Features as alike as this are of one face, as in a group photo or a video.
_SAME_FACE = 0.7
# A list is refused if its labels beat their rivals less often than this, over enough faces.
_MIN_WINS, _MIN_FACES = 0.7, 10
# A face is refused if a shape this far off has this much more likeness, and this much in all.
_FAR, _PLAIN_GAIN, _PLAIN_FACE = 0.055, 0.35, 0.4
# Under this likeness, labels are on no face, and a picture's only face is that shape too.
_NO_FACE = 0.1
# Less gain will do where faces would all gain by taking each other's labels, if that brings
# them to this likeness, and to this share of the set's median.
_SWAP_GAIN, _LIKELY_FACE, _USUAL_SHARE = 0.12, 0.3, 0.7
# Fewer labelled points place the patches too loosely for so small a gain to count.
_MIN_POINTS = 4


def check_labels_match(
    cascade: Cascade,
    pictures: Sequence[Callable[[], Picture]],
    labels: Tensor,
    names: Sequence[str],
    find_faces: FindFaces | None = None,
) -> None:
    """Raise a `ValueError` if labels plainly belong to other pictures.

    Args:
        cascade: A trained one. Without a HOG stage, nothing is checked.
        pictures: For each face, a function that gives its picture.
        labels: (N, L, 2), NaN where there is no label. They may go on to the scheme's groups.
        names: What to call each face.
        find_faces: Gives the (N, L, 2) points of a picture's faces, which labels may have missed.
    """
    if not (len(labels) and _hog_stages(cascade)) or covers_part_of_face(cascade):
        return
    advice = "check the labels' order, or pass check_labels=False (--trust-labels)"
    for group in torch.arange(len(labels)).tensor_split(len(labels) // _GROUP + 1):
        faces = group.tolist()
        with torch.no_grad(), without_autocast(cascade.reference.device):
            own = [pictures[face] for face in faces]
            readings = _Readings(cascade, own, labels[group].cpu().float())
            if readings.is_shuffled():
                where = f"from {names[faces[0]]} to {names[faces[-1]]}"
                cause = "the labels fit their own pictures no better than each other's"
                raise ValueError(f"{where}: {cause}; {advice}")
            wrong = [names[faces[index]] for index in readings.misplaced(find_faces)]
        if wrong:
            cause = "the labels belong to another picture, for the face is plainly elsewhere"
            raise ValueError(f"{', '.join(wrong)}: {cause}; {advice}")


def _hog_stages(cascade: Cascade) -> list[tuple[HOG, Memory | None]]:
    return [(s.features, s.regressor.memory) for s in cascade.stages if isinstance(s.features, HOG)]


class _Readings:
    """The features of N pictures at their own labels, at the model's points, and at rivals."""

    def __init__(
        self, cascade: Cascade, pictures: Sequence[Callable[[], Picture]], labels: Tensor
    ) -> None:
        self.cascade, self.pictures, self.labels = cascade, pictures, labels
        self.hog, memory = min(
            _hog_stages(cascade),
            key=lambda stage: abs(stage[0].window - _WINDOW * cascade.reference_size),
        )
        self.mean = self._extended(cascade.mean_shape.to(labels))
        self.shapes = completed(labels, self.mean)
        self.boxes, faces = cascade.boxes_for(labels), torch.arange(len(labels))
        self.rivals = (faces[:, None] + _RIVALS) % len(labels)
        readings = map_threads(self._first_look, faces.tolist(), cascade.reference.device)
        self.located, self.features = map(torch.stack, zip(*readings, strict=True))

        self.own = self.features[:, 0].nan_to_num()
        templates = [normalize(self.own.sum(0) - self.own)]
        if memory is not None and (trained := memory["trained"]):
            templates.append(self._unit(trained.mean).expand_as(self.own))
        self.templates = torch.stack(templates, 2)

    def is_shuffled(self) -> bool:
        """Whether the labels, taken together, fit their pictures no better than their rivals."""
        likeness = self.features @ self.templates
        counts = self._is_rival(torch.arange(len(self.own)), self.rivals, self.features[:, 2:])
        wins = (likeness[:, :1] > likeness[:, 2:])[counts].float().mean(0)
        return bool(counts.any(1).sum() >= _MIN_FACES and wins.max() < _MIN_WINS)

    def misplaced(self, find_faces: FindFaces | None) -> list[int]:
        """The faces whose pictures plainly show a face somewhere else."""
        likeness = (self.features @ self.templates).amax(2).nan_to_num()
        own = likeness[:, 0]
        suspects = (2 * own - likeness.amax(1)).argsort()[:_MAX_SUSPECTS]
        gains, swap_gains = [], []
        for face in suspects.tolist():
            picture, located = self.pictures[face](), self.located[face : face + 1]
            if find_faces and own[face] < _NO_FACE and len(found := find_faces(picture)) == 1:
                located = torch.cat((located, self._as_labelled(found, face)))
            features = self._read(picture, located)
            rivals = (features @ self.templates[face]).amax(1)
            # A face that other labels are on is a bystander here.
            counts = ((features @ self.own.T).amax(1) < _SAME_FACE) & (rivals > _PLAIN_FACE)
            counts &= self._distances(face, located) > _FAR
            gains.append((rivals - own[face]).where(counts, 0).max())

            features = self._read(picture, self.shapes[suspects])
            rivals = (features @ self.templates[face]).amax(1)
            counts = self._is_rival(face, suspects, features)
            counts &= rivals > max(_LIKELY_FACE, _USUAL_SHARE * own.median().item())
            swap_gains.append((rivals - own[face]).where(counts, 0))
        is_detailed = self.labels[suspects].isfinite().all(2).sum(1) >= _MIN_POINTS
        prefers = (torch.stack(swap_gains) > _SWAP_GAIN) & is_detailed[:, None]
        is_wrong = (torch.stack(gains) > _PLAIN_GAIN) | (prefers & prefers.any(1)).any(1)
        return sorted(suspects[is_wrong].tolist())

    def _first_look(self, face: int) -> tuple[Tensor, Tensor]:
        picture, own = self.pictures[face](), slice(face, face + 1)
        located = self._as_labelled(self.cascade([picture], self.boxes[own]), face)
        shapes = torch.cat((self.shapes[own], located, self.shapes[self.rivals[face]]))
        return located[0], self._read(picture, shapes)

    def _as_labelled(self, points: Tensor, face: int) -> Tensor:
        """The model's points with no more detail than a face's labels, to be fair to those."""
        points = self._extended(points.to(self.labels))
        return completed(points.where(self.labels[face].isfinite(), torch.nan), self.mean)

    def _read(self, picture: Picture, shapes: Tensor) -> Tensor:
        """(K, D) unit features at K shapes, NaN for one that is off the picture."""
        cascade, centres = self.cascade, shapes.mean(1)
        inside = ((centres > 0) & (centres < torch.tensor([picture.width, picture.height]))).all(1)
        own = shapes[inside, : len(cascade.scheme)].to(cascade.reference)
        features = cascade.reference.new_full((len(shapes), self.hog.length), torch.nan)
        if len(own):
            pyramid = cascade.pyramid([picture] * len(own), cascade.boxes_for(own))
            features[inside] = self.hog(pyramid, own, cascade.reference)
        return self._unit(features)

    def _unit(self, features: Tensor) -> Tensor:
        """The histograms as a unit vector, less what all bins or all cells share, as stripes do."""
        texture = features[..., : -self.cascade.reference.numel()].cpu().float()
        texture = texture.unflatten(-1, (self.hog.orientations, -1))
        texture = texture - texture.mean(-1, keepdim=True)
        return normalize((texture - texture.mean(-2, keepdim=True)).flatten(-2), dim=-1)

    def _extended(self, shapes: Tensor) -> Tensor:
        return self.cascade.scheme.append_groups(shapes)[..., : self.labels.shape[1], :]

    def _distances(self, faces: Tensor | int, shapes: Tensor) -> Tensor:
        """How far (..., K, L, 2) shapes are from some faces' labels, in box sizes."""
        distances = (shapes - self.labels[faces].unsqueeze(-3)).norm(dim=-1).nanmean(-1)
        return distances / box_size(self.boxes[faces]).unsqueeze(-1)

    def _is_rival(self, faces: Tensor | int, others: Tensor, features: Tensor) -> Tensor:
        """(N, K) whether others' labels, read in these faces' pictures, are new evidence."""
        is_apart = self._distances(faces, self.shapes[others]) > _MIN_DISTANCE
        return is_apart & ((features * self.own[others]).sum(-1) < _SAME_FACE)
