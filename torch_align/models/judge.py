"""A second look at a finished fit: is it on a face, and is it good?"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.models.cascade import Cascade
from torch_align.models.features.hog import HOG
from torch_align.models.kernel_plan import VERDICTS, views
from torch_align.models.regressors.network import Network
from torch_align.models.stage import Stage
from torch_align.ops import Pyramid
from torch_align.ops._numba import cascade as kernels

# The columns of a judge's logits.
GOOD, FACE = range(VERDICTS)


class _Reader(Cascade):
    """One stage whose output is no step. Being a cascade, it has a pyramid and kernels."""

    judges = True


class Judge(nn.Module):
    """A small network over HOG at the points, which `JudgeFit` trains and calibrates.

    Args:
        scheme: What the points mean, or a built-in scheme's name.
        window: The side of each patch, in pixels of a 400-pixel face.
        points: As for `HOG`.
        channels: What each patch is reduced to.
        hidden: The width of the layer that joins them.
    """

    def __init__(
        self,
        scheme: Scheme | str,
        window: float = 100.0,
        points: list[int] | int = 16,
        channels: int = 16,
        hidden: int = 64,
    ) -> None:
        super().__init__()
        self.scheme = get_scheme(scheme)
        self._settings = {
            "window": window,
            "points": points,
            "channels": channels,
            "hidden": hidden,
        }
        network = Network([channels], [hidden], outputs=VERDICTS)
        self.reader = _Reader(scheme, [Stage(HOG(window, points=points), network)])

    @property
    def network(self) -> Network:
        return self.reader.stages[0].regressor

    def features(self, pyramid: Pyramid, shapes: Tensor) -> Tensor:
        return self.reader.stages[0].features(pyramid, shapes, self.reader.reference)

    def forward(self, pyramid: Pyramid, shapes: Tensor) -> Tensor:
        """(B, 2) logits of (B, L, 2) shapes: that the fit is good if on a face, and that it is."""
        if arguments := self.kernel_arguments(pyramid.pixels, shapes):
            pyramid.check_shapes(shapes, len(self.scheme))
            out = np.empty((len(shapes), VERDICTS), np.float32)
            kernels.judge_shapes(*views(*pyramid[:2], shapes.contiguous()), *arguments, out)
            return torch.from_numpy(out)
        return self.network(self.features(pyramid, shapes))

    def kernel_arguments(self, *inputs: Tensor) -> tuple[Array, Any] | None:
        plan = self._modules["reader"].plan(inputs)  # type: ignore[operator, union-attr]
        return plan and plan.whole

    def config(self) -> dict[str, Any]:
        return {"scheme": self.scheme, **self._settings}


def chance_of_good_fit(logits: Array) -> Array:
    """A judge's (B, 2) logits as (B,) scores."""
    chances = np.tanh(logits / 2) + 1  # Twice the sigmoid, and it cannot overflow.
    return chances[:, GOOD] * chances[:, FACE] / 4
