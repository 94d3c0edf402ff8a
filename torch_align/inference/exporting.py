"""Aligners, landmarkers and detectors as graphs that run without this library."""

import copy
import io
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from torch_align.files import write_atomically
from torch_align.geometry.faces import FACE, FIRST_POINT
from torch_align.inference.aligner import Aligner, check_limits
from torch_align.models import Cascade, Detector, FaceDetector, Landmarker
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.object_detector import ObjectDetector
from torch_align.models.detectors.taught import TaughtDetector
from torch_align.models.detectors.whole_picture import WholePictureDetector
from torch_align.ops import Pyramid
from torch_align.ops.batched_pyramid import GivenLevels, batched_pyramid
from torch_align.threads import own_threads

# So large that no level of a pyramid is one pixel across, which a trace would take as fixed.
_IMAGES = 2, 3, 4400, 4500
_BOX = [10.0, 10, 70, 70]
# The graphs repeat what these classes do in these methods, which cannot be traced.
_KNOWN = Landmarker, Cascade, Detector, WholePictureDetector
_KNOWN_SEARCHES = FaceDetector, ObjectDetector, TaughtDetector
_FINDING = "find_faces", "candidates", "select", "distinct"
_SEARCHING = "pyramid", "propose", "search"


class _PortableAligner(nn.Module):
    """(N or 1, 3, H, W) RGB in [0, 1] and (N, 4) boxes to (N, L, 2) points, and any scores."""

    def __init__(self, aligner: Aligner) -> None:
        super().__init__()
        self.landmarker = _frozen(aligner.landmarker)
        self.judge = _frozen(aligner.judge) if aligner.judge else None
        self.locate = self.landmarker.portable()
        self.coverage = self.judge.reader.coverage if self.judge else None

    def forward(self, images: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
        return self.run(images, boxes)[0][:2]

    def run(self, images: Any, boxes: Tensor) -> tuple[tuple[Tensor, ...], Pyramid | None]:
        """The points, with a judge their scores and its logits of a face, and any pyramid."""
        points, pyramid, *others = self.locate(images, boxes)
        if self.judge is None or self.coverage is None:
            return (points,), pyramid
        pyramid = pyramid or batched_pyramid(images, boxes, self.coverage)
        logits = self.judge(pyramid, others[0] if others else points)
        return (points, logits[:, :FIRST_POINT].sigmoid().prod(1), logits[:, FACE]), pyramid


class _OneFace(nn.Module):
    """`run`'s results for a (1, 4) box in one image, without their first axis."""

    def __init__(self, aligner: Aligner) -> None:
        super().__init__()
        self.batched = _PortableAligner(aligner)

    def forward(self, images: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        return tuple(each[0] for each in self.batched.run(images, box)[0])


class _OneFaceOnLevels(nn.Module):
    """The same for a cascade on `GivenLevels`, and then the (K, 7) levels that it asks for."""

    def __init__(self, aligner: Aligner) -> None:
        super().__init__()
        self.batched = _PortableAligner(aligner)

    def forward(self, pixels: Tensor, size: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        results, pyramid = self.batched.run(GivenLevels(pixels, size), box)
        assert pyramid is not None
        return tuple(each[0] for each in (*results, pyramid.levels))


def export(
    model: Aligner | Detector,
    path: str | os.PathLike[str],
    format: Literal["onnx", "torch"] | None = None,
    *,
    whole: bool = False,
    min_face: float = DEFAULT_MIN_FACE,
) -> None:
    """Write an aligner's landmarker, a detector, or all of `predict`, for any size of picture.

    Args:
        model: An aligner, for a graph from (N or 1, 3, H, W) `images` and (N, 4) `boxes` to
            (N, L, 2) `points` and any (N,) `scores`. Or a detector, for one from `images` to
            (B, K, 4) `boxes` and (B, K) `scores`. Trees, `MultiView` and `MTCNN` are refused.
        path: The file, which is replaced atomically.
        format: "onnx" needs the onnx and onnxscript packages. "torch" is for `torch.export.load`.
            By default, "torch" for a .pt2 file and otherwise "onnx".
        whole: Write an aligner with its detector, as an ONNX graph from an (H, W, 3) uint8 RGB
            `image` to the `points`, `boxes`, `scores` and `confidence` of its faces, best first.
        min_face: For the whole graph, as for `predict`.
    """
    format = format or ("torch" if Path(path).suffix.lower() == ".pt2" else "onnx")
    if not isinstance(model, Aligner | Detector):
        raise TypeError(f"model must be a Detector, or an Aligner of this {type(model).__name__}")
    if format not in ("onnx", "torch"):
        raise ValueError(f"format is 'onnx' or 'torch', not {format!r}")
    if whole:
        _check_whole(model, format)
        check_limits(min_face, None)
    elif min_face != DEFAULT_MIN_FACE:
        raise ValueError("min_face is only for the whole graph: pass whole=True, or --whole")
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnx_ir", "onnxscript"))):
        raise OSError("ONNX needs `pip install --upgrade onnx onnxscript`")
    with own_threads():
        if format == "onnx":
            content = _onnx(model, whole, min_face).SerializeToString()
        else:
            content = _program(model)
    write_atomically(path, content)


def _check_whole(model: Aligner | Detector, format: str) -> None:
    if not isinstance(model, Aligner):
        raise TypeError("the whole graph needs an Aligner, not a detector alone")
    if format != "onnx":
        raise ValueError(
            "the whole graph has loops that follow the count of faces, so it is for ONNX alone: "
            "for .pt2, export the detector and the landmarker apart"
        )
    model.landmarker.portable()  # Its own refusal says more.
    finding = _FINDING + _SEARCHING * isinstance(model.detector, FaceDetector)
    for part, names in ((model.landmarker, ("from_detections",)), (model.detector, finding)):
        if name := _own_method(part, *names):
            raise ValueError(
                f"the whole graph cannot hold a {type(part).__name__}, which has its own {name}: "
                "load the model with another detector, or export its landmarker alone"
            )
    model.detector.portable()  # Before the landmarker is traced for nothing.


def _own_method(part: nn.Module, *names: str) -> str | None:
    """The first of these methods that the part has in a form which the graphs do not know."""
    known = {getattr(each, name, None) for each in (*_KNOWN, *_KNOWN_SEARCHES) for name in names}
    return next((name for name in names if getattr(type(part), name, None) not in known), None)


def _program(model: Aligner | Detector) -> bytes:
    if isinstance(model, Detector):
        program = _traced_detector(model)
    else:
        boxes = torch.tensor([_BOX] * 3), [0]
        program = _traced(_PortableAligner(model), images=_any_images(), boxes=boxes)
    program.example_inputs, content = None, io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def _onnx(model: Aligner | Detector, whole: bool, min_face: float) -> Any:
    from torch_align.inference.onnx_graphs import detection, landmarks
    from torch_align.inference.onnx_graphs.whole import whole_graph

    if isinstance(model, FaceDetector) and not _own_method(model, *_FINDING, *_SEARCHING):
        return detection.detector_graph(_frozen(model))
    if isinstance(model, Detector):
        return detection.forward_graph(_traced_detector(model))
    face = landmarks.OneFace(_one_face(model))
    if not whole:
        return landmarks.landmarker_graph(face)
    return whole_graph(model.landmarker, face, _frozen(model.detector), min_face, _traced_detector)


def _traced_detector(detector: Detector) -> Any:
    return _traced(_frozen(detector).portable(), images=_any_images())


def _one_face(aligner: Aligner) -> Any:
    from torch_align.inference.onnx_graphs.pieces import Piece

    outputs = ["points", "score", "face_logit"] if aligner.judge else ["points"]
    fixed: list[int] = []
    box = torch.tensor([_BOX]), fixed
    if not isinstance(aligner.landmarker, Cascade):
        images = torch.empty(1, *_IMAGES[1:]), [2, 3]
        return Piece(_traced(_OneFace(aligner), images=images, box=box), "face", outputs)
    # Only a gather reads the pixels, so their count does not enter the graph.
    pixels, size = (torch.empty(1000), fixed), (torch.tensor([[100, 100]]), fixed)
    program = _traced(_OneFaceOnLevels(aligner), pixels=pixels, size=size, box=box)
    return Piece(program, "face", [*outputs, "levels"])


def _frozen(module: Any) -> Any:
    """A copy for prediction on the CPU."""
    return copy.deepcopy(module).cpu().float().eval().requires_grad_(False)


def _any_images() -> tuple[Tensor, list[int]]:
    return torch.empty(_IMAGES), [0, 2, 3]


def _traced(module: nn.Module, **inputs: tuple[Tensor, list[int]]) -> Any:
    """Each input is an example, and its axes that are free."""
    examples = tuple(example for example, _ in inputs.values())
    sizes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for _, axes in inputs.values()]
    program = torch.export.export(module.eval(), examples, dynamic_shapes=sizes, strict=False)
    given = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    for name, axes in zip(inputs, sizes, strict=True):
        if fixed := [axis for axis in axes if str(given[name].shape[axis]).isdigit()]:
            advice = "in your own part, write x.shape[0] for len(x), and no int() of a size"
            raise ValueError(f"the export would fix axis {fixed[0]} of {name}: {advice}")
    # Neither the examples nor the places in our source belong in the file.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program
