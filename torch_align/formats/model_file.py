"""The model file: safetensors, with the architecture and the card as JSON in its metadata.

Loading builds only classes that are already registered, so a file cannot run code.
"""

import hashlib
import json
import math
import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torch_align.files import write_atomically
from torch_align.formats.attributes import plain_attributes, restore_attributes
from torch_align.formats.checkpoint import is_checkpoint, read_checkpoint, take_model
from torch_align.formats.model_card import LICENCES, ModelCard
from torch_align.models.registry import construct, describe
from torch_align.threads import own_threads

FORMAT_VERSION = 2
WEIGHTS = Path(__file__).parent.parent / "weights"

_KEY = "torch_align"
# Starts the name of a tensor that is a plain attribute.
_PLAIN = "attributes."
# Older safetensors cannot read a file without a tensor.
_NO_WEIGHTS = "no weights"
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.randn, torch.eye, torch.tensor)
# For a ResNet's layers that are built and then dropped; and what any tensor counts as besides.
_SPARE_ELEMENTS, _TENSOR_COST = 64_000_000, 1000
_MISFIT = "its weights do not fit its architecture"


class ModelFileError(ValueError):
    """A file is not a model that this version can open."""


def check_destination(path: str | os.PathLike[str], option: str) -> None:
    """Refuse now what would otherwise fail after the training, and waste it."""
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"{option} must be a .safetensors file, not {path}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK):
        raise PermissionError(f"{path}: cannot be written")


def check_saveable(parts: Mapping[str, nn.Module]) -> nn.ModuleDict:
    """The named modules as a file of them would open. Raises if it would not."""
    descriptions = json.dumps({name: describe(part) for name, part in parts.items()})
    try:
        return _assemble(json.loads(descriptions), nn.ModuleDict(parts).state_dict())
    except (ValueError, TypeError) as error:
        cause = "its constructors, given the same arguments, do not make it again"
        raise ValueError(f"the model cannot be saved, because {cause}: {error}") from error


def describe_model(
    parts: Mapping[str, nn.Module], card: ModelCard
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors from which `build_model` makes named modules and their card."""
    model = nn.ModuleDict(parts)
    attributes = plain_attributes(model, check_saveable(parts))
    plain = {_PLAIN + key: each for key, each in attributes.items() if isinstance(each, Tensor)}
    header = {
        "format": FORMAT_VERSION,
        "parts": {name: describe(part) for name, part in parts.items()},
        "attributes": {k: each for k, each in attributes.items() if not isinstance(each, Tensor)},
        "card": card.describing(parts).as_dict(),
    }
    return header, model.state_dict() | plain


def build_model(
    header: dict[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], ModelCard]:
    """The named modules, in float32 on the CPU and in evaluation mode, and their card."""
    _check_format(header)
    descriptions = _from_format_1(header["parts"]) if header["format"] == 1 else header["parts"]
    plain = {name: each for name, each in tensors.items() if name.startswith(_PLAIN)}
    state = {name: each for name, each in tensors.items() if name not in (*plain, _NO_WEIGHTS)}
    model = _assemble(descriptions, state)
    attributes = {name.removeprefix(_PLAIN): each for name, each in plain.items()}
    restore_attributes(model, attributes | header.get("attributes", {}))
    parts, card = dict(model.items()), ModelCard(**header["card"])
    LICENCES.update(dict.fromkeys(parts.values(), card.licence))
    return parts, card.describing(parts) if card.figures else card


def write_model(
    path: str | os.PathLike[str], parts: Mapping[str, nn.Module], card: ModelCard
) -> None:
    """Save named modules and their card, atomically."""
    header, state = describe_model(parts, card)
    for name, tensor in state.items():
        if not (name.startswith(_PLAIN) or tensor.isfinite().all()):
            raise ValueError(f"{path}: not saved, because {name} has NaN or infinite values")
    tensors = {name: _shortened(each.cpu()).contiguous().clone() for name, each in state.items()}
    tensors = tensors or {_NO_WEIGHTS: torch.zeros(1)}
    header["sha256"] = _digest(tensors)
    write_atomically(path, safetensors.torch.save(tensors, {_KEY: json.dumps(header)}))


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], ModelCard]:
    """As `build_model`, from a model file or a checkpoint."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    with own_threads(), opening(path):
        if not is_checkpoint(path):
            return build_model(*_read_safetensors(path))
        with Path(path).open("rb") as file:
            return build_model(*take_model(read_checkpoint(file)))


@contextmanager
def opening(name: object) -> Iterator[None]:
    """A block in which whatever is wrong with a file's contents becomes a `ModelFileError`."""
    try:
        yield
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise ModelFileError(f"{name}: cannot be opened as a torch_align model: {error}") from error


def _read_safetensors(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safetensors.safe_open(os.fspath(path), "pt") as file:
        header = json.loads((file.metadata() or {}).get(_KEY, "null"))
        if header is None:
            raise ValueError("its metadata names no architecture")
        _check_format(header)
        # Copied, so that the model outlives a change to the file.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if header["sha256"] != _digest(tensors):
        raise ValueError("its weights are damaged")
    return header, tensors


def _check_format(header: dict[str, Any]) -> None:
    if header["format"] > FORMAT_VERSION:
        raise ValueError(f"its format, {header['format']}, needs a newer torch_align")


def _from_format_1(value: Any) -> Any:
    """`Forest`'s argument `quantised` had another name, and two parts had other designs."""
    if isinstance(value, list):
        return [_from_format_1(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class") == "Forest":
        value["arguments"]["quantised"] = value["arguments"].pop("narrow")
    if value.get("class") == "Judge":
        value["arguments"]["each_point"] = False
    if value.get("class") == "FaceDetector":
        value["class"] = "SingleNetworkDetector"
    return {key: _from_format_1(item) for key, item in value.items()}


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
            sides = np.shape(args[0]) if function is torch.tensor else sides
            self.left -= _TENSOR_COST + abs(math.prod(map(operator.index, sides)))
            if self.left < 0:
                raise ValueError(_MISFIT)
        return function(*args, **kwargs or {})


def _assemble(descriptions: dict[str, Any], tensors: dict[str, Tensor]) -> nn.ModuleDict:
    allowance = _Allowance(_SPARE_ELEMENTS + sum(tensor.numel() for tensor in tensors.values()))
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), allowance:
        parts = nn.ModuleDict({name: construct(part) for name, part in descriptions.items()})
    try:
        parts.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"{_MISFIT}: {str(error).splitlines()[-1].strip():.200}") from None
    return parts.float().eval()


def _shortened(tensor: Tensor) -> Tensor:
    """In 16 bits, if that loses nothing."""
    exact = tensor.dtype == torch.float32 and tensor.half().float().equal(tensor)
    return tensor.half() if exact else tensor


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
