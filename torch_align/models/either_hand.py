"""Parts that read a shape of the other hand as if its picture were mirrored.

Mirroring a patch only permutes its histograms, so no pixel is flipped.
"""

import torch
from torch import Tensor

from torch_align.geometry.hands import hands_of, mirror_image
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.models.cascade import Cascade
from torch_align.models.features.hog import HOG
from torch_align.models.judge import Judge
from torch_align.models.registry import register
from torch_align.models.regressors.network import Network
from torch_align.models.stage import Stage
from torch_align.ops import Pyramid


@register
class EitherHandHOG(HOG):
    """The same features for an object and for its mirror image. The arguments are `HOG`'s."""

    order: Tensor
    signs: Tensor

    def __init__(
        self,
        window: float,
        cells: int = 3,
        samples: int = 12,
        points: list[int] | int | None = None,
    ) -> None:
        super().__init__(window, cells, samples, points=points)

    def build(self, landmarks: int, reference_size: float) -> None:
        super().build(landmarks, reference_size)
        texture, shape = torch.arange(self.length).tensor_split([-2 * landmarks])
        bins = (self.orientations // 2 - torch.arange(self.orientations)) % self.orientations
        order = texture.view(self.orientations, self.cells, self.cells, -1)[bins].flip(2).flatten()
        signs = torch.cat((torch.ones(len(order)), torch.tensor([-1.0, 1]).repeat(landmarks)))
        self.register_buffer("order", torch.cat((order, shape)), persistent=False)
        self.register_buffer("signs", signs, persistent=False)

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        mirrored = super().forward(pyramid, shapes, mirror_image(reference))
        plain = super().forward(pyramid, shapes, reference)
        is_plain = hands_of(shapes, reference)[..., 0] > 0
        return plain.where(is_plain, mirrored[:, self.order] * self.signs)


@register
class EitherHandStage(Stage):
    """A stage over `EitherHandHOG`, whose step is mirrored as its features were."""

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        step = self.regressor(self.features(pyramid, shapes, reference)).unflatten(1, (-1, 2))
        hands = hands_of(shapes, reference)
        return shapes + fit_similarity(shapes, reference * hands).inverse().turn(step * hands)

    def ideal_step(
        self, pyramid: Pyramid, shapes: Tensor, targets: Tensor, reference: Tensor
    ) -> Tensor:
        hands = hands_of(shapes, reference)
        return (fit_similarity(shapes, reference * hands).turn(targets - shapes) * hands).flatten(1)

    def kernel_arguments(self) -> None:
        return None


class _Scoring(EitherHandStage):
    def __init__(self, features: HOG, network: Network) -> None:
        super().__init__(features, network)
        self.outputs = network.outputs


@register
class EitherHandJudge(Judge):
    """A judge of objects of either hand. The arguments are `Judge`'s."""

    def __init__(self, scheme: Scheme | str, window: float = 100.0) -> None:
        points, channels, hidden = 16, 16, 64
        super().__init__(scheme, window, points, channels, hidden)
        network = Network([channels], [hidden], outputs=self.outputs)
        self.reader = Cascade(scheme, [_Scoring(EitherHandHOG(window, points=points), network)])
