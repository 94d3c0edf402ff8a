"""Training MTCNN's three nets."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss
from torchvision.ops import box_iou

from torch_align.data import Source
from torch_align.geometry.schemes import FIVE
from torch_align.models import MTCNN
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.mtcnn import Net, cut_windows, squared, window_sides
from torch_align.solvers import MuonAdamW
from torch_align.solvers.batch import Batch
from torch_align.training.landmark_fit import LandmarkFit

# The overlaps under which a window is no face, from which it is part of one, and a face.
_NEGATIVE, _PART, _POSITIVE = 0.3, 0.4, 0.65
# The share of a batch's windows, the hardest, whose class is learned from.
_HARD_SHARE = 0.7
# For each net: how far each of its windows on a labelled face strays, in sides.
_STRAYS = ((0.07, 0.15, 0.6), (0.08, 0.2), (0.065,))
# For each net: mined windows beside each labelled face, and how many it keeps.
_MINED_SHARES, _MAX_MINED = (2.0, 1.0, 0.3), 60_000
_SCENES_AN_EPOCH, _WINDOWS_A_SCENE = 150, 80
_POINT_WEIGHT = 6.0


class Windows(NamedTuple):
    """(N, C, side, side) pixels, (N,) overlaps with a face, and the ideal moves and points."""

    pixels: Tensor
    overlaps: Tensor
    moves: Tensor
    points: Tensor

    @classmethod
    def join(cls, parts: "list[Windows]") -> "Windows":
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def take(self, rows: Tensor | slice) -> "Windows":
        return Windows(*(column[rows] for column in self))


def _labelled(
    pixels: Tensor, windows: Tensor, overlaps: Tensor, boxes: Tensor, points: Tensor
) -> Windows:
    sides = window_sides(windows)
    shares = (points + 1 - windows[:, None, :2]) / sides[:, None]
    return Windows(pixels, overlaps, (boxes - windows) / sides.tile(2), shares.mT.flatten(1))


class MTCNNFit(LandmarkFit):
    """Trains the three nets side by side, on windows around labelled faces and mined from scenes.

    Before each epoch, each net gets the windows of some scenes that the nets before it let through.
    Within a batch, only the hardest windows teach the class.

    Args:
        mtcnn: The model, trained in place.
        epochs: Its length.
        scenes: Pictures with every face labelled. Without them it learns little of backgrounds.
        learning_rate: At its peak.

    Examples:
        >>> MTCNNFit(MTCNN(), epochs=3).epochs
        3
    """

    model_argument = "mtcnn"

    def __init__(
        self,
        mtcnn: MTCNN,
        epochs: int = 14,
        scenes: Source | None = None,
        learning_rate: float = 2e-3,
    ) -> None:
        super().__init__(FIVE)
        self.mtcnn, self._epochs, self.learning_rate = mtcnn, epochs, learning_rate
        self.scenes = scenes.scenes("train") if scenes else []
        self._mined: list[list[Windows]] = [[], [], []]

    @property
    def epochs(self) -> int:
        return self._epochs

    @property
    def nets(self) -> tuple[Net, ...]:
        return self.mtcnn.pnet, self.mtcnn.rnet, self.mtcnn.onet

    @property
    def landmarker(self) -> MTCNN:
        return self.mtcnn

    def settings(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "learning_rate": self.learning_rate}

    def configure_optimizers(self) -> MuonAdamW:
        layers = [
            m for net in self.nets for name, m in net.named_children() if name not in net.heads
        ]
        hidden = [p for layer in layers for p in layer.parameters() if p.ndim > 1]
        return MuonAdamW.over(hidden, self.parameters(), decay=0.05)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        batch, losses = self.checked(batch).with_labels_on("cpu"), {}
        with self.full_precision(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.step_seed(batch_idx) + self.global_rank)
            if batch_idx == 0 and self.scenes:
                self._mine()
            samples = [self._samples(batch, index) for index in range(len(self.nets))]
        for name, net, windows in zip("pro", self.nets, samples, strict=True):
            losses[f"train/loss_{name}net"] = _loss(net, windows)
        self.log_dict(
            losses, on_step=False, on_epoch=True, batch_size=len(batch.images), sync_dist=True
        )
        if self.is_last_batch(batch_idx):
            self.finish_epoch()
        return torch.stack(list(losses.values())).sum()

    def _samples(self, batch: Batch, index: int) -> Windows:
        strays, side = batch.boxes.new_tensor(_STRAYS[index]), self.nets[index].side
        faces = batch.repeat_faces(len(strays))
        squares = squared(faces.boxes)
        noise = torch.randn(len(squares), 3).to(squares) * strays.repeat(len(batch.images))[:, None]
        half = (squares[:, 2:] - squares[:, :2]) / 2
        centres = squares[:, :2] + half * (1 + 2 * noise[:, :2].clamp(-0.7, 0.7))
        half = half * (1.3 * noise[:, 2:]).clamp(-1.2, 0.5).exp()
        windows = torch.cat((centres - half, centres + half), 1).round()
        pairs = zip(batch.images, windows.split(len(strays)), strict=True)
        # Cut on the host, so that they reach the device in one copy.
        pixels = torch.cat(
            [cut_windows(self.mtcnn.pixels(i, "cpu"), own, side) for i, own in pairs]
        )
        overlaps = box_iou(windows, squares).diagonal()
        labelled = _labelled(pixels, windows, overlaps, faces.boxes, faces.points)
        parts = [Windows(*(column.to(self.device) for column in labelled))]
        for mined in self._mined[index]:
            rows = torch.randint(
                len(mined.pixels), (round(_MINED_SHARES[index] * len(batch.images)),)
            )
            parts.append(mined.take(rows))
        return Windows.join(parts)

    def _mine(self) -> None:
        found: list[list[Windows]] = [[], [], []]
        for choice in torch.randperm(8 * len(self.scenes))[:_SCENES_AN_EPOCH].tolist():
            turn = choice % 8 if choice % 16 < 8 else choice % 2
            picture, corners = self.scenes[choice // 8].turned(turn)
            image, boxes = self.mtcnn.pixels(picture), torch.from_numpy(corners).to(self.device)
            sides = 16 * (min(image.shape[1:]) / 16) ** torch.rand(_WINDOWS_A_SCENE // 2, 1)
            starts = torch.rand(len(sides), 2) * (
                torch.tensor([picture.width, picture.height]) - sides
            )
            first = second = random = torch.cat((starts, starts + sides), 1).to(image) + 1
            if self.epochs_done:  # Untrained nets pass everything.
                first = self.mtcnn.propose(image, DEFAULT_MIN_FACE)
                second = self.mtcnn.refine(image, first)
            tried = (torch.cat((random, first)), first, torch.cat((second, first[:4])))
            for net, windows, own in zip(self.nets, tried, found, strict=True):
                windows = windows[torch.randperm(len(windows))[:_WINDOWS_A_SCENE]]
                own.append(_in_scene(image, windows, boxes, net.side, upright=turn < 2))
        pairs = zip(found, self._mined, strict=True)
        self._mined = [[Windows.join(new + old).take(slice(_MAX_MINED))] for new, old in pairs]


def _in_scene(image: Tensor, windows: Tensor, boxes: Tensor, side: int, upright: bool) -> Windows:
    boxes = torch.cat((boxes, boxes.new_tensor([[-9, -9, -1, -1]])))
    overlaps, nearest = box_iou(windows, squared(boxes)).max(1)
    points = windows.new_full((len(windows), len(FIVE), 2), np.nan)
    every = _labelled(cut_windows(image, windows, side), windows, overlaps, boxes[nearest], points)
    return every if upright else every.take(overlaps < 0.1)


def _loss(net: Net, windows: Windows) -> Tensor:
    outputs, is_face = net(windows.pixels), windows.overlaps >= _POSITIVE
    entropy = cross_entropy(outputs.logits.flatten(1), is_face.long(), reduction="none")
    entropy = entropy[is_face | (windows.overlaps < _NEGATIVE)]
    loss = entropy.topk(round(_HARD_SHARE * len(entropy))).values.sum() / max(len(entropy), 1)
    wanted = (outputs.moves, windows.moves, 2.0), (outputs.points, windows.points, _POINT_WEIGHT)
    for found, ideal, weight in wanted:
        if found is not None:
            known = (windows.overlaps >= _PART)[:, None] & ideal.isfinite()
            misses = smooth_l1_loss(
                found.flatten(1)[known], ideal[known], reduction="sum", beta=0.01
            )
            loss = loss + weight * misses / known.sum().clamp_min(1)
    return loss
