"""The model in a Lightning checkpoint, which is read without Lightning and without running code.

A checkpoint has a model file's header, and says where in its `state_dict` each part's weights are.
"""

import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_KEY = "torch_align"
_ZIP = b"PK\x03\x04"


def is_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Whether a file is named as one, or starts as what `torch.save` writes."""
    with Path(path).open("rb") as file:
        return Path(path).suffix == ".ckpt" or file.read(len(_ZIP)) == _ZIP


def read_checkpoint(file: IO[bytes]) -> dict[str, Any]:
    """Its contents, on the CPU."""
    start, is_zip = file.tell(), file.read(len(_ZIP)) == _ZIP
    if not is_zip:
        raise ValueError("it is not a Lightning checkpoint")
    file.seek(start)
    try:
        checkpoint = torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it holds more than tensors and plain data, and might run code") from None
    except (RuntimeError, OSError, EOFError) as error:
        raise ValueError(f"it is damaged, or no checkpoint: {error!s:.200}") from None
    if not (isinstance(checkpoint, dict) and "state_dict" in checkpoint):
        raise ValueError("it is not a Lightning checkpoint")
    return checkpoint


def put_model(
    checkpoint: dict[str, Any],
    header: dict[str, Any],
    tensors: Mapping[str, Tensor],
    places: Mapping[str, str],
) -> None:
    """Add a model's header, and those of its tensors that the `state_dict` lacks.

    `places` has the path in the LightningModule of each part that is a submodule.
    """
    paths = {name: _path_of(name, places) for name in tensors}
    checkpoint[_KEY] = {
        "header": json.dumps(header),
        "paths": {name: path for name, path in paths.items() if path},
        "tensors": {name: tensors[name] for name, path in paths.items() if not path},
    }


def put_refusal(checkpoint: dict[str, Any], cause: str) -> None:
    """Say why it has no model."""
    checkpoint[_KEY] = {"refusal": cause}


def take_model(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What `put_model` was given, with the weights that the `state_dict` has."""
    advice = "resume it with ckpt_path, or pass the model to load_from_checkpoint"
    if _KEY not in checkpoint:
        cause = "it names no architecture, as another program's or an earlier version's does"
        raise ValueError(f"{cause}. If it is from a run of yours, {advice}")
    entry, state = checkpoint[_KEY], checkpoint["state_dict"]
    if "refusal" in entry:
        raise ValueError(f"it has only weights ({entry['refusal']}). You can {advice}")
    tensors = entry["tensors"] | {name: state[path] for name, path in entry["paths"].items()}
    for name, tensor in tensors.items():
        # A tensor's size is trusted later, and a view can claim more than the file holds.
        if tensor.numel() > tensor.untyped_storage().nbytes():
            raise ValueError("its weights are damaged")
        if name in entry["paths"] and not tensor.isfinite().all():
            raise ValueError(f"{name} has NaN or infinite values")
    return json.loads(entry["header"]), tensors


def _path_of(name: str, places: Mapping[str, str]) -> str | None:
    part, _, within = name.partition(".")
    return f"{places[part]}.{within}" if part in places else None
