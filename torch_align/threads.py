"""Spreading work that releases the GIL over PyTorch's thread count."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked.set)


def survive_fork() -> None:
    """In a forked child, go down to one thread, as DataLoader workers do.

    OpenMP would otherwise wait for ever for its parent's threads.
    """
    if _forked.is_set() and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


@contextmanager
def own_threads() -> Iterator[None]:
    """The threading under which each of the library's public calls does its work."""
    survive_fork()
    yield


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """`function` of each item, in order, worked out by threads that keep only a little ahead."""
    threads = threads or torch.get_num_threads()
    if threads <= 1:
        yield from map(function, items)
        return
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order, without gradients.

    The pool lives for one call, so that none is inherited by a fork.
    """

    def run(item: Item) -> Result:
        with torch.no_grad():
            return function(item)

    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1:
        return [run(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, items))
