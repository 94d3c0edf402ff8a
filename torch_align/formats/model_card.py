"""What a model says of itself."""

import contextlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from torch_align.models.registry import describe

# Of the parts that came from a file, so that the checkpoints of a fine-tuning have it too.
LICENCES: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


@dataclass
class ModelCard:
    """What a model file says of itself.

    Attributes:
        description: What it is, and whose data it was trained on.
        licence: The terms of use of the weights.
        recipe: The configuration that trained it.
        figures: What it scored. They are dropped once its weights or settings change.
        updates: The settings of each update since its training.
    """

    description: str = ""
    licence: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    updates: list[dict[str, Any]] = field(default_factory=list)
    _measured: dict[str, int] = field(default_factory=dict, repr=False, compare=False)

    def updated(self, settings: dict[str, Any]) -> "ModelCard":
        """The card after one more update with these settings. The licence carries over."""
        return replace(self, updates=[*self.updates, settings])

    def describing(self, parts: Mapping[str, nn.Module]) -> "ModelCard":
        """This card if its figures are true of a file's named parts, or a copy without the others.

        A card's figures are taken to be true of the first parts that it describes.
        """
        subject = "landmarker" if "landmarker" in parts else "detector"
        now = {name: fingerprint(parts[name]) for name in (subject, "judge") if name in parts}
        self._measured = before = self._measured or now
        if before == now:
            return self
        is_same = before.get(subject) == now.get(subject)
        figures = {key: value for key, value in self.figures.items() if is_same and key != "judge"}
        return replace(self, figures=figures, _measured=now)

    def as_dict(self) -> dict[str, Any]:
        """The fields, for JSON."""
        return {name: value for name, value in asdict(self).items() if name != "_measured"}


def fingerprint(module: nn.Module) -> int:
    """A checksum of all that decides a module's results, whichever device it is on."""
    total = 0
    with contextlib.suppress(TypeError):  # One that is not registered has only its weights.
        total = zlib.crc32(json.dumps(describe(module)).encode())
    for name, tensor in module.state_dict().items():
        if ".memory." not in name:
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            total = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data, total)
    return total
