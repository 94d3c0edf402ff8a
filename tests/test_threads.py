"""Our calls start none of OpenMP's threads, and leave the user's settings as they were."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import pytest
import torch

import torch_align
from torch_align.threads import map_ahead, map_threads, own_threads, thread_count, users_threads


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(3)
    cv2.setNumThreads(1)  # Its threads would be counted as OpenMP's.
    yield
    torch.set_num_threads(before[0])
    cv2.setNumThreads(before[1])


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


TASKS = Path("/proc/self/task")


def starts_openmp(call, patience=5):
    """OpenMP keeps a team of threads alive for each thread that has used it."""

    def work():
        before = set(TASKS.iterdir())
        call()
        deadline = time.monotonic() + patience  # A joined thread takes a moment to go.
        while (started := set(TASKS.iterdir()) - before) and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(started)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.skipif(not TASKS.is_dir(), reason="threads are counted through Linux's /proc")
def test_no_public_call_starts_openmp(aligner, photo, photo_face, tmp_path):
    images = (torch.tensor(photo).permute(2, 0, 1)[None] / 255).requires_grad_()
    points, boxes = photo_face.points, photo_face.boxes
    half = images[0].detach().bfloat16()
    assert starts_openmp(lambda: torch.ones(1_000_000).sum(), patience=0)
    learner = torch_align.load("face5")
    calls = {
        "load": torch_align.load,
        "load_detector": torch_align.load_detector,
        "save": lambda: aligner.save(tmp_path / "model.safetensors"),
        "detect": lambda: aligner.detect(photo),
        "predict": lambda: aligner.predict(photo).pose,
        "a tensor": lambda: aligner.predict(half),
        "a list": lambda: aligner.predict([photo] * 2, [None, boxes.expand(20, 4)]),
        "a transformer": lambda: torch_align.load("face68_accurate").predict(photo, boxes),
        "MTCNN": lambda: torch_align.load("mtcnn").predict(photo, min_face=150),
        "track": lambda: list(aligner.track([photo] * 2)),
        "crop_faces": lambda: torch_align.crop_faces(photo, photo_face, "ffhq"),
        "forward": lambda: aligner(images, boxes),
        "loss": lambda: torch_align.LandmarkLoss(aligner)(images, points, boxes),
        "update": lambda: learner.update([photo], points, remember=False),
    }
    assert [name for name, call in calls.items() if starts_openmp(call)] == []
    assert torch.get_num_threads() == 3
