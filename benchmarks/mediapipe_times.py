"""MediaPipe's face mesh, timed. Run by the Python of an environment with mediapipe==0.10.21.

Given pictures, it prints their median milliseconds. Given `--videos` and the name of a clock in
`time`, it prints the mean milliseconds a frame for each video whose path it reads, a line at a
time. Decoding is left out.
"""

import sys
import time
from collections.abc import Callable

import cv2
import mediapipe
import numpy as np


def milliseconds(images: list[np.ndarray], is_video: bool, clock: Callable) -> np.ndarray:
    with mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=not is_video) as mesh:
        times = []
        for image in images[:1] + images:
            start = clock()
            mesh.process(image)
            times.append(clock() - start)
    return 1000 * np.array(times[1:])


def main() -> None:
    cv2.setNumThreads(1)
    if sys.argv[1] != "--videos":
        images = [cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB) for path in sys.argv[1:]]
        print(np.median(milliseconds(images, False, time.perf_counter)))
        return
    decoded, images = "", []
    for line in sys.stdin:
        if line != decoded:
            decoded, images, capture = line, [], cv2.VideoCapture(line.rstrip("\n"))
            while (frame := capture.read()[1]) is not None:
                images.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        print(milliseconds(images, True, getattr(time, sys.argv[2])).mean(), flush=True)


if __name__ == "__main__":
    main()
