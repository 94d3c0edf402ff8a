"""Mark the unlabelled faces in single-face training sets, which are not background.

The marks are model-labelled, by the published MTCNN (pip install --no-deps facenet-pytorch).
The detector's training ignores the marked places; it never learns a face from them.

    python scripts/find_other_faces.py data/300w data/aflw data/cfp data/mtfl --out runs/other_faces
"""

import argparse
import csv
import io
from pathlib import Path

from facenet_pytorch import MTCNN
from tqdm import tqdm

from torch_align.files import write_atomically
from torch_align.formats.labels.layouts import read_faces
from torch_align.images.picture import Picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path, help="data sets' folders")
    parser.add_argument("--out", type=Path, required=True, help="the folder for NAME.csv")
    arguments = parser.parse_args()
    # Looser than its defaults: a missed face costs more than some lost background.
    teacher = MTCNN(min_face_size=24, thresholds=[0.6, 0.6, 0.6], factor=0.65)
    for root in arguments.roots:
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(["image", "x0", "y0", "x1", "y1"])
        training = [face for face in read_faces(root)[1] if face.split != "test"]
        for face in tqdm(training, desc=root.name):
            boxes, _ = teacher.detect(Picture(face.path).rgb().copy())
            for box in [] if boxes is None else boxes:
                table.writerow([face.name, *(f"{value:.1f}" for value in box)])
        write_atomically(arguments.out / f"{root.name}.csv", text.getvalue().encode())


if __name__ == "__main__":
    main()
