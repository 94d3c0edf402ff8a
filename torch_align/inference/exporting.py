"""Landmarkers and detectors as graphs that run without this library: ONNX and torch.export."""

import copy
import io
import os
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_align.files import write_atomically
from torch_align.geometry.faces import FIRST_POINT
from torch_align.images.windows import size_of
from torch_align.inference.aligner import Aligner
from torch_align.inference.onnx_loop import over_faces, region, translations
from torch_align.models import Detector
from torch_align.ops.batched_pyramid import batched_pyramid
from torch_align.threads import own_threads

# So large that no level of a pyramid is one pixel across, which a trace would take as fixed.
_IMAGES = 2, 3, 4400, 4500
_BOX = [10.0, 10, 70, 70]


class _PortableAligner(nn.Module):
    """(N or 1, 3, H, W) RGB in [0, 1] and (N, 4) boxes to (N, L, 2) points, and any scores."""

    def __init__(self, aligner: Aligner) -> None:
        super().__init__()
        self.landmarker, self.judge = copy.deepcopy((aligner.landmarker, aligner.judge))
        self.locate = self.landmarker.portable()
        self.coverage = self.judge.reader.coverage if self.judge else None

    def forward(self, images: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
        points, pyramid, *others = self.locate(images, boxes)
        if self.judge is None or self.coverage is None:
            return (points,)
        pyramid = pyramid or batched_pyramid(images, boxes, self.coverage)
        judged = others[0] if others else points
        return points, self.judge(pyramid, judged)[:, :FIRST_POINT].sigmoid().prod(1)


class _OneFace(nn.Module):
    """The (L, 2) points and any () score of one of the faces, from its index and its (4,) box."""

    def __init__(self, aligner: Aligner) -> None:
        super().__init__()
        self.whole = _PortableAligner(aligner)
        self.around = self.whole.landmarker.portable_regions()

    def forward(self, images: Tensor, index: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        picture, size = index.clamp_max(images.shape[0] - 1)[None], size_of(images)
        corners = (self.around(box[None], size) if self.around else pad(size, (2, 0)))[0]
        start, stop = corners[:2], corners[2:]
        if self.around:
            images = region(images, torch.cat((picture, start)), torch.cat((picture + 1, stop)))
        else:
            images = images.index_select(0, picture)
        points, *scores = self.whole(images, (box - start.repeat(2))[None])
        return points[0] + start, *(each[0] for each in scores)


def export(
    model: Aligner | Detector,
    path: str | os.PathLike[str],
    format: Literal["onnx", "torch"] | None = None,
) -> None:
    """Write an aligner's landmarker, or a detector, with free batch and image sizes.

    Args:
        model: An aligner, for a graph from (N or 1, 3, H, W) `images` and (N, 4) `boxes` to
            (N, L, 2) `points` and any (N,) `scores`. Or a detector, for one from `images` to
            (B, K, 4) `boxes` and (B, K) `scores`. Trees, `MultiView` and `MTCNN` are refused.
        path: The file, which is replaced atomically.
        format: "onnx" needs the onnx and onnxscript packages. "torch" is for `torch.export.load`.
            By default, "torch" for a .pt2 file and otherwise "onnx".
    """
    format = format or ("torch" if Path(path).suffix.lower() == ".pt2" else "onnx")
    if not isinstance(model, Aligner | Detector):
        raise TypeError(f"model must be a Detector, or an Aligner of this {type(model).__name__}")
    if format not in ("onnx", "torch"):
        raise ValueError(f"format is 'onnx' or 'torch', not {format!r}")
    with own_threads():
        content = _onnx(model).SerializeToString() if format == "onnx" else _program(model)
    write_atomically(path, content)


def _program(model: Aligner | Detector) -> bytes:
    if isinstance(model, Detector):
        program = _traced(copy.deepcopy(model).portable(), images=_any_images())
    else:
        boxes = torch.tensor([_BOX] * 3), [0]
        program = _traced(_PortableAligner(model), images=_any_images(), boxes=boxes)
    # PyTorch 2.6's public setter refuses None.
    program._example_inputs, content = None, io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def _onnx(model: Aligner | Detector) -> Any:
    if isinstance(model, Detector):
        program = _traced(copy.deepcopy(model).portable(), images=_any_images())
        return _translated(program, ["boxes", "scores"])
    fixed: list[int] = []
    outputs = {"points": [len(model.scheme), 2]} | ({"scores": fixed} if model.judge else {})
    index, box = (torch.tensor(0), fixed), (torch.tensor(_BOX), fixed)
    program = _traced(_OneFace(model), images=_any_images(), index=index, box=box)
    graph = _translated(program, [f"one_faces_{name}" for name in outputs])
    over_faces(graph, outputs)
    return graph


def _any_images() -> tuple[Tensor, list[int]]:
    return torch.empty(_IMAGES), [0, 2, 3]


def _traced(module: nn.Module, **inputs: tuple[Tensor, list[int]]) -> Any:
    """Each input is an example, and its axes that are free."""
    examples = tuple(example for example, _ in inputs.values())
    sizes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for _, axes in inputs.values()]
    module = module.cpu().float().eval().requires_grad_(False)
    program = torch.export.export(module, examples, dynamic_shapes=sizes, strict=False)
    given = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    for name, axes in zip(inputs, sizes, strict=True):
        if fixed := [axis for axis in axes if str(given[name].shape[axis]).isdigit()]:
            advice = "in your own part, write x.shape[0] for len(x), and no int() of a size"
            raise ValueError(f"the export would fix axis {fixed[0]} of {name}: {advice}")
    # Neither the examples nor the places in our source belong in the file.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def _translated(program: Any, outputs: list[str]) -> Any:
    try:
        graph: Any = torch.onnx.export(
            program,
            output_names=outputs,
            dynamo=True,
            verbose=False,
            optimize=False,
            custom_translation_table=translations(),
        )
    except ImportError as error:
        raise OSError(f"ONNX needs `pip install onnx onnxscript`: {error}") from None
    return graph.model_proto
