"""Predicting with a model that its owner has left in training mode."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from torch import nn

_lock = threading.Lock()
# The modules that are in evaluation mode only for now, with the count of calls that need them so.
_borrowed = Counter[nn.Module]()


def evaluating(*models: nn.Module | None) -> AbstractContextManager[None]:
    """A block without dropout or changes to batch statistics, after which the modes are back."""
    for model in models:
        if _borrowed or (model is not None and model.training):
            return _evaluating(models)
    return nullcontext()


@contextmanager
def _evaluating(models: tuple[nn.Module | None, ...]) -> Iterator[None]:
    with _lock:
        modules = {m for model in models if model is not None for m in model.modules()}
        modules = {module for module in modules if module.training or module in _borrowed}
        _borrowed.update(modules)
        for module in modules:
            module.training = False
    try:
        yield
    finally:
        with _lock:
            _borrowed.subtract(modules)
            for module in (module for module in modules if not _borrowed[module]):
                module.training = True
                del _borrowed[module]
