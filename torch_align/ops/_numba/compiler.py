"""Compiling and caching kernels."""

import contextlib
import logging
import pickle
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import caching, event, serialize

# Everything but the assumption that no value is NaN: the bounds on indices must hold for any input.
_FAST_MATH = frozenset({"nsz", "arcp", "contract", "afn", "reassoc"})


@cache
def _say_once(message: str) -> None:
    logging.getLogger("torch_align").warning(message)


class _Announcer(event.Listener):
    """Says why a first call is slow. Kernels that come from the cache raise no event."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].__module__.startswith("torch_align"):
            _say_once(
                "torch_align is compiling its CPU kernels. That takes some seconds, once only."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


class _CheckedFiles(caching.IndexDataCacheFile):
    """Numba's cache files, but whatever is wrong with them only costs a compilation.

    Each entry carries a checksum, since damaged machine code would crash. It also says what it
    was compiled from: after a failed write or a race, the index can point at another entry.
    """

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # Unpickling raises all kinds.
            checksum, content = super().load(key)
            if checksum == zlib.crc32(content):
                *origin, code = pickle.loads(content)
                if origin == [numba.__version__, self._source_stamp, key]:
                    return code
        return None

    def save(self, key: object, code: object) -> None:
        content = serialize.dumps((numba.__version__, self._source_stamp, key, code))
        entry = zlib.crc32(content), content
        try:
            super().save(key, entry)
        except Exception:  # The index may be damaged: start a new one.
            self.flush()
            super().save(key, entry)


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        name, stamp = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _say_once(
                f"torch_align cannot keep its kernels in {self.cache_path} ({error.strerror}), so "
                "the next run compiles them again. Set NUMBA_CACHE_DIR to a folder with room."
            )


def kernel(function: Callable[..., Any], exact: bool = False) -> Callable[..., Any]:
    """Compile on first use. Releasing the GIL survives threads and forks; `parallel` may not."""
    fastmath = False if exact else set(_FAST_MATH)
    compiled: Any = numba.njit(nogil=True, fastmath=fastmath, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # A read-only install may have nowhere to cache.
        compiled._cache = _Cache(function)  # As `enable_caching` does, which takes no class.
    return compiled


def exact_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose arithmetic is done just as it is written."""
    return kernel(function, exact=True)
