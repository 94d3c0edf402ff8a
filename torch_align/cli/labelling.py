"""The work of `torch-align label`: labels that the teacher gives consistently."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import torch

from torch_align.cli.inputs import find_inputs
from torch_align.cli.job import PictureJob
from torch_align.formats.labels.results import Record, face_records
from torch_align.geometry.faces import Faces
from torch_align.images.picture import Picture
from torch_align.inference.labelling import consistent_faces
from torch_align.models.part import check_range
from torch_align.threads import own_threads


def run(options: argparse.Namespace) -> int:
    check_range("--tolerance", options.tolerance, 0.01, 100)
    check_range("--sure", options.sure, 0, 1)
    kind, inputs = options.output.suffix.lower()[1:], find_inputs(options.inputs)
    if kind not in ("json", "jsonl") or options.output.name.lower().endswith(".coco.json"):
        reason = "in predict's own layout, which can say that a model made the labels"
        raise ValueError(f"--output must be a .json or .jsonl file, {reason}, not {options.output}")
    if inputs.videos:
        raise ValueError(f"{inputs.videos[0]}: only pictures can be labelled: save its frames")
    job = _Labelling(options, inputs, kind)
    status = job.run()
    kept, dropped = job.summary.faces, job.dropped
    print(f"torch-align: labelled {kept} of the {kept + dropped} faces found", file=sys.stderr)
    return status


class _Labelling(PictureJob):
    dropped = 0

    def take_notes(self, notes: Record) -> None:
        self.dropped += notes.get("dropped", 0)

    def faces_in(self, path: Path, picture: Picture) -> tuple[Faces, Record]:
        settings = self.options.min_face, self.options.tolerance, self.options.sure
        with own_threads():
            faces, agrees, dropped = consistent_faces(self.aligner, picture, *settings)
        self.note(dropped=dropped)
        records = face_records(faces)
        for record, flags in zip(records, agrees.tolist(), strict=True):
            pairs = zip(record["points"], flags, strict=True)
            record["points"] = [point if is_kept else None for point, is_kept in pairs]
        size = {"width": picture.width, "height": picture.height}
        kept = replace(faces, points=faces.points.where(agrees[..., None], torch.nan), logits=None)
        return kept, {**size, "model_labelled": Path(self.options.model).name, "faces": records}
