"""Sharing a command's pictures among forked processes.

Python's own share of a small picture is so large that threads would wait for each other. The
standard library's pools outlive a parent that is killed, and can hang if a worker is.
"""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait

import cv2
import torch

# For each worker: the items that it has in hand, and how far it may get ahead of a slow one.
_IN_HAND, _AHEAD = 2, 16


def map_forked[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Generator[Result, None, None]:
    """`function` of each item, in order. Only the results are pickled. Close it if it is left."""
    context = multiprocessing.get_context("fork")
    in_hand: dict[Connection, int] = {}
    with ExitStack() as stack:
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)  # A child would wait for OpenCV's threads, which it does not inherit.
        for _ in range(workers):
            ours, theirs = context.Pipe()
            in_hand[ours] = 0
            worker = context.Process(target=_serve, args=(function, items, theirs, [*in_hand]))
            worker.start()
            theirs.close()
            stack.callback(worker.join)
            stack.callback(ours.close)
        results: dict[int, Result] = {}
        given = 0
        for index in range(len(items)):
            try:
                while index not in results:
                    while given < min(len(items), index + _AHEAD * workers):
                        connection = min(in_hand, key=in_hand.__getitem__)
                        if in_hand[connection] == _IN_HAND:
                            break
                        connection.send(given)
                        in_hand[connection] += 1
                        given += 1
                    for ready in wait(in_hand):
                        assert isinstance(ready, Connection)
                        results.update([ready.recv()])
                        in_hand[ready] -= 1
            except (EOFError, OSError):
                raise OSError("a worker process has died; did the memory run out?") from None
            yield results.pop(index)


def _serve[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    connection: Connection,
    parents: list[Connection],
) -> None:
    """Works until the parent closes its end, or dies."""
    for number in (signal.SIGINT, signal.SIGTERM):  # So that it leaves no file half written.
        signal.signal(number, signal.SIG_IGN)
    for each in parents:
        each.close()
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        while True:
            index = connection.recv()
            connection.send((index, function(items[index])))
