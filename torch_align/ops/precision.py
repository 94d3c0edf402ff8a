"""Keeping autocast away from pixel positions, which 16 bits cannot hold."""

from contextlib import AbstractContextManager, nullcontext

import torch


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """A context in which operators on the device keep their inputs' precision."""
    kind = device.type
    # Entering the real one takes a twentieth of a face's time.
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()
