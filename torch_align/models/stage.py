"""One step of a cascade: fit the FPT, read features through it, regress a step, map it back."""

from typing import Any

from torch import Tensor, nn

from torch_align.models.features.hog import HOG
from torch_align.models.features.local_binary import LocalBinary
from torch_align.models.features.patches import Crop, Patches
from torch_align.models.regressors.autoencoder import AutoEncoder
from torch_align.models.regressors.convnets import FaceNets, PointNets
from torch_align.models.regressors.forest import Forest, Pixels
from torch_align.models.regressors.linear import Linear
from torch_align.models.regressors.network import Network
from torch_align.models.regressors.voting import VotingResNet
from torch_align.ops import Pyramid


class Stage(nn.Module):
    """Features, and the regressor that turns them into a move of the shape."""

    def __init__(
        self,
        features: HOG | Crop | Pixels | Patches | LocalBinary,
        regressor: Linear | Network | VotingResNet | Forest | AutoEncoder | FaceNets | PointNets,
    ) -> None:
        super().__init__()
        self.features: Any = features
        self.regressor: Any = regressor

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        if hasattr(self.regressor, "sizes") or hasattr(self.features, "length"):
            raise ValueError("a part of this stage is already in a cascade: give it new ones")
        if isinstance(self.features, Pixels) and not isinstance(self.regressor, Forest):
            raise TypeError(f"Pixels are read by a Forest, not a {type(self.regressor).__name__}")
        self.features.build(landmarks, reference_size)
        self.regressor.join(self.features)
        self.regressor.sizes = self._sizes()

    def check_sizes(self) -> None:
        """Kernels do not check their indices, so weights that were replaced are checked here."""
        if self._sizes() != getattr(self.regressor, "sizes", None):
            raise ValueError("a regressor's weights no longer have the sizes that its stage needs")

    def _sizes(self) -> list[Any]:
        weights = [v.shape for k, v in self.state_dict().items() if "memory" not in k]
        return [self.features.length, *weights]

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes to better ones, given the (L, 2) reference face."""
        step = self.regressor(self.features(pyramid, shapes, reference)).unflatten(1, (-1, 2))
        if isinstance(self.features, Pixels):  # dlib's trees step in the frame of the box.
            return shapes + step
        return shapes + self.features.frame(pyramid, shapes, reference).inverse().turn(step)

    def ideal_step(
        self, pyramid: Pyramid, shapes: Tensor, targets: Tensor, reference: Tensor
    ) -> Tensor:
        """The (B, 2 L) output that would move `shapes` to `targets`; NaN where those are."""
        return self.features.frame(pyramid, shapes, reference).turn(targets - shapes).flatten(1)

    def config(self) -> dict[str, Any]:
        return {"features": self.features, "regressor": self.regressor}
