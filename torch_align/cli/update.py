"""`torch-align update`."""

import argparse
import json
import sys
from pathlib import Path

from torch_align.cli.options import add_model_and_data, add_result_options, load_aligner
from torch_align.names import DEFAULT_INERTIA


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_result_options(parser, 0.15, "is scored and not learned from")
    add = parser.add_argument
    add("--lr", type=float, default=1.0, help="the learning rate, under 2 (default: 1)")
    add("--passes", type=int, default=1, help="times through the stages (default: 1)")
    inertia = "the most that the training faces count as (default: %(default)g)"
    add("--inertia", type=float, default=DEFAULT_INERTIA, metavar="FACES", help=inertia)
    add("--forget", action="store_true", help="fit the new faces alone: the paper's rule")
    add("--trust-labels", action="store_true", help="skip the check that labels fit their pictures")
    add("--keep-detector", action="store_true", help="teach the detector nothing")


def run(options: argparse.Namespace) -> int:
    from torch_align.threads import own_threads

    with own_threads():
        _update(options)
    return 0


def _update(options: argparse.Namespace) -> None:
    from torch_align.data.boxes import stacked_boxes
    from torch_align.data.faceset import FaceSet
    from torch_align.evaluation.evaluate import labels_scheme
    from torch_align.evaluation.evidence import is_plainly_worse
    from torch_align.evaluation.set_aside import each_error, share_found
    from torch_align.formats.model_file import check_destination
    from torch_align.solvers.update import UpdateRule, updatable_cascade

    check_destination(options.out, "--out")
    aligner = load_aligner(options)
    rule = {"lr": options.lr, "passes": options.passes, "inertia": options.inertia}
    rule |= {"remember": not options.forget, "check_labels": not options.trust_labels}
    rule["teach_detector"] = not options.keep_detector
    cascade = updatable_cascade(aligner.landmarker, UpdateRule(**rule))  # Before any face is read.
    data = FaceSet(
        options.data,
        options.boxes,
        validation=options.set_aside,
        scheme=labels_scheme(aligner),
        detector=aligner.detector,
        layout=options.layout,
    ).for_update(cascade)
    faces, aside = data.required("train"), data.split("validation")
    report: dict[str, object] = {"learned_from": len(faces), "set_aside": len(aside)}
    if aside:
        before, normaliser = each_error(aligner, aside, data.scheme)
        report["found_before"] = share_found(aligner, aside)
    elif options.set_aside:
        print("torch-align: too few faces to set any aside, so none are scored", file=sys.stderr)

    paths, points = [face.path for face in faces], [face.points for face in faces]
    aligner.update(paths, points, stacked_boxes(faces), scheme=data.scheme, **rule)

    if aside:
        report["found_after"] = share_found(aligner, aside)
        after = each_error(aligner, aside, data.scheme)[0]
        old, new = (round(errors.mean().item(), 3) for errors in (before, after))
        report |= {"normaliser": normaliser, "error_before": old, "error_after": new}
        rise = f"the error on the {len(aside)} faces that were set aside rose from {old} to {new}"
        # Against its own points a model starts with no error, so any change would be refused.
        if all(face.labelled_by == Path(options.model).name for face in aside):
            cause = "the labels are marked as this model's own, so the errors prove nothing"
            print(f"torch-align: {cause}; it learns only from corrected ones", file=sys.stderr)
        elif is_plainly_worse(before, after, [face.name for face in aside]):
            raise ValueError(
                f"nothing was saved: {rise}. Check the labels, or add faces; "
                "--set-aside 0 saves the update unscored"
            )
        elif new > old:
            print(
                f"torch-align: {rise}, which may be chance; more faces would tell", file=sys.stderr
            )
    aligner.save(options.out)
    print(json.dumps({**report, "saved": str(options.out)}, indent=2))
