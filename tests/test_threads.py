"""Our calls start none of OpenMP's threads, and leave the user's settings as they were."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torch_align.threads import map_ahead, map_threads, own_threads, thread_count, users_threads


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def counts(_=None):
    """The calling thread's count, by PyTorch, OpenMP and MKL."""
    report = torch.__config__.parallel_info()
    return tuple(map(int, re.findall(r"(?:get_num|get_max)_threads\(\) : (\d+)", report)))


def test_only_the_calling_thread_changes_and_only_for_the_block():
    users = counts()
    with ThreadPoolExecutor(1) as earlier, ThreadPoolExecutor(1) as later:
        earlier.submit(counts).result()
        with pytest.raises(KeyboardInterrupt), own_threads():
            with own_threads():
                assert set(counts()) == {1}
            assert set(counts()) == {1}
            assert earlier.submit(counts).result() == later.submit(counts).result() == users
            raise KeyboardInterrupt
    assert counts() == users
    assert torch.get_num_threads() == 3


def test_a_thread_that_has_not_used_pytorch_yet_is_limited_too():
    def work():
        with own_threads():
            torch.ones(100_000).sum()
            inside = set(counts())
        return inside, counts()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == ({1}, counts())


@pytest.mark.parametrize("spread", [map_threads, map_ahead])
def test_work_is_shared_by_the_users_count_and_workers_start_no_more(spread):
    together = threading.Barrier(3, timeout=60)

    def work(item):
        together.wait()
        return item, thread_count(), max(counts())

    with own_threads():
        assert list(spread(work, range(6))) == [(item, 1, 1) for item in range(6)]


def test_a_users_function_gets_the_users_count():
    users = counts()
    with own_threads():
        with users_threads():
            assert counts() == users
            with own_threads():
                assert set(counts()) == {1}
        assert (set(counts()), thread_count()) == ({1}, 3)
