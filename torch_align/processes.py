"""Combining what the processes of a distributed run have seen. Alone, these change nothing."""

from typing import TypeVar

from torch import Tensor, distributed

Item = TypeVar("Item")


def process_count() -> int:
    return (
        distributed.get_world_size()
        if distributed.is_available() and distributed.is_initialized()
        else 1
    )


def sum_in_place(*tensors: Tensor) -> None:
    """Give every process the sums over all."""
    for tensor in tensors if process_count() > 1 else ():
        distributed.all_reduce(tensor)


def gather(item: Item) -> list[Item]:
    """Every process's item, by rank."""
    items = [item] * process_count()
    if len(items) > 1:
        distributed.all_gather_object(items, item)
    return items
