"""The patch experts of a constrained local model (CLM)."""

import torch
from torch import Tensor, nn

from torch_align.geometry.similarity import fit_similarity
from torch_align.models.features.patches import standardised
from torch_align.models.registry import register
from torch_align.ops import Pyramid, sample_patches
from torch_align.ops.sampling import check_patch


@register
class PatchExperts(nn.Module):
    """For each of some points, a linear SVM on its normalised patch, and a logistic calibration.

    Args:
        points: The names of the points.
        window: The side of a patch, in sizes of the reference face.
        samples: Its side in pixels.

    Attributes:
        weight, bias: (P, samples²) and (P,) the SVMs.
        gain, shift: (P,) from an SVM's margin to the logit that its point is in place.
        votes, prior: (P,) and () from those chances to the logit of the view's fitness.
    """

    def __init__(self, points: list[str], window: float = 0.25, samples: int = 15) -> None:
        super().__init__()
        check_patch(window, samples)
        self.points, self.window, self.samples = list(points), window, samples
        count = len(self.points)
        self.weight = nn.Parameter(torch.zeros(count, samples**2))
        self.bias, self.shift = nn.Parameter(torch.zeros(count)), nn.Parameter(torch.zeros(count))
        self.gain, self.votes = nn.Parameter(torch.ones(count)), nn.Parameter(torch.ones(count))
        self.prior = nn.Parameter(torch.zeros(()))

    def read(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor, centres: Tensor) -> Tensor:
        """The (B, P, samples²) patches at (B, P, 2) centres, turned and scaled with the shapes."""
        step = (reference.amax(0) - reference.amin(0)).max() * self.window / self.samples
        axis = fit_similarity(reference.expand_as(shapes), shapes).axis * step
        patches = sample_patches(pyramid, centres, axis, self.samples)
        return standardised(patches.flatten(1, 2)).mT

    def margins(self, patches: Tensor) -> Tensor:
        """The SVMs' (B, P) outputs for (B, P, samples²) patches."""
        return (patches * self.weight).sum(2) + self.bias

    def forward(self, patches: Tensor) -> Tensor:
        """(B, P) logits that each point is in place."""
        return self.margins(patches) * self.gain + self.shift

    def evidence(self, logits: Tensor) -> Tensor:
        """The (B,) logit of the fitness: a weighted sum of the points' chances."""
        return (logits.sigmoid() - 0.5) @ self.votes + self.prior

    def fitness(self, logits: Tensor) -> Tensor:
        """How well the view fits, (B,) in [0, 1], from the points' (B, P) logits."""
        return self.evidence(logits).sigmoid()
