"""MediaPipe's face mesh on pictures. Run by the Python of an environment with mediapipe==0.10.21.

For each picture it prints a line of JSON: the milliseconds, and five points of each face.
"""

import json
import sys
import time

import cv2
import mediapipe
import numpy as np

# The eyes' outlines as the 68 points have them, the nose tip, and the mouth's corners. On training
# faces, point 4 is nearer than point 1 to where people put the tip.
FIVE = ([33, 160, 158, 133, 153, 144], [362, 385, 387, 263, 373, 380], [4], [61], [291])


def main() -> None:
    cv2.setNumThreads(1)
    with mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True, max_num_faces=5) as mesh:
        for path in sys.argv[1:]:
            image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
            start = time.perf_counter()
            found = mesh.process(image).multi_face_landmarks or []
            ms, faces = 1000 * (time.perf_counter() - start), []
            for face in found:
                points = np.array([(p.x, p.y) for p in face.landmark]) * image.shape[1::-1] - 0.5
                faces.append([points[rows].mean(0).tolist() for rows in FIVE])
            print(json.dumps({"ms": ms, "faces": faces}))


if __name__ == "__main__":
    main()
