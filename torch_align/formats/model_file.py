"""The model file: safetensors, with the architecture and the card as JSON in its metadata.

Loading builds only the classes in `_CLASSES`, so a file cannot run code.
"""

import hashlib
import json
import math
import operator
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torch_align import models
from torch_align.files import write_atomically
from torch_align.geometry.schemes import Scheme
from torch_align.threads import survive_fork

FORMAT_VERSION = 1
WEIGHTS = Path(__file__).parent.parent / "weights"

_KEY = "torch_align"
_CLASSES: dict[str, Any] = {name: getattr(models, name) for name in models.__all__}
_CLASSES["Scheme"] = Scheme
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.randn, torch.eye)
# For a ResNet's layers that are built and then dropped; and what any tensor counts as besides.
_SPARE_ELEMENTS, _TENSOR_COST = 64_000_000, 1000
_MISFIT = "its weights do not fit its architecture"


class ModelFileError(ValueError):
    """A file is not a model that this version can open."""


@dataclass
class ModelCard:
    """What a model file says of itself.

    Attributes:
        description: What it is, and whose data it was trained on.
        licence: The terms of use of the weights.
        recipe: The configuration that trained it.
        figures: What it scored when it was trained.
        updates: The settings of each update since.
    """

    description: str = ""
    licence: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    updates: list[dict[str, Any]] = field(default_factory=list)

    def updated(self, settings: dict[str, Any]) -> "ModelCard":
        """The card after one more update. The licence carries over."""
        return replace(self, updates=[*self.updates, settings])


def check_destination(path: str | os.PathLike[str], option: str) -> None:
    """Refuse now what would otherwise fail after the training, and waste it."""
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"{option} must be a .safetensors file, not {path}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK):
        raise PermissionError(f"{path}: cannot be written")


def write_model(path: str | os.PathLike[str], parts: dict[str, nn.Module], card: ModelCard) -> None:
    """Save named modules and their card, atomically."""
    state = nn.ModuleDict(parts).state_dict()
    tensors = {name: _narrowed(tensor.cpu()).contiguous().clone() for name, tensor in state.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{path}: not saved, because {name} has NaN or infinite values")
    header = {
        "format": FORMAT_VERSION,
        "parts": {name: _describe(part) for name, part in parts.items()},
        "card": asdict(card),
        "sha256": _digest(tensors),
    }
    write_atomically(path, safetensors.torch.save(tensors, {_KEY: json.dumps(header)}))


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], ModelCard]:
    """The named modules of a file, in float32 on the CPU and in evaluation mode, and its card."""
    survive_fork()
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "null"))
            if header is None:
                raise ValueError("its metadata names no architecture")
            if header["format"] > FORMAT_VERSION:
                raise ValueError(f"its format, {header['format']}, needs a newer torch_align")
            # Copied, so that the model outlives a change to the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(tensors):
            raise ValueError("its weights are damaged")
        return dict(_assemble(header["parts"], tensors).items()), ModelCard(**header["card"])
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise ModelFileError(f"{path}: cannot be opened as a torch_align model: {error}") from error


class _Allowance(TorchFunctionMode):
    """Stops a small file from claiming huge layers, before their memory is taken.

    Building on the meta device would too, but imports a second's worth of PyTorch.
    """

    def __init__(self, elements: int) -> None:
        super().__init__()
        self.left = elements

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _FACTORIES:
            sides = args[0] if len(args) == 1 and not isinstance(args[0], int) else args
            self.left -= _TENSOR_COST + abs(math.prod(map(operator.index, sides)))
            if self.left < 0:
                raise ValueError(_MISFIT)
        return function(*args, **kwargs or {})


def _assemble(descriptions: dict[str, Any], tensors: dict[str, Tensor]) -> nn.ModuleDict:
    allowance = _Allowance(_SPARE_ELEMENTS + sum(tensor.numel() for tensor in tensors.values()))
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), allowance:
        parts = nn.ModuleDict({name: _build(part) for name, part in descriptions.items()})
    shapes = {name: tensor.shape for name, tensor in parts.state_dict().items()}
    # A memory takes the rank that the file gives it, and checks the rest as it loads.
    if shapes != {name: value.shape for name, value in tensors.items() if ".memory." not in name}:
        raise ValueError(_MISFIT)
    parts.load_state_dict(tensors)
    return parts.float().eval()


def _narrowed(tensor: Tensor) -> Tensor:
    """In 16 bits, if that loses nothing."""
    exact = tensor.dtype == torch.float32 and tensor.half().float().equal(tensor)
    return tensor.half() if exact else tensor


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if not isinstance(value, nn.Module | Scheme):
        return value
    name = type(value).__name__
    if _CLASSES.get(name) is not type(value):
        raise TypeError(f"a model file cannot hold a {name}: save its state_dict yourself")
    arguments = asdict(value) if isinstance(value, Scheme) else value.config()  # type: ignore[operator]
    return {"class": name, "arguments": {key: _describe(item) for key, item in arguments.items()}}


def _build(value: Any) -> Any:
    if isinstance(value, list):
        return [_build(item) for item in value]
    if not (isinstance(value, dict) and isinstance(value.get("class"), str)):
        return value
    if value["class"] not in _CLASSES:
        raise ValueError(f"this version has no {value['class']!r}")
    return _CLASSES[value["class"]](**{k: _build(item) for k, item in value["arguments"].items()})
