"""A folder of pictures with a model's points, to be corrected in a labelling tool.

It is laid out as CVAT exports COCO keypoints, so that the export can be unpacked over it.
"""

import json
from pathlib import Path

import numpy as np

from torch_align.arrays import Array
from torch_align.files import write_atomically
from torch_align.formats.labels.coco import CocoWriter, bones_of
from torch_align.formats.labels.results import Record
from torch_align.geometry.schemes import Scheme

PICTURES = Path("images/default")
LABELS = Path("annotations/person_keypoints_default.json")
SKELETON = Path("cvat_skeleton.json")


class _Writer(CocoWriter):
    # Nobody can correct a point that is out of sight, so its guess must not come back as a label.
    category, hidden_flag = "landmarks", 0

    def picture(self, record: Record) -> Record:
        """Tools match a bare name to the pictures that they were given."""
        facts: Record = {key: record[key] for key in ("source", "frame", "doubt") if key in record}
        return super().picture(record) | {"file_name": record["image"], **facts}


def write_labels(folder: Path, scheme: Scheme, records: list[Record], shape: Array) -> None:
    """The label file for records of the pictures in `PICTURES`, and a skeleton of this shape."""
    with _Writer(folder / LABELS, scheme, {}) as writer:
        for record in records:
            writer.write(record)
    write_atomically(folder / SKELETON, json.dumps([_skeleton(scheme, shape)], indent=1).encode())


def _skeleton(scheme: Scheme, shape: Array) -> Record:
    """A label for CVAT's "Raw" editor: it imports points only into a skeleton that it has."""
    shape = shape - (shape.min(0) + shape.max(0)) / 2
    places = [("", "")]  # Its nodes count from 1, on a square of side 100.
    places += [(f"{x:.2f}", f"{y:.2f}") for x, y in 50 + 45 * shape / (np.abs(shape).max() or 1)]
    lines = [
        f'<line x1="{places[a][0]}" y1="{places[a][1]}" x2="{places[b][0]}" y2="{places[b][1]}" '
        f'data-type="edge" data-node-from="{a}" data-node-to="{b}"></line>'
        for a, b in bones_of(scheme)
    ]
    circles = [
        f'<circle r="0.75" cx="{places[n][0]}" cy="{places[n][1]}" data-type="element node" '
        f'data-element-id="{n}" data-node-id="{n}" data-label-name="{name}"></circle>'
        for n, name in enumerate(scheme.names, 1)
    ]
    points = [{"name": name, "type": "points", "attributes": []} for name in scheme.names]
    label = {"name": _Writer.category, "type": "skeleton", "attributes": []}
    return label | {"sublabels": points, "svg": "\n".join(lines + circles)}
