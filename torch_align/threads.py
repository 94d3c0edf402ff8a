"""Sharing work among threads that sleep when idle, in place of OpenMP's, which spin.

A spinning thread takes the core from the one that it waits for, so that two busy processes can
slow each other forty times over. OpenMP also waits for ever in a forked child.
"""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

import torch


def _setter(name: str) -> Callable[[int], int]:
    """A function of the libraries that PyTorch is linked to, if this build has it."""
    try:
        library = "libiomp5md.dll" if sys.platform == "win32" else torch._C.__file__
        return getattr(ctypes.PyDLL(library), name)
    except (OSError, AttributeError):
        return lambda count: 0


# These act on the calling thread alone. `torch.set_num_threads` also sets every later thread.
_set_openmp, _set_mkl = _setter("omp_set_num_threads"), _setter("MKL_Set_Num_Threads_Local")
_UNCHANGED = nullcontext()
_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked.set)


class _Local(threading.local):
    budget = 0  # Inside `own_threads`, how many threads may share the work; outside it, 0.


_local = _Local()


class _Setting:
    """Sets this thread's count for PyTorch's operators, and its budget, for a block."""

    def __init__(self, operators: int, budget: int) -> None:
        self.operators, self.budget = operators, budget

    def __enter__(self) -> None:
        # Asked first, since PyTorch sets a new thread's count when it first needs it.
        self.before = torch.get_num_threads(), _set_mkl(self.operators), _local.budget
        _set_openmp(self.operators)
        _local.budget = self.budget

    def __exit__(self, *error: object) -> None:
        openmp, mkl, _local.budget = self.before
        _set_openmp(openmp)
        _set_mkl(mkl)


def thread_count() -> int:
    """How many threads may share work: the user's `torch.get_num_threads()`, or 1 in a worker."""
    return _local.budget or torch.get_num_threads()


def threads_for(device: torch.device | str) -> int:
    """How many may share work that uses a device. Apple's MPS aborts if a second thread does."""
    return thread_count() if torch.device(device).type in ("cpu", "cuda") else 1


def own_threads() -> AbstractContextManager[None]:
    """A block in which this thread's PyTorch operators use no other thread.

    Each public call does its work in one, and shares it by `map_threads` or `map_ahead`. Blocks
    nest. A generator must not yield inside one, or its caller's code would run there.

    Examples:
        >>> with own_threads():
        ...     torch.get_num_threads()
        1
    """
    if torch.compiler.is_compiling() or _local.budget:
        return _UNCHANGED
    return _Setting(1, torch.get_num_threads())


def users_threads() -> AbstractContextManager[None]:
    """Inside `own_threads`, a block for a user's function, which gets the user's count back."""
    return _Setting(_local.budget, 0) if _local.budget and not _forked.is_set() else _UNCHANGED


def worker_pool(threads: int) -> ThreadPoolExecutor:
    """Threads that start no others. Keep it for one call only, so that no fork inherits it."""
    return ThreadPoolExecutor(threads, initializer=_Setting(1, 1).__enter__)


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """`function` of each item, in order, worked out by threads that keep only a little ahead."""
    threads = threads or thread_count()
    if threads <= 1:
        for item in items:  # `map` would take the function's StopIteration for the end.
            yield function(item)
        return
    pool, waiting = worker_pool(threads), deque[Future[Result]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], device: torch.device | str = "cpu"
) -> list[Result]:
    """`function` of each item, in order, without gradients. `device` is the one that it uses."""

    def run(item: Item) -> Result:
        with torch.no_grad():
            return function(item)

    threads = min(threads_for(device), len(items))
    if threads <= 1:
        return [run(item) for item in items]
    with worker_pool(threads) as pool:
        return list(pool.map(run, items))


def map_chunks[Result](
    function: Callable[[slice], Result], count: int, size: int, device: torch.device
) -> list[Result]:
    """`map_threads` over `count` rows: `size` at a time on the CPU, and elsewhere all at once."""
    size = size if device.type == "cpu" else max(count, 1)
    return map_threads(function, [slice(first, first + size) for first in range(0, count, size)])
