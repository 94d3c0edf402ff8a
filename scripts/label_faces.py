"""Give the training faces of a five-point data set all 68 points, model-labelled.

Each face gets the mean of two predictions. It is kept if that agrees with its five true points.
The result is a folder in the 300-W layout. Test faces are never read.

    python scripts/label_faces.py runs/teacher.safetensors data/mtfl --out runs/mtfl68
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

import torch_align
from torch_align.data import FaceSet
from torch_align.files import write_atomically
from torch_align.formats.labels.labels import LabelledFace
from torch_align.formats.labels.pts import pts_text
from torch_align.geometry.boxes import box_size

# The largest mean and single distances from the true points, in box sizes.
MAX_MEAN, MAX_SINGLE = 0.04, 0.085


def mirror_averaged(teacher: torch_align.Aligner, face: LabelledFace) -> torch.Tensor:
    """The mean of the points on the picture and on its mirror image."""
    picture, box = face.load()
    last = picture.width - 1
    plain = teacher.predict(picture, box).points[0]
    mirrored_box = [last - box[2], box[1], last - box[0], box[3]]
    mirrored = teacher.predict(picture.rgb()[:, ::-1], mirrored_box).points[0]
    mirrored[:, 0] = last - mirrored[:, 0]
    return (plain + mirrored[teacher.scheme.mirror]) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", help="a 68-point model")
    parser.add_argument("root", type=Path, help="the data set's folder")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    teacher, data = torch_align.load(arguments.teacher), FaceSet(arguments.root, validation=0)
    faces, kept = data.required("train"), 0
    for face in tqdm(faces, disable=None):
        points = mirror_averaged(teacher, face)
        five = teacher.scheme.convert(points, data.scheme).numpy()
        distances = np.linalg.norm(five - face.points, axis=1) / box_size(face.box)
        if distances.mean() <= MAX_MEAN and distances.max() <= MAX_SINGLE:
            text = pts_text(points.tolist())
            write_atomically((arguments.out / face.name).with_suffix(".pts"), text.encode())
            shutil.copyfile(face.path, arguments.out / face.name)
            kept += 1
    print(f"Kept {kept} of {len(faces)} faces in {arguments.out}")


if __name__ == "__main__":
    main()
