"""The experiments of Chen and Gong, 2018, section 3, beside the paper's figures.

It trains every model from scratch into --out, and can be stopped and run again: a model that is
there is not trained twice. The published MTCNN needs `pip install --no-deps facenet-pytorch`.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import CONFIGS, parser, print_header, print_row, published_mtcnn, run
from PIL import Image

import torch_align
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.evaluation.evaluate import face_errors
from torch_align.evaluation.metrics import summarise
from torch_align.formats.labels.labels import LabelledFace
from torch_align.images.drawing import draw_tile

TESTS = {"HELEN": "helen/testset", "AFW": "afw", "LFPW": "lfpw/testset"}
NORMALISERS = ("inter-ocular", "inter-pupil")
TABLE_2 = {
    100: "6.08, 6.49, 5.07",
    200: "5.46, 5.55, 4.98",
    400: "5.04, 5.27, 4.95",
    600: "5.70, 5.64, 6.32",
}
BEST, WITHOUT_IBUG = "3.40, 3.61, 3.24", "--data.train=[lfpw/trainset, helen/trainset]"
# The paper gives no learning rate, and advises a small one.
PAPERS_RULE = ("--forget", "--lr=0.1")
WORST = 24


class Experiments:
    def __init__(self, data: Path, out: Path) -> None:
        self.root, self.out = data / "300w", out
        self.faces = {n: FaceSet(self.root, test=[part]).split("test") for n, part in TESTS.items()}

    def trained(self, name: str, *configs: str, options: tuple[str, ...] = ()) -> Path:
        if not (path := self.out / f"{name}.safetensors").exists():
            files = [f"--config={CONFIGS / config}.yaml" for config in (*configs, "paper/split")]
            places = f"--data.root={self.root}", f"--trainer.default_root_dir={self.out / name}"
            run("fit", *files, *places, *options, f"--output={path}")
        return path

    def updated(self, name: str, start: Path, *rule: str) -> Path:
        if not (path := self.out / f"{name}.safetensors").exists():
            run("update", start, self.root / "ibug", "--set-aside=0", *rule, "--out", path)
        return path

    def report(self, name: str, path: Path, papers: str = "") -> None:
        model, cells = torch_align.load(path), []
        for normaliser in NORMALISERS:
            errors = [
                face_errors(model, faces, IBUG68, normaliser) for faces in self.faces.values()
            ]
            cells.append(", ".join(f"{each.mean():.2f}" for each in errors))
        print_row(name, papers, *cells)

    def table_2(self) -> None:
        print_header("Table 2: reference face", "the paper", *NORMALISERS)
        for size, papers in TABLE_2.items():
            options = "--data.train=[lfpw/trainset]", f"--model.cascade.reference_size={size}"
            self.report(
                f"{size} px", self.trained(f"size_{size}", "paper_lfpw", options=options), papers
            )

    def table_3(self) -> None:
        print_header("Table 3: model", "the paper", *NORMALISERS)
        self.report("A: trained on all", self.trained("a", "paper_lfpw"), "3.55, 3.68, 3.49")
        b = self.trained("b", "paper_lfpw", options=(WITHOUT_IBUG,))
        self.report("B: without IBUG", b, "4.10, 4.81, 3.94")
        self.report("C: B updated, by the paper's rule", self.updated("c", b, *PAPERS_RULE), BEST)
        self.report("C, by our default rule", self.updated("c_remembering", b))
        self.report("A, solved by networks", self.trained("network", "face68", "paper/network"))

    def table_4(self) -> None:
        print_header("Table 4: method, trained as A", "the paper", *NORMALISERS)
        self.report("LBF", self.trained("lbf", "paper/lbf"), "5.20, 7.82, 5.71")
        self.report("ERT", self.trained("ert", "trees"), "4.12, 5.82, 3.82")
        self.report("SDM", self.trained("sdm", "paper/sdm"), "5.79, none, 3.40")
        self.report("SDM with the FPT", self.trained("sdm_fpt", "paper/sdm_fpt"))

    def five_point_models(self) -> dict[str, torch_align.Aligner]:
        c = self.updated("c_remembering", self.trained("b", "paper_lfpw", options=(WITHOUT_IBUG,)))
        seven = self.trained("seven_b", "paper_lfpw", "paper/seven", options=(WITHOUT_IBUG,))
        models = {"C": c, "seven points": self.updated("seven", seven)}
        models["published MTCNN"] = published_mtcnn()
        models |= {name: name for name in ("mtcnn", "cfan", "dcnn", "face5")}
        return {name: torch_align.load(source) for name, source in models.items()}


def five_point_errors(model: torch_align.Aligner, faces: list[LabelledFace]) -> torch.Tensor:
    """Inter-pupil, from the photo alone."""
    return face_errors(model, faces, FIVE, "inter-pupil", detecting=True)


def figures_5_and_6(
    models: dict[str, torch_align.Aligner], sets: dict[str, list[LabelledFace]]
) -> None:
    print_header("Figures 5 and 6: mean ± s.d. (missed)", *sets)
    fives = [
        [replace(f, points=IBUG68.convert(f.points, FIVE).numpy()) for f in faces]
        for faces in sets.values()
    ]
    for name, model in models.items():
        summaries = [summarise(five_point_errors(model, faces)) for faces in fives]
        print_row(name, *(f"{s.nme:.2f} ± {s.std:.2f} ({s.missed})" for s in summaries))


def table_5(models: dict[str, torch_align.Aligner], root: Path, sheet: Path) -> None:
    faces = FaceSet(root).required("test")
    errors = {name: five_point_errors(model, faces) for name, model in models.items()}
    shared = torch.stack(list(errors.values())).isfinite().all(0)
    columns = (
        "mean",
        "s.d.",
        "missed",
        "failed or missed",
        f"mean ± s.d. on the {shared.sum()} that all find",
    )
    print_header(f"Table 5: {root.name}", *columns)
    for name, each in errors.items():
        whole, part = summarise(each, 10), summarise(each[shared])
        rates = f"{whole.missed / len(faces):.1%}", f"{whole.failure_rate:.1f}%"
        print_row(name, whole.nme, whole.std, *rates, f"{part.nme:.2f} ± {part.std:.2f}")
    figure_7(models["seven points"], faces, errors["seven points"], sheet)


def figure_7(
    model: torch_align.Aligner, faces: list[LabelledFace], errors: torch.Tensor, sheet: Path
) -> None:
    tiles = []
    for index in errors.nan_to_num(posinf=0).argsort(descending=True)[:WORST].tolist():
        face, found = faces[index], model.predict(faces[index].path)
        box, labels = torch.tensor(face.box), torch.tensor(face.points)
        points = found.points[best_match(found.boxes, face.box) or 0]
        tiles.append(
            draw_tile(face.path, box, points, labels, model.scheme, f"{errors[index]:.0f}")
        )
    Image.fromarray(np.vstack([np.hstack(row) for row in np.array_split(tiles, 4)])).save(sheet)
    print(f"\nFigure 7, the worst faces, is in {sheet}")


def main() -> None:
    options = parser(__doc__, model=False)
    options.add_argument(
        "--out", type=Path, default=Path("runs/paper"), help="default: %(default)s"
    )
    options.add_argument("--five-points", action="store_true", help="leave out Tables 2 to 4")
    arguments = options.parse_args()
    experiments = Experiments(arguments.data, arguments.out)
    if not arguments.five_points:
        print(f"Each cell is {', '.join(TESTS)}.")
        experiments.table_2()
        experiments.table_3()
        experiments.table_4()
    models = experiments.five_point_models()
    figures_5_and_6(models, experiments.faces)
    for name in ("mtfl", "celeba"):
        if (arguments.data / name).is_dir():
            table_5(models, arguments.data / name, arguments.out / f"worst_{name}.png")


if __name__ == "__main__":
    main()
