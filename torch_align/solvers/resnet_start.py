"""Starting a detector's network from a ResNet-18 that was trained on other pictures."""

from collections import Counter
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from torch_align.models.detectors.convnet import ConvNet

# Its maps are small beside ReLU6's range, and 8 bits would round them coarsely. Each convolution
# is normalised, so one gain on all of them changes nothing else.
_GAIN = 2.0
_LAYERS = {64: "layer1", 128: "layer2", 256: "layer3", 512: "layer4"}


@torch.no_grad()
def start_from_resnet(network: ConvNet, path: str) -> None:
    """Fill the first layer, which then stays as it is, and the residual blocks.

    The file's weights are named as torchvision and timm name them. A block with fewer channels
    inside gets those that matter most.
    """
    weights, steps = safetensors.torch.load_file(path), list(network.steps())
    every, blocks = slice(None), Counter[int]()

    def fill(step: int, layer: str, norm: str, outputs: Any = every, inputs: Any = every) -> None:
        own = weights[f"{layer}.weight"][outputs][:, inputs]
        steps[step][0].load_state_dict({"weight": own})
        steps[step][1].weight.copy_(_GAIN * weights[f"{norm}.weight"][outputs])
        steps[step][1].bias.copy_(_GAIN * weights[f"{norm}.bias"][outputs])

    try:
        fill(0, "conv1", "bn1")
        for step, (layer, _, wiring) in enumerate(steps):
            if wiring.skip:
                name = f"{_LAYERS[layer.out_channels]}.{blocks[layer.out_channels]}"
                blocks[layer.out_channels] += 1
                kept = _importance(weights, name).topk(layer.in_channels).indices
                fill(step - 1, f"{name}.conv1", f"{name}.bn1", outputs=kept)
                fill(step, f"{name}.conv2", f"{name}.bn2", inputs=kept)
                if not steps[wiring.skip - 1][2].clips:
                    fill(wiring.skip - 1, f"{name}.downsample.0", f"{name}.downsample.1")
    except (KeyError, RuntimeError) as error:
        message = f"resnet: {path} is not a ResNet-18 that the last verifier is a part of"
        raise ValueError(message) from error
    nn.ModuleList(steps[0][:2]).requires_grad_(False)


def _importance(weights: dict[str, Tensor], block: str) -> Tensor:
    """How much each channel inside a block moves its result."""
    gain, bias = weights[f"{block}.bn1.weight"], weights[f"{block}.bn1.bias"]
    spread = (torch.linspace(-2.5, 2.5, 11)[:, None] * gain + bias).relu().std(0)
    later = weights[f"{block}.bn2.weight"] / weights[f"{block}.bn2.running_var"].sqrt()
    return spread * (later.square() @ weights[f"{block}.conv2.weight"].square().sum((2, 3))).sqrt()
