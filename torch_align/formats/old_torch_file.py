"""Float32 weights in the layout from before PyTorch 1.6, which 2.16 no longer reads safely.

It is three pickles of versions, one of the state, one of its storages' keys, and then each storage.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor


class _DataOnly(pickle.Unpickler):
    """Builds only plain data. A tensor becomes its storage's key, offset, size and strides."""

    def find_class(self, module: str, name: str) -> Any:
        return {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch", "FloatStorage"): None,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *arguments: arguments[:4],
        }[module, name]

    def persistent_load(self, storage: Any) -> Any:
        return storage[2]


def read_old_state(content: bytes) -> dict[str, Tensor]:
    """The named tensors. A file with anything else in it raises an error of any kind."""
    file, storages = io.BytesIO(content), {}
    *_, state, keys = (_DataOnly(file).load() for _ in range(5))
    for key in keys:
        count = int.from_bytes(file.read(8), "little")
        storages[key] = torch.tensor(np.frombuffer(file.read(4 * count), "<f4", count))
    return {
        name: storages[key].as_strided(size, strides, offset)
        for name, (key, offset, size, strides) in state.items()
    }
