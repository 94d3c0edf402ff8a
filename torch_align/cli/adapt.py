"""`torch-align adapt`."""

import argparse
import json
import sys

from torch_align.cli.options import add_model_and_data, add_result_options, load_aligner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    once = "never run the base's last stages twice: a faster model, which errs more on hard faces"
    parser.add_argument("--no-repeat", dest="repeat", action="store_false", help=once)
    add_result_options(
        parser, 0.2, "is scored, by a model of the others; the saved one learns from all"
    )


def run(options: argparse.Namespace) -> int:
    from torch_align.data.boxes import boxes_suited_to, stacked_boxes, stacked_points
    from torch_align.data.faceset import FaceSet
    from torch_align.evaluation.set_aside import error_of
    from torch_align.formats.labels.labels import LabelledFace
    from torch_align.formats.model_file import check_destination
    from torch_align.inference.aligner import Aligner
    from torch_align.threads import own_threads

    check_destination(options.out, "--out")
    base = load_aligner(options)
    data = FaceSet(
        options.data,
        options.boxes,
        validation=options.set_aside,
        detector=base.detector,
        layout=options.layout,
    )

    def adapted(faces: list[LabelledFace]) -> Aligner:
        paths, boxes = [face.path for face in faces], stacked_boxes(faces)
        return base.adapt(
            paths, stacked_points(faces), boxes, scheme=data.scheme, repeat=options.repeat
        )

    with own_threads():
        faces, aside = data.split("train"), data.split("validation")
        report = {"points": len(data.scheme), "learned_from": len(faces) + len(aside)}
        model, scored = adapted(faces + aside), {}
        try:
            if aside:
                first = adapted(faces)
                suited = boxes_suited_to(first.landmarker, aside, data.scheme, False, base.detector)
                scored = error_of(first, suited, data.scheme)
        except ValueError as error:  # Such as a point that only those faces have.
            print(f"torch-align: the faces set aside were not scored: {error}", file=sys.stderr)
        model.card.recipe["set_aside"] = scored
        model.save(options.out)
    print(json.dumps({**report, **scored, "saved": str(options.out)}, indent=2))
    return 0
