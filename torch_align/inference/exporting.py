"""Cascades and the detector as graphs that run without this library: ONNX and torch.export."""

import copy
import io
import os
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from torch_align.files import write_atomically
from torch_align.inference.aligner import Aligner
from torch_align.models import Cascade, FaceDetector, Judge
from torch_align.models.detectors.search import FACE_SIZE, STRIDE
from torch_align.ops.portable import portable_pyramid

# The detector's pyramid: faces from about 40 pixels high up to 7,000.
_LEVELS = 7


class PortableCascade(nn.Module):
    """(N or 1, 3, H, W) RGB in [0, 1] and (N, 4) boxes to (N, L, 2) points, and any scores."""

    def __init__(self, cascade: Cascade, judge: Judge | None) -> None:
        super().__init__()
        self.cascade, self.judge, self.coverage = cascade, judge, cascade.coverage

    def forward(self, images: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
        pyramid = portable_pyramid(images, boxes, self.coverage)
        points = self.cascade.refine(pyramid, self.cascade.start(boxes))[-1]
        if self.judge is None:
            return (points,)
        return points, self.judge(pyramid, points).sigmoid().prod(1)


class PortableDetector(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to every cell's (B, K, 4) box and (B, K) score.

    Overlapping boxes are left for the caller to suppress.
    """

    def __init__(self, detector: FaceDetector) -> None:
        super().__init__()
        self.detector = detector.fused()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores, level = [], [], images
        for depth in range(1, _LEVELS + 1):
            # Padded, so that no level is ever too small for the graph.
            level = avg_pool2d(pad(level, (0, 2 * STRIDE + 2, 0, 2 * STRIDE + 2), value=0.5), 2)
            logits, across, down, wide, high = self.detector(level).unbind(1)
            columns, rows = (torch.arange(logits.shape[axis]).to(logits) for axis in (2, 1))
            cells = torch.stack((across + columns, down + rows[:, None]), 3).flatten(1, 2)
            centres = (cells * STRIDE + 0.5) * 2**depth - 0.5
            half = (
                torch.stack((wide, high), 3).flatten(1, 2).clamp(-1, 1).exp()
                * FACE_SIZE
                * 2**depth
                / 2
            )
            inside = (centres[..., 0] < images.shape[3]) & (centres[..., 1] < images.shape[2])
            boxes.append(torch.cat((centres - half, centres + half), 2))
            scores.append(logits.flatten(1).sigmoid() * inside)
        return torch.cat(boxes, 1), torch.cat(scores, 1)


def export(
    model: Aligner | FaceDetector,
    path: str | os.PathLike[str],
    format: Literal["onnx", "torch"] = "onnx",
) -> None:
    """Write an aligner's cascade, or a detector, with free batch and image sizes.

    Args:
        model: An aligner whose landmarker is a `Cascade` without trees, or a `FaceDetector`.
        path: The file, which is replaced atomically.
        format: "onnx" needs the onnx and onnxscript packages. "torch" is for `torch.export.load`.
    """
    if format not in ("onnx", "torch"):
        raise ValueError(f"format is 'onnx' or 'torch', not {format!r}")
    free: Any = torch.export.Dim.AUTO
    inputs, sizes = {"images": torch.rand(2, 3, 3000, 3100)}, [{0: free, 2: free, 3: free}]
    if isinstance(model, FaceDetector):
        module: nn.Module = PortableDetector(model)
        outputs = ["boxes", "scores"]
    elif isinstance(cascade := model.landmarker, Cascade) and not cascade.of_trees:
        module, outputs = (
            PortableCascade(cascade, model.judge),
            ["points", "scores"][: 1 + bool(model.judge)],
        )
        inputs = {
            "images": torch.rand(2, 3, 90, 110),
            "boxes": torch.tensor([[10.0, 10, 70, 70]] * 3),
        }
        sizes.append({0: free})
    else:
        kind = type(model.landmarker).__name__
        raise ValueError(f"a {kind} cannot be exported: only one cascade can, and trees go to dlib")
    module = copy.deepcopy(module).cpu().float().eval().requires_grad_(False)
    program = torch.export.export(
        module, tuple(inputs.values()), dynamic_shapes=sizes, strict=False
    )
    # Neither the examples nor the places in our source belong in the file.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    if format == "torch":
        program.example_inputs, content = None, io.BytesIO()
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
