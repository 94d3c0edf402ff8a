"""Spreading work that releases the GIL over PyTorch's thread count."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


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
