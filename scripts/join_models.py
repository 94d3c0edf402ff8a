"""Make face68_accurate: a fast cascade, followed by the last stage of the teacher.

The teacher's share of the result is chosen on the validation faces, which neither has seen.

    python scripts/join_models.py FAST TEACHER data/300w --out face68_accurate.safetensors
"""

import argparse
from dataclasses import replace

import torch_align
from torch_align.model_file import check_destination

TRUSTS = (0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
FIGURES = ("nme", "std", "auc", "failure_rate")
ADDITION = (
    " A last stage votes on the points with part of a ResNet-18, which started from torchvision's"
    " ImageNet weights."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fast", help="a model")
    parser.add_argument("teacher", help="a model that ends in a VotingResNet")
    parser.add_argument("root", help="the data set that both were trained on")
    parser.add_argument("--out", required=True, help="the new .safetensors file")
    parser.add_argument("--test", action="store_true", help="score the test part for the card")
    arguments = parser.parse_args()
    check_destination(arguments.out, "--out")
    joined, teacher = torch_align.load(arguments.fast), torch_align.load(arguments.teacher)
    cascade, voting = joined.landmarker, teacher.landmarker.stages[-1]
    cascade.stages.append(voting)
    cascade.margin = max(cascade.margin, teacher.landmarker.margin)

    def score(split: str, trust: float) -> dict[str, float]:
        voting.regressor.trust = trust
        report = torch_align.evaluate(joined, arguments.root, split=split)
        print(f"{split} NME at a trust of {trust}: {report['nme']:.3f}")
        return {f"{split}/{name}": report[name] for name in FIGURES}

    scores = {trust: score("validation", trust) for trust in TRUSTS}
    trust = voting.regressor.trust = min(TRUSTS, key=lambda t: scores[t]["validation/nme"])
    joined.card = replace(
        joined.card,
        description=joined.card.description + ADDITION,
        recipe={**joined.card.recipe, "last_stage": {**teacher.card.recipe, "trust": trust}},
        figures=scores[trust] | (score("test", trust) if arguments.test else {}),
    )
    joined.save(arguments.out)


if __name__ == "__main__":
    main()
