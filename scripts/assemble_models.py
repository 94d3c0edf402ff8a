"""Make a shipped network from a trained one, and record its figures.

A cascade of HOG stages loses its fifth, since the last does most of that one's work. One that ends
in a transformer has it rounded to 8 bits, and its share of the result chosen on validation faces.

    python scripts/assemble_models.py runs/cascade.safetensors data/300w --out face68.safetensors
"""

import argparse

import torch_align
from torch_align.formats.model_file import check_destination

SPARE_STAGE = 4
TRUSTS = (0.6, 0.7, 0.8, 0.9)
FIGURES = ("nme", "std", "auc", "failure_rate")


def finish_transformer(model: torch_align.Aligner, root: str) -> None:
    voting = model.landmarker.stages[-1].regressor
    voting.quantise()

    def error(trust: float) -> float:
        voting.trust = trust
        return torch_align.evaluate(model, root, split="validation")["nme"]

    voting.trust = min(TRUSTS, key=error)
    model.card.recipe["trust"] = voting.trust


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cascade", help="the trained model")
    parser.add_argument("root", help="the data set that it was trained on")
    parser.add_argument("--out", required=True, help="the new .safetensors file")
    arguments = parser.parse_args()
    check_destination(arguments.out, "--out")
    model = torch_align.load(arguments.cascade)
    if isinstance(model.landmarker.stages[-1].regressor, torch_align.VotingViT):
        finish_transformer(model, arguments.root)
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
