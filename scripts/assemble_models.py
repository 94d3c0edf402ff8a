"""Make the shipped networks from the trained cascade and the teacher.

face68 starts as the cascade without its fifth stage: the last does most of its work.
face68_accurate is the whole cascade and then the teacher's last stage, whose share of the result
is chosen on the validation faces.

    python scripts/assemble_models.py CASCADE data/300w --out face68.safetensors
    python scripts/assemble_models.py CASCADE data/300w --teacher TEACHER --out accurate.safetensors
"""

import argparse

import torch_align
from torch_align.formats.model_file import check_destination

SPARE_STAGE = 4
TRUSTS = (0.3, 0.4, 0.5, 0.6, 0.7)
FIGURES = ("nme", "std", "auc", "failure_rate")
ADDITION = (
    " A last stage votes on the points with part of a ResNet-18, which started from torchvision's"
    " ImageNet weights."
)


def add_teacher(model: torch_align.Aligner, teacher: torch_align.Aligner, root: str) -> None:
    cascade, voting = model.landmarker, teacher.landmarker.stages[-1]
    cascade.stages.append(voting)
    cascade.margin = max(cascade.margin, teacher.landmarker.margin)

    def error(trust: float) -> float:
        voting.regressor.trust = trust
        return torch_align.evaluate(model, root, split="validation")["nme"]

    voting.regressor.trust = min(TRUSTS, key=error)
    model.card.description += ADDITION
    model.card.recipe["last_stage"] = {**teacher.card.recipe, "trust": voting.regressor.trust}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cascade", help="the model that configs/face68.yaml trains")
    parser.add_argument("root", help="the data set that it was trained on")
    parser.add_argument("--teacher", help="a model that ends in a VotingResNet")
    parser.add_argument("--out", required=True, help="the new .safetensors file")
    arguments = parser.parse_args()
    check_destination(arguments.out, "--out")
    model = torch_align.load(arguments.cascade)
    if arguments.teacher:
        add_teacher(model, torch_align.load(arguments.teacher), arguments.root)
    else:
        del model.landmarker.stages[SPARE_STAGE]
        model.card.recipe["stages_dropped"] = [SPARE_STAGE]
    for split in ("validation", "test"):
        report = torch_align.evaluate(model, arguments.root, split=split)
        model.card.figures |= {f"{split}/{name}": report[name] for name in FIGURES}
        print(f"{split} NME: {report['nme']:.3f}")
    model.save(arguments.out)


if __name__ == "__main__":
    main()
