"""Landmarkers and detectors as graphs that run without this library: ONNX and torch.export."""

import copy
import io
import os
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from torch_align.files import write_atomically
from torch_align.geometry.faces import FIRST_POINT
from torch_align.inference.aligner import Aligner
from torch_align.models import Detector
from torch_align.ops.batched_pyramid import portable_pyramid
from torch_align.threads import own_threads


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
        pyramid = pyramid or portable_pyramid(images, boxes, self.coverage)
        judged = others[0] if others else points
        return points, self.judge(pyramid, judged)[:, :FIRST_POINT].sigmoid().prod(1)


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
    free = torch.export.Dim.AUTO
    inputs, sizes = {"images": torch.rand(2, 3, 3000, 3100)}, [{0: free, 2: free, 3: free}]
    if isinstance(model, Detector):
        module, outputs = copy.deepcopy(model).portable(), ["boxes", "scores"]
    else:
        module, outputs = _PortableAligner(model), ["points", "scores"][: 1 + bool(model.judge)]
        boxes = torch.tensor([[10.0, 10, 70, 70]] * 3)
        inputs, sizes = {"images": torch.rand(2, 3, 90, 110), "boxes": boxes}, [*sizes, {0: free}]
    module, examples = module.cpu().float().eval().requires_grad_(False), tuple(inputs.values())
    with own_threads():
        program = torch.export.export(module, examples, dynamic_shapes=sizes, strict=False)
    given = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    for name, axes in zip(inputs, sizes, strict=True):
        if fixed := [axis for axis in axes if str(given[name].shape[axis]).isdigit()]:
            advice = "in your own part, write x.shape[0] for len(x), and no int() of a size"
            raise ValueError(f"the export would fix axis {fixed[0]} of {name}: {advice}")
    # Neither the examples nor the places in our source belong in the file.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    if format == "torch":
        # PyTorch 2.6's public setter refuses None.
        program._example_inputs, content = None, io.BytesIO()
        torch.export.save(program, content)
        write_atomically(path, content.getvalue())
        return
    try:
        graph: Any = torch.onnx.export(
            program,
            input_names=[*inputs],
            output_names=outputs,
            dynamo=True,
            verbose=False,
            optimize=False,
        )
    except ImportError as error:
        raise OSError(f"ONNX needs `pip install onnx onnxscript`: {error}") from None
    write_atomically(path, graph.model_proto.SerializeToString())
