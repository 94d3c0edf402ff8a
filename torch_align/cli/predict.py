"""`torch-align predict`."""

import argparse
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from torch_align.aligner import Aligner, check_limits, load
from torch_align.drawing import draw
from torch_align.files import find_files, write_atomically
from torch_align.images import IMAGE_SUFFIXES, Array, Picture
from torch_align.imglab import imglab_text

_OVERLAY_SUFFIX = ".landmarks.jpg"


def load_aligner(options: argparse.Namespace) -> Aligner:
    try:
        torch.empty(0, device=options.device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0]
        raise ValueError(f"cannot use the device {options.device!r}: {cause}") from None
    return load(options.model, device=options.device, detector=options.detector)


def run(options: argparse.Namespace) -> int:
    check_limits(options.min_face, options.max_faces)
    suffix = options.output.suffix.lower() if options.output else ".json"
    if suffix not in (".json", ".xml"):
        raise ValueError(f"--output must be a .json or an .xml file, not {options.output}")
    if suffix == ".xml" and options.output.exists():
        raise FileExistsError(f"{options.output}: may hold corrected labels; remove it first")
    if options.draw and (options.draw.is_file() or options.draw.suffix.lower() in IMAGE_SUFFIXES):
        raise ValueError(f"--draw takes a folder, not {options.draw}; name the pictures before it")
    aligner = load_aligner(options)
    pictures, records = _find_pictures(options.inputs)
    overlays = _overlay_paths(pictures, options.draw) if options.draw else {}

    for path in tqdm(pictures, unit="picture", leave=False, disable=len(pictures) < 2 or None):
        try:
            if suffix == ".xml" and not str(path).isprintable():
                raise ValueError("XML cannot hold the characters of its name")
            records.append(_predict(aligner, path, overlays.get(path), options))
        except (OSError, ValueError) as error:
            records.append(_failure(path, error))

    if suffix == ".xml":
        text = imglab_text(options.output.parent, (_arrays(r) for r in records if "faces" in r))
    else:
        text = "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
    failed = sum("error" in record for record in records)
    if not options.output:
        sys.stdout.write(text)
    elif failed < len(records):  # A mistyped input must not wipe earlier results.
        write_atomically(options.output, text.encode())
    if failed and len(records) > 1:
        print(f"torch-align: {failed} of {len(records)} inputs failed", file=sys.stderr)
    return 1 if failed else 0


def _arrays(record: dict[str, Any]) -> tuple[Path, Array, Array]:
    boxes, points = (np.array([face[key] for face in record["faces"]]) for key in ("box", "points"))
    return Path(record["image"]), boxes, points


def _failure(path: Path, error: Exception | str) -> dict[str, Any]:
    message = str(error) if str(error).startswith(f"{path}:") else f"{path}: {error}"
    tqdm.write(f"torch-align: {message}", file=sys.stderr)
    return {"image": str(path), "error": message}


def _find_pictures(inputs: list[Path]) -> tuple[list[Path], list[dict[str, Any]]]:
    """The pictures, each once, and a failure for each folder that gave none."""
    pictures, failures = [], []
    for path in inputs:
        if not path.is_dir():
            pictures.append(path)
            continue
        files = find_files(
            path, lambda error: failures.append(_failure(Path(error.filename), error))
        )
        # Formats that we cannot decode are listed too, so that they fail rather than vanish.
        suffixes = (*IMAGE_SUFFIXES, ".heic", ".heif")
        found = [
            f
            for f in files
            if f.suffix.lower() in suffixes and not f.name.endswith(_OVERLAY_SUFFIX)
        ]
        pictures += found
        if not found:
            failures.append(_failure(path, "has no pictures in it"))
    return list(dict.fromkeys(pictures)), failures


def _overlay_paths(pictures: list[Path], folder: Path) -> dict[Path, Path]:
    """Overlays keep their pictures' folders and whole names, so that no two share a path."""
    absolute = {path: Path(os.path.abspath(path)) for path in pictures}  # noqa: PTH100 (keeps links)
    common = os.path.commonpath([path.parent for path in absolute.values()] or [Path()])
    overlays = {
        p: folder / f"{a.relative_to(common)}{_OVERLAY_SUFFIX}" for p, a in absolute.items()
    }
    if clashes := {p.resolve() for p in pictures} & {p.resolve() for p in overlays.values()}:
        raise ValueError(f"{min(clashes)}: is an input, and an overlay would replace it")
    return overlays


def _predict(
    aligner: Aligner, path: Path, overlay: Path | None, options: argparse.Namespace
) -> dict[str, Any]:
    picture = Picture(path)
    faces = aligner.predict(
        picture, options.box, min_face=options.min_face, max_faces=options.max_faces
    )
    if overlay:
        encoded = io.BytesIO()
        Image.fromarray(draw(picture, faces.points, aligner.scheme)).save(
            encoded, "JPEG", quality=92
        )
        write_atomically(overlay, encoded.getvalue())
    columns = {
        "box": faces.boxes.cpu().double().round(decimals=2).tolist(),
        "score": faces.scores.cpu().double().round(decimals=4).tolist(),
        "points": faces.points.cpu().double().round(decimals=2).tolist(),
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {"image": str(path), "width": picture.width, "height": picture.height, "faces": rows}
