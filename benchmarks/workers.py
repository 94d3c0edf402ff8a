"""Busy worker processes, one a core: the default thread settings against one thread each."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import numpy as np
import torch
from common import print_header, print_row
from matplotlib.cbook import get_sample_data
from PIL import Image

import torch_align

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def work(together: Barrier, seconds: float) -> dict[str, tuple[float, float]]:
    """Each job's milliseconds a call: by the clock, and of CPU time in all threads."""
    photo = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    scene, tensor = np.tile(photo, (1, 2, 1)), torch.tensor(photo).permute(2, 0, 1)[None] / 255
    aligner, accurate = torch_align.load("face68"), torch_align.load("face68_accurate")
    learner, tracker, face = torch_align.load("face68"), aligner.tracker(), aligner.predict(photo)
    jobs = {
        "a picture": lambda: aligner.predict(scene),
        "a picture, `face68_accurate`": lambda: accurate.predict(scene),
        "a list of 8 pictures": lambda: aligner.predict([scene] * 8),
        "64 boxes": lambda: aligner.predict(photo, face.boxes.expand(64, 4)),
        "a tracked frame": lambda: tracker(scene),
        "an FFHQ crop": lambda: torch_align.crop_faces(photo, face, "ffhq"),
        "`forward`, with gradients": lambda: aligner(tensor.requires_grad_(), face.boxes),
        "an update on 8 faces": lambda: learner.update([photo] * 8, face.points.expand(8, -1, -1)),
    }
    times = {}
    for name, job in jobs.items():
        job()
        together.wait()
        calls, start, cpu_start = 0, time.perf_counter(), time.process_time()
        while time.perf_counter() < start + seconds:
            job()
            calls += 1
        spent = time.perf_counter() - start, time.process_time() - cpu_start
        times[name] = 1000 * spent[0] / calls, 1000 * spent[1] / calls
    return times


def measure(workers: int, seconds: float, one_thread: bool) -> dict[str, np.ndarray]:
    for variable in THREAD_VARIABLES:
        os.environ.pop(variable, None)
    if one_thread:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        together = manager.Barrier(workers, timeout=600)
        results = list(pool.map(work, [together] * workers, [seconds] * workers))
    return {name: np.mean([times[name] for times in results], 0) for name in results[0]}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--workers", type=int, default=os.cpu_count())
    options.add_argument("--seconds", type=float, default=3, help="for each job")
    arguments = options.parse_args()
    default, single = (measure(arguments.workers, arguments.seconds, one) for one in (False, True))
    print_header("ms a call", "default", "one thread each", "ratio", "ratio of CPU time")
    for name in default:
        print_row(name, default[name][0], single[name][0], *default[name] / single[name])


if __name__ == "__main__":
    main()
