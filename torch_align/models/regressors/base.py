"""The base of all that turns features into a step."""

from torch import Tensor, nn

from torch_align.models.features.base import Features
from torch_align.models.part import Part, Tuning
from torch_align.models.registry import register
from torch_align.models.regressors.memory import Memory

# A stage's steps are about this share of its window, and R's learning rate is scaled to match.
STEP_PER_WINDOW = 0.05


class Regressor(Part):
    """From a stage's features to a step. Subclass it, with `build` and `forward`.

    Attributes:
        updatable: Whether updates change it. Training then keeps statistics of its features.
        memory: Those statistics, once it is in a cascade; None if it takes no updates.

    Examples:
        >>> import torch_align
        >>> @torch_align.register
        ... class Dense(torch_align.Regressor):
        ...     def build(self, features):
        ...         self.layer = nn.Linear(features.length, 2 * features.landmarks)
        ...
        ...     def forward(self, features):
        ...         return self.layer(features)
        >>> stage = torch_align.Stage(torch_align.HOG(window=80), Dense())
        >>> torch_align.Cascade("five", [stage]).stages[0].regressor.layer.out_features
        10
    """

    updatable = True
    # Whether it is R alone, which least squares solves.
    is_linear = False
    # The count of its outputs, if they are not a step.
    outputs: int | None = None
    memory: Memory | None
    built_sizes: list[object] | None = None

    def build(self, features: Features) -> None:
        """Make the layers. The cascade calls it once.

        Args:
            features: The stage's, whose `length` is D and whose `landmarks` is L.
        """

    def forward(self, features: Tensor) -> Tensor:
        """Regress the step.

        Args:
            features: (B, D)

        Returns:
            (B, 2 L) x and y of each point's step, in reference-face pixels.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    @property
    def output_layer(self) -> nn.Module | None:
        """R, the layer that gives the step in pixels: by default the last `nn.Linear`, if any."""
        return next((m for m in [*self.modules()][::-1] if isinstance(m, nn.Linear)), None)

    def embed(self, features: Tensor) -> Tensor | None:
        """The inputs of `output_layer` for (B, D) features, so that ΔR can solve it; or None."""
        return None

    def tuning(self, window: float) -> dict[nn.Parameter, Tuning]:
        found = super().tuning(window)
        for parameter in () if self.output_layer is None else self.output_layer.parameters():
            found[parameter] = Tuning(STEP_PER_WINDOW * window, found[parameter].decays)
        return found


@register
class ModuleRegressor(Regressor):
    """A plain `nn.Module` as a stage's regressor."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def build(self, features: Features) -> None:
        if callable(build := getattr(self.module, "build", None)):
            build(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.module(features)
