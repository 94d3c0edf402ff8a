"""The base of all that a stage can read."""

from torch import Tensor

from torch_align.geometry.similarity import Similarity, fit_similarity, inverse_axis
from torch_align.models.part import Part
from torch_align.ops import Pyramid, sample_patches
from torch_align.ops.sampling import check_patch


class Features(Part):
    """What a stage reads around the current shape. Subclass it, with `build` and `forward`.

    Args:
        window: The side of a patch, in reference-face pixels; the face is 400 across.
        samples: Its side in samples. With `window`, it sets the resolution that the cascade
            prepares.

    Attributes:
        landmarks: L, the count of points, once it is in a cascade.
        length: D, the count of features, which `build` sets; at most 2**24.

    Examples:
        >>> import torch_align
        >>> @torch_align.register
        ... class Brightness(torch_align.Features):
        ...     def build(self, landmarks, reference_size):
        ...         self.length = landmarks
        ...
        ...     def forward(self, pyramid, shapes, reference):
        ...         return self.patches(pyramid, shapes, reference).mean((2, 3))
        >>> stage = torch_align.Stage(Brightness(window=80), torch_align.Linear())
        >>> torch_align.Cascade("five", [stage]).stages[0].regressor.weight.shape
        torch.Size([10, 5])
    """

    # What the cascade has to hand to `forward`.
    source: type = Pyramid
    landmarks: int
    length: int

    def __init__(self, window: float = 100.0, samples: int = 12) -> None:
        super().__init__()
        check_patch(window, samples)
        self.window, self.samples = float(window), samples

    @property
    def step(self) -> float:
        """The distance between samples, in reference-face pixels."""
        return self.window / self.samples

    def build(self, landmarks: int, reference_size: float) -> None:
        """Set `length`, and make any layers. The cascade calls it once.

        Args:
            landmarks: The count of points.
            reference_size: The reference face's size in pixels.
        """

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """Read the features.

        Args:
            pyramid: The pixels of B faces, for `patches`.
            shapes: (B, L, 2) the current points, in the original pictures.
            reference: (L, 2) the reference face.

        Returns:
            (B, D)
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def patches(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """An upright grey patch around each point, from `forward`'s arguments.

        Returns:
            (B, L, samples, samples) in [0, 1].
        """
        step = inverse_axis(self.frame(pyramid, shapes, reference).axis) * self.step
        return sample_patches(pyramid, shapes, step, self.samples).movedim(3, 1)

    def frame(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Similarity:
        """The map from the picture to the frame in which the stage reads and steps: the FPT."""
        return fit_similarity(shapes, reference, has_gaps=False)

    def features_near(self, reference: Tensor, count: int) -> Tensor:
        """For each point, the (L, K) indices of the features of the `count` nearest patches."""
        name = type(self).__name__
        raise ValueError(f"locality needs HOG features, not {name}: leave it at 1 for that stage")
