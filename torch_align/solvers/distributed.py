"""Combining what the processes of a distributed run have seen. Alone, these change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, distributed

_alone = ContextVar("alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """For work that is this process's own, even inside a distributed run."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def process_count() -> int:
    """How many processes share the work."""
    together = not _alone.get() and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if together else 1


def sum_in_place(*tensors: Tensor) -> None:
    """Give every process the sums over all."""
    for tensor in tensors if process_count() > 1 else ():
        distributed.all_reduce(tensor)


def gather[Item](item: Item) -> list[Item]:
    """Every process's item, by rank."""
    items = [item] * process_count()
    if len(items) > 1:
        distributed.all_gather_object(items, item)
    return items
