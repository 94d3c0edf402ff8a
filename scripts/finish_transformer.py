"""Put a trained transformer stage behind a cascade, as it ships.

The transformer is rounded to 8 bits, and its share of the result is chosen on validation faces.

    python scripts/finish_transformer.py vit.safetensors face68 data/300w --out new.safetensors
"""

import argparse

import torch_align
from torch_align.formats.model_file import check_destination

TRUSTS = (0.6, 0.7, 0.8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transformer", help="the model that ends in it")
    parser.add_argument("after", help="the model whose stages go first")
    parser.add_argument("root", help="the data set that they were trained on")
    parser.add_argument("--out", required=True, help="the new .safetensors file")
    arguments = parser.parse_args()
    check_destination(arguments.out, "--out")
    model, first = map(torch_align.load, (arguments.transformer, arguments.after))
    model.judge = None
    del model.landmarker.stages[:-1]
    model.landmarker.follow(first.landmarker)
    voting = model.landmarker.stages[-1].regressor
    voting.quantise()

    errors = {}
    for trust in TRUSTS:
        voting.trust = trust
        errors[trust] = torch_align.evaluate(model, arguments.root, split="validation")["nme"]
    voting.trust = min(errors, key=errors.get)
    model.card.recipe |= {"trust": voting.trust, "after": first.card.recipe}
    model.save(arguments.out)


if __name__ == "__main__":
    main()
