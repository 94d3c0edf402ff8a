"""`torch-align update`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from torch_align.cli.options import (
    BOXES_HELP,
    DATA_HELP,
    MODEL_HELP,
    add_model_options,
    load_aligner,
)
from torch_align.names import DEFAULT_INERTIA


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("data", type=Path, help=DATA_HELP)
    add(
        "--out",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="the new .safetensors file",
    )
    add(
        "--set-aside",
        type=float,
        default=0.15,
        metavar="SHARE",
        help="the share of the faces that is scored and not learned from (default: %(default)s)",
    )
    add("--lr", type=float, default=1.0, help="the learning rate, under 2 (default: 1)")
    add("--passes", type=int, default=1, help="times through the stages (default: 1)")
    add(
        "--inertia",
        type=float,
        default=DEFAULT_INERTIA,
        metavar="FACES",
        help="the most that the training faces count as (default: %(default)g)",
    )
    add("--forget", action="store_true", help="fit the new faces alone: the paper's rule")
    add("--boxes", metavar="SOURCE", help=BOXES_HELP)
    add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np
    import torch

    from torch_align.data.faceset import FaceSet
    from torch_align.evaluation.evaluate import face_errors, labels_scheme
    from torch_align.formats.model_file import check_destination
    from torch_align.geometry.schemes import BOX_NORMALISER
    from torch_align.solvers.update import UpdateRule, updatable_cascade

    check_destination(options.out, "--out")
    aligner = load_aligner(options)
    rule = {"lr": options.lr, "passes": options.passes, "inertia": options.inertia}
    rule["remember"] = not options.forget
    cascade: Any = aligner.landmarker
    cascade = updatable_cascade(cascade, UpdateRule(**rule))  # Before any face is read.
    data = FaceSet(
        options.data,
        options.boxes,
        validation=options.set_aside,
        scheme=labels_scheme(aligner),
        detector=aligner.detector,
    )
    data.fit_boxes_to(cascade)
    faces, aside = data.required("train"), data.split("validation")
    report: dict[str, object] = {"learned_from": len(faces), "set_aside": len(aside)}
    if aside:
        scheme = min(data.scheme, aligner.scheme, key=len)
        labels = data.scheme.convert(np.stack([face.points for face in aside]), scheme)
        usual = scheme.normaliser_name(None)
        known = scheme.normaliser(usual, labels, torch.ones(len(labels), 4)) > 0
        normaliser = usual if known.all() else BOX_NORMALISER
        before = face_errors(aligner, aside, data.scheme, normaliser).mean().item()
    else:
        print("torch-align: too few faces to set any aside, so none are scored", file=sys.stderr)

    paths, points = [face.path for face in faces], [face.points for face in faces]
    boxes = [face.box for face in faces]
    aligner.update(paths, points, boxes, scheme=data.scheme, **rule)
    aligner.save(options.out)

    if aside:
        after = face_errors(aligner, aside, data.scheme, normaliser).mean().item()
        errors = {"error_before": round(before, 3), "error_after": round(after, 3)}
        report |= {"normaliser": normaliser, **errors}
    print(json.dumps({**report, "saved": str(options.out)}, indent=2))
    return 0
