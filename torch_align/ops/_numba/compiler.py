"""Compiling and caching kernels."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

# Everything but the assumption that no value is NaN: the bounds on indices must hold for any input.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


class _Announcer(event.Listener):
    """Says once why a first call is slow. Kernels that come from the cache raise no event."""

    has_spoken = False

    def on_start(self, started: Any) -> None:
        if not self.has_spoken and started.data["dispatcher"].__module__.startswith("torch_align"):
            self.has_spoken = True
            logging.getLogger("torch_align").warning(
                "torch_align is compiling its CPU kernels. That takes some seconds, once only."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def kernel(function: Callable[..., Any], fastmath: Any = _FAST_MATH) -> Callable[..., Any]:
    """Compile on first use. Releasing the GIL survives threads and forks; `parallel` may not."""
    compiled = numba.njit(nogil=True, fastmath=fastmath, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # A read-only install may have nowhere to cache.
        compiled.enable_caching()
    return compiled


def exact_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose arithmetic is done just as it is written."""
    return kernel(function, fastmath=False)
