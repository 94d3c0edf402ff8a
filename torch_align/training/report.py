"""TensorBoard's view of a validation run: errors by stage, their curve, and overlays."""

from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from torch_align.geometry.schemes import Scheme
from torch_align.images.drawing import draw_tile
from torch_align.solvers.batch import Batch

_SHOWN = 8


class _Face(NamedTuple):
    error: float
    image: Tensor
    points: Tensor
    labels: Tensor
    box: Tensor


class FitReport:
    """Keeps every face's errors, but the pictures of only a few."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.unscored = scheme, 0
        self._errors: list[Tensor] = []
        self._typical: list[_Face] = []
        self._worst: list[_Face] = []

    def __len__(self) -> int:
        return sum(errors.shape[1] for errors in self._errors)

    @property
    def errors(self) -> Tensor:
        """(stages + 1, N)"""
        return torch.cat(self._errors, 1)

    def add(self, batch: Batch, points: Tensor, errors: Tensor) -> None:
        """Count a batch, given its (B, L, 2) results and (stages + 1, B) errors."""
        # A face whose normaliser is not labelled has no error.
        self.unscored += int(errors[-1].isnan().sum())
        self._errors.append(errors[:, ~errors[-1].isnan()].cpu())
        faces = zip(
            errors[-1].tolist(), batch.images, points, batch.points, batch.boxes, strict=True
        )
        shown = [_Face(*face) for face in faces if not np.isnan(face[0])]
        if shown:
            median = self.errors[-1].median().item()
            self._typical = sorted(self._typical + shown, key=lambda f: abs(f.error - median))[
                :_SHOWN
            ]
            self._worst = sorted(self._worst + shown, key=lambda f: -f.error)[:_SHOWN]

    def write(
        self, writer: SummaryWriter, split: str, step: int, normaliser: str, failure: float
    ) -> None:
        """Add the figures and overlays under `split`, with a line at the `failure` threshold."""
        errors, label = self.errors, f"NME (% of {normaliser})"
        by_stage = Figure(figsize=(5, 3.5), layout="constrained")
        axes = by_stage.subplots()
        axes.plot(errors.mean(1), marker="o")
        axes.set(xlabel="stage", ylabel=label, xticks=range(len(errors)), ylim=(0, None))
        writer.add_figure(f"{split}/error_by_stage", by_stage, step, close=False)

        curve = Figure(figsize=(5, 3.5), layout="constrained")
        axes = curve.subplots()
        axes.ecdf(errors[-1])
        axes.set(xlabel=label, ylabel="share of faces", xlim=(0, 1.5 * failure), ylim=(0, 1))
        axes.axvline(failure, color="grey", linestyle=":")
        writer.add_figure(f"{split}/cumulative_error", curve, step, close=False)

        for name, shown in (("typical", self._typical), ("worst", self._worst)):
            tiles = [
                draw_tile(
                    face.image, face.box, face.points, face.labels, self.scheme, f"{face.error:.1f}"
                )
                for face in shown
            ]
            writer.add_image(f"{split}/{name}_faces", np.hstack(tiles), step, dataformats="HWC")
