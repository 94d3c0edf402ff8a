"""An ONNX graph for any number of faces, as a loop over that of one.

One face's graph has fixed sizes, which makes it several times as quick to export and to run, and
can cut its region from the picture in one copy.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor


@torch.library.custom_op("torch_align::region", mutates_args=())
def region(images: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    """(1, C, h, w) of (B, C, H, W) images, between (3,) indices of image, column and row."""
    images_, columns, rows = map(slice, starts.tolist(), stops.tolist())
    return images[images_, :, rows, columns].clone()


@region.register_fake
def _region_size(images: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    height, width = (torch.library.get_ctx().new_dynamic_size(min=1) for _ in range(2))
    return images.new_empty(1, images.shape[1], height, width)


def translations() -> dict[Any, Any]:
    """As `torch.onnx.export` takes them."""
    from onnxscript import opset18

    def cut(images: Any, starts: Any, stops: Any) -> Any:
        axes: Any = opset18.Constant(value_ints=[0, 3, 2])
        return opset18.Slice(images, starts, stops, axes)

    return {torch.ops.torch_align.region.default: cut}


def over_faces(model: Any, outputs: dict[str, list[int]]) -> None:
    """Make a model of `images`, an index and one box into that of `images` and N `boxes`.

    Args:
        model: A ModelProto, changed in place.
        outputs: The names of the results, each with its shape for one face.
    """
    from onnx import TensorProto, helper, numpy_helper

    info, node = helper.make_tensor_value_info, helper.make_node
    body = copy.deepcopy(model.graph)
    images, index, box = model.graph.input
    body.ClearField("input")
    body.input.extend((index, info("goes_on", TensorProto.BOOL, [])))
    body.node.insert(0, node("Gather", ["boxes", index.name], [box.name]))
    body.node.append(node("Identity", ["goes_on"], ["still_goes_on"]))
    body.output.insert(0, info("still_goes_on", TensorProto.BOOL, []))
    nodes = [
        node("Shape", ["boxes"], ["boxes_shape"]),
        node("Gather", ["boxes_shape", "first_axis"], ["face_count"]),
        node("Loop", ["face_count", ""], [*outputs], body=body),
    ]
    graph = helper.make_graph(
        nodes,
        "faces",
        [
            info(images.name, TensorProto.FLOAT, ["B", 3, "H", "W"]),
            info("boxes", TensorProto.FLOAT, ["N", 4]),
        ],
        [info(key, TensorProto.FLOAT, ["N", *shape]) for key, shape in outputs.items()],
        [numpy_helper.from_array(np.array(0), "first_axis")],
    )
    model.graph.CopyFrom(graph)
