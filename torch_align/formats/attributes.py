"""What users' modules keep in plain attributes, which their `state_dict` leaves out.

Such as a random matrix that is not a buffer, or a threshold that was set later. Only an attribute
that a newly made module has too, and of the same kind, is saved or restored.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.models.registry import is_built_in

type Attribute = Tensor | float | str


def plain_attributes(model: nn.Module, remade: nn.Module) -> dict[str, Attribute]:
    """Those that `remade`, the same model from its constructors, may not have alike, by path."""
    found: dict[str, Attribute] = {}
    for path, module in model.named_modules():
        for name, value in () if is_built_in(type(module)) else vars(module).items():
            value = value.item() if isinstance(value, np.generic) else value
            fresh = getattr(remade.get_submodule(path), name, None)
            if name == "training" or not _are_alike(value, fresh):
                continue
            if isinstance(value, Tensor | np.ndarray):
                found[f"{path}.{name}"] = torch.as_tensor(value).detach()
            elif value != fresh:
                found[f"{path}.{name}"] = value
    return found


def restore_attributes(model: nn.Module, attributes: Mapping[str, Attribute]) -> None:
    for key, value in attributes.items():
        path, _, name = key.rpartition(".")
        module = model.get_submodule(path)
        fresh = getattr(module, name)
        if is_built_in(type(module)) or not _are_alike(value, fresh):
            raise ValueError(f"{key} is not an attribute that a file may set")
        if isinstance(value, Tensor):
            value = value.to(torch.as_tensor(fresh).dtype)
        setattr(module, name, np.asarray(value) if isinstance(fresh, np.ndarray) else value)


def _are_alike(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) and one.dtype.kind not in "biuf":
        return False
    kinds = ((Tensor, np.ndarray), (int, float), str)
    return any(isinstance(one, kind) and isinstance(other, kind) for kind in kinds)
