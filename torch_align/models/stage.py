"""One step of a cascade: fit the FPT, read features through it, regress a step, map it back."""

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from torch_align.geometry.similarity import inverse_axis, turned
from torch_align.models.features.base import Features
from torch_align.models.features.hog import HOG
from torch_align.models.part import Tuning, check_range
from torch_align.models.plan_cache import is_unmodified
from torch_align.models.registry import keeping_arguments, register
from torch_align.models.regressors.base import ModuleRegressor, Regressor
from torch_align.models.regressors.linear import Linear
from torch_align.models.regressors.memory import Memory
from torch_align.ops import Pyramid
from torch_align.ops.plans import KernelArguments

# The statistics for updates are made from a matrix with this many rows and columns.
_MAX_REMEMBERED_FEATURES = 16_384
# A regressor may have no weights, and then a model file's size puts no bound on its features.
_MAX_FEATURES = 2**24


@register
class Stage(nn.Module):
    """Features, and the regressor that turns them into a move of the shape.

    Args:
        features: Any `Features`. In a config, one without a `class_path` is `HOG`.
        regressor: Any `Regressor`, or a plain module from (B, D) features to a (B, 2 L) step in
            the reference frame. In a config, one without a `class_path` is `Linear`.

    Examples:
        >>> from torch_align import Cascade
        >>> mlp = nn.Sequential(nn.LazyLinear(32), nn.GELU(), nn.Linear(32, 10))
        >>> len(Cascade("five", [Stage(HOG(window=200), Linear()), Stage(HOG(100), mlp)]).stages)
        2
    """

    # The count of the regressor's outputs, if they are not a step.
    outputs: int | None = None

    def __init__(self, features: HOG | Features, regressor: Linear | nn.Module) -> None:
        super().__init__()
        if not isinstance(features, Features):
            raise TypeError(f"features must subclass torch_align.Features, not {type(features)}")
        if not isinstance(regressor, nn.Module):
            raise TypeError(f"regressor must be an nn.Module, not {type(regressor)}")
        self.features: Features = features
        self.regressor = (
            regressor if isinstance(regressor, Regressor) else ModuleRegressor(regressor)
        )

    def build(self, landmarks: int, reference_size: float) -> None:
        """Size the parts for a cascade of this many points."""
        features, regressor = self.features, self.regressor
        if features.is_built or regressor.is_built:
            raise ValueError("a part of this stage is already in a cascade: give it new ones")
        if regressor.outputs != self.outputs:
            raise ValueError(f"a stage gives a step: leave out outputs={regressor.outputs}")
        features.landmarks = landmarks
        with keeping_arguments(features):
            features.build(landmarks, reference_size)
        if not hasattr(features, "length"):
            name = type(features).__name__
            raise ValueError(f"{name}.build must set self.length, the count of its features")
        check_range("a stage's count of features", features.length, 0, _MAX_FEATURES)
        with keeping_arguments(regressor):
            regressor.build(features)
        if any(map(is_lazy, regressor.parameters())):
            with torch.no_grad():
                regressor.eval()(torch.zeros(2, features.length))
            regressor.train()
        has_room = regressor.is_linear or features.length <= _MAX_REMEMBERED_FEATURES
        regressor.memory = Memory(features.length) if regressor.updatable and has_room else None
        features.is_built = regressor.is_built = True
        regressor.built_sizes = self._sizes()

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """Move (B, L, 2) shapes to better ones, given their pixels and the (L, 2) reference."""
        if type(self.features) is HOG and is_unmodified(self.features):
            features, frame = self.features.read(pyramid, shapes, reference)
        else:
            features, frame = self.features(pyramid, shapes, reference), None
        _check_result(self.features, features, self.features.length)
        step = self.regressor(features)
        _check_result(self.regressor, step, reference.numel())
        frame = self.features.frame(pyramid, shapes, reference) if frame is None else frame
        return shapes + turned(step.unflatten(1, (-1, 2)), inverse_axis(frame.axis))

    def ideal_step(
        self, pyramid: Pyramid, shapes: Tensor, targets: Tensor, reference: Tensor
    ) -> Tensor:
        """The (B, 2 L) output that would move `shapes` to `targets`; NaN where those are."""
        return self.features.frame(pyramid, shapes, reference).turn(targets - shapes).flatten(1)

    def tuning(self) -> dict[nn.Parameter, Tuning]:
        """How gradient descent treats each parameter of both parts."""
        window = self.features.window
        return self.features.tuning(window) | self.regressor.tuning(window)

    def kernel_arguments(self) -> KernelArguments | None:
        """The stage as a kernel takes it. None if a subclass or a hook may change the result."""
        if not all(map(is_unmodified, self.modules())):
            return None
        features, regressor = self.features.kernel_arguments(), self.regressor.kernel_arguments()
        if features is None or regressor is None:
            return None
        # Kernels do not check their indices.
        if self._sizes() != self.regressor.built_sizes:
            raise ValueError("a regressor's weights no longer have the sizes that its stage needs")
        return (*features, *regressor)

    def _sizes(self) -> list[object]:
        weights = [v.shape for k, v in self.state_dict().items() if ".memory." not in k]
        return [self.features.length, *weights]


def _check_result(part: nn.Module, result: Tensor, length: int) -> None:
    if result.shape[1:] != (length,):
        name, shape = type(getattr(part, "module", part)).__name__, tuple(result.shape)
        raise ValueError(f"{name}.forward must give (B, {length}) here, but gave {shape}")
