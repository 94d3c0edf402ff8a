"""A second look at the finished points: are they on a face, are they good, and is each covered?"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.geometry.boxes import BoxesLike
from torch_align.geometry.faces import FACE, FIRST_POINT, GOOD
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.models.cascade import Cascade
from torch_align.models.features.hog import HOG
from torch_align.models.landmarker import Images
from torch_align.models.plan_cache import is_unmodified
from torch_align.models.registry import register
from torch_align.models.regressors.network import Network
from torch_align.models.stage import Stage
from torch_align.ops import Pyramid
from torch_align.ops.plans import HogPlan
from torch_align.ops.precision import without_autocast


class _Scoring(Stage):
    def __init__(self, features: HOG, network: Network) -> None:
        super().__init__(features, network)
        self.outputs = network.outputs


@register
class Judge(nn.Module):
    """A small network over HOG at the points, which `JudgeFit` trains and calibrates.

    Args:
        scheme: What the points mean, or a built-in scheme's name.
        window: The side of each patch, in pixels of a 400-pixel face.
        points: As for `HOG`.
        channels: What each patch is reduced to.
        hidden: The width of the layer that joins them.
        each_point: Also give each point's expected error, and its chance of being covered.

    Examples:
        >>> import torch_align
        >>> judge, box = torch_align.load("face68").judge, [[8, 8, 56, 56]]
        >>> judge(judge.pyramid(torch.rand(1, 3, 64, 64), box), 64 * torch.rand(1, 68, 2)).shape
        torch.Size([1, 138])
    """

    def __init__(
        self,
        scheme: Scheme | str,
        window: float = 100.0,
        points: list[int] | int = 16,
        channels: int = 16,
        hidden: int = 64,
        each_point: bool = True,
    ) -> None:
        super().__init__()
        self.scheme = get_scheme(scheme)
        self.outputs = FIRST_POINT + 2 * len(self.scheme) * each_point
        network = Network([channels], [hidden], outputs=self.outputs)
        stage = _Scoring(HOG(window, points=points), network)
        # As a cascade of one stage, it has a reference face, a pyramid and a plan for the kernels.
        self.reader = Cascade(scheme, [stage])

    @property
    def network(self) -> Network:
        """From (B, D) `features` to (B, K) logits."""
        return cast(Network, self.reader.stages[0].regressor)

    def pyramid(self, images: Images, boxes: BoxesLike) -> Pyramid:
        """The pixels that it reads, where the landmarker has none to share."""
        return self.reader.pyramid(images, boxes)

    def features(self, pyramid: Pyramid, shapes: Tensor) -> Tensor:
        """The network's (B, D) inputs at (B, L, 2) shapes."""
        return self.reader.stages[0].features(pyramid, shapes, self.reader.reference)

    def forward(self, pyramid: Pyramid, shapes: Tensor) -> Tensor:
        """(B, K) logits of (B, L, 2) shapes: that they are good if on a face, and that they are.

        With `each_point`, those of `geometry.faces.point_columns` follow.
        """
        if plan := self.plan(pyramid.pixels, shapes):
            pyramid.check_shapes(shapes, len(self.scheme))
            return torch.from_numpy(plan.outputs(pyramid, shapes.contiguous().numpy(force=True)))
        with without_autocast(shapes.device):
            return self.network(self.features(pyramid, shapes))

    def plan(self, *inputs: Tensor) -> HogPlan | None:
        """The judge as one call of a kernel, if that may do the work on these inputs."""
        plan = self.reader.plan(inputs)
        return (
            plan if isinstance(plan, HogPlan) and plan.is_one_call and is_unmodified(self) else None
        )


def scores_and_confidence(logits: Tensor) -> tuple[Tensor, Tensor]:
    """From a judge's (B, K) logits, the (B,) chances of good points on a face, and of a face."""
    # In NumPy, whose calls cost less. It is the sigmoid, in a form that cannot overflow.
    chances = np.tanh(logits.numpy(force=True).T[:FIRST_POINT] * 0.5, order="C") * 0.5 + 0.5
    return torch.from_numpy(chances[GOOD] * chances[FACE]), torch.from_numpy(chances[FACE])
