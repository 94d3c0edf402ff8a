"""MTCNN's published weights, as the facenet-pytorch package keeps them."""

import zipfile
from pathlib import Path

import torch

from torch_align.formats.model_file import ModelFileError
from torch_align.formats.old_torch_file import read_old_state
from torch_align.models import MTCNN

_NETS = ("pnet", "rnet", "onet")


def holds_published_mtcnn(folder: Path) -> bool:
    return any((folder / f"{name}.pt").is_file() for name in _NETS)


def read_published_mtcnn(folder: Path) -> MTCNN:
    """The model in a folder's pnet.pt, rnet.pt and onet.pt. Only tensors are read from them."""
    with torch.random.fork_rng(devices=[]):
        model = MTCNN(colour=True)
    for name in _NETS:
        if not (path := folder / f"{name}.pt").is_file():
            raise FileNotFoundError(f"{path}: no such file")
        try:
            if zipfile.is_zipfile(path):
                state = torch.load(path, "cpu", weights_only=True)
            else:
                state = read_old_state(path.read_bytes())
            model.get_submodule(name).load_state_dict(state)
        except Exception:  # Unpickling raises all kinds, and its message advises running code.
            cause = "it is damaged, or holds something other than that net's tensors"
            raise ModelFileError(f"{path}: cannot be opened as MTCNN's {name}: {cause}") from None
    return model.eval()
