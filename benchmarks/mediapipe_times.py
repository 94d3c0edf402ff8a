"""MediaPipe's face mesh, timed. Run by the Python of an environment with mediapipe==0.10.21.

It prints the mean milliseconds a frame of a video, or the median over pictures, decoding aside.
"""

import sys
import time

import cv2
import mediapipe
import numpy as np


def main() -> None:
    is_video = sys.argv[1].endswith(".mp4")
    capture = cv2.VideoCapture(sys.argv[1]) if is_video else None
    frames = map(cv2.imread, sys.argv[1:])
    cv2.setNumThreads(1)
    images = []
    while (frame := capture.read()[1] if is_video else next(frames, None)) is not None:
        images.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    with mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=not is_video) as mesh:
        times = []
        for image in images[:1] + images:
            start = time.perf_counter()
            mesh.process(image)
            times.append(time.perf_counter() - start)
    print(1000 * (np.mean if is_video else np.median)(times[1:]))


if __name__ == "__main__":
    main()
