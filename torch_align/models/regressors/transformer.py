"""A stage for accuracy before speed: a vision transformer sees the face, and its cells vote."""

from contextlib import nullcontext
from functools import cache
from typing import Any

import safetensors.torch
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, pixel_shuffle

from torch_align.models.features.base import Features
from torch_align.models.features.patches import Crop
from torch_align.models.part import Tuning, check_range
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.models.regressors.voting import count_votes
from torch_align.ops import kernels_apply

# DINOv2-small's.
_PATCH, _CHANNELS, _HEADS, _BLOCKS = 14, 384, 6, 12
_CELL = _PATCH // 2
# The last block's share of the head's learning rate, and each block's share of the next one's.
_TRUNK_RATE, _RATE_DECAY = 0.14, 0.85


@cache
def _has_bfloat16() -> bool:
    return bool(get_host_cpu_features().get("avx512bf16"))


class _EightBitLinear(nn.Module):
    """A linear layer whose weights are whole numbers from -127 to 127, times a scale a row."""

    levels: Tensor
    scale: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.register_buffer("scale", weight.abs().amax(1).clamp_min(1e-12) / 127)
        self.register_buffer("levels", (weight / self.scale[:, None]).round().to(torch.int8))
        self.bias = layer.bias

    def forward(self, input: Tensor) -> Tensor:
        # bfloat16 holds the levels exactly, so the scale comes after the product.
        kind = input.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else input.dtype
        sums = linear(input, self.levels.to(dtype))
        return torch.addcmul(self.bias.to(dtype), sums, self.scale.to(dtype))


def _resample_positions(trunk: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """So that weights learned on a crop of another size are a start for this one."""
    from timm.layers import resample_abs_pos_embed

    if (name := f"{prefix}pos_embed") in state:
        state[name] = resample_abs_pos_embed(state[name], list(trunk.patch_embed.grid_size))


@register
class VotingViT(Regressor):
    """DINOv2-small's first blocks over a `Crop`. The cells near each point vote on its place.

    Args:
        blocks: How many of the 12 are kept.
        frozen: How many of those do not learn.
        width: The channels of the layer that votes.
        reach: How far from a point's current place its voters are, in cells of 7 pixels.
        mirror: Each point's partner, as `Scheme.mirror` has them. With it, the result outside
            training is the mean of the crop's and its mirror image's, in twice the time.
        eight_bit: Whether `quantise` has been called.
        trust: Outside training, the share of the step that is taken. Under 1, the result is a
            mean of this network's and the earlier stages', whose errors partly cancel.
    """

    updatable = False

    def __init__(
        self,
        blocks: int = 10,
        frozen: int = 3,
        width: int = 128,
        reach: float = 2.5,
        mirror: list[int] | None = None,
        eight_bit: bool = False,
        trust: float = 1.0,
    ) -> None:
        super().__init__()
        check_range("blocks", blocks, 1, _BLOCKS)
        check_range("frozen", frozen, 0, blocks)
        check_range("width", width, 1)
        check_range("reach", reach, 0.1)
        check_range("trust", trust, 1e-3, 1)
        self.blocks, self.frozen, self.width, self.reach = blocks, frozen, width, reach
        self.mirror, self.eight_bit, self.trust = mirror, eight_bit, trust
        # Early blocks know where an edge is, and late ones whose it is.
        self.taps = sorted({blocks * third // 3 for third in (1, 2, 3)})

    def build(self, features: Features) -> None:
        from timm.models.vision_transformer import VisionTransformer  # Slow, and few need it.

        if not isinstance(features, Crop):
            raise TypeError(f"a VotingViT reads a Crop, not {type(features).__name__}")
        if features.samples % _PATCH:
            raise ValueError(
                f"a VotingViT needs a multiple of {_PATCH} samples, not {features.samples}"
            )
        if self.mirror and sorted(self.mirror) != [*range(features.landmarks)]:
            raise ValueError(f"mirror must name each of the {features.landmarks} points once")
        self.samples, self.step = features.samples, features.step
        self.trunk = VisionTransformer(
            img_size=self.samples,
            patch_size=_PATCH,
            in_chans=1,
            num_classes=0,
            embed_dim=_CHANNELS,
            depth=self.blocks,
            num_heads=_HEADS,
            init_values=1.0,
            final_norm=False,
        )
        self.trunk.requires_grad_(False).blocks[self.frozen :].requires_grad_(True)
        self.cells = nn.Linear(len(self.taps) * _CHANNELS, 4 * self.width)
        self.mix = nn.Sequential(nn.GELU(), nn.Conv2d(self.width, self.width, 3, 1, 1), nn.GELU())
        self.votes = nn.Conv2d(self.width, 3 * features.landmarks, 1)
        self.trunk.register_load_state_dict_pre_hook(_resample_positions)
        if self.eight_bit:
            self.quantise()

    def quantise(self) -> None:
        """Round the matrices to 8 bits, for a quarter of the size. They then no longer learn."""
        self.eight_bit = True
        for parent in [*self.modules()]:
            for name, layer in parent.named_children():
                if isinstance(layer, nn.Linear):
                    setattr(parent, name, _EightBitLinear(layer))

    def load_pretrained(self, path: str) -> None:
        """Start from DINOv2-small's weights, named as timm names them."""
        wanted, weights = self.trunk.state_dict(), safetensors.torch.load_file(path)
        if missing := [name for name in wanted if name not in weights]:
            raise ValueError(f"pretrained: {path} is not DINOv2-small: it has no {missing[0]}")
        grey = {"patch_embed.proj.weight": weights["patch_embed.proj.weight"].sum(1, keepdim=True)}
        self.trunk.load_state_dict({name: weights[name] for name in wanted} | grey)

    @property
    def output_layer(self) -> None:
        return None

    def tuning(self, window: float) -> dict[nn.Parameter, Tuning]:
        """Pretrained blocks learn more slowly the earlier they are, and by AdamW alone."""
        found = super().tuning(window)
        for parameter in self.cells.parameters():
            found[parameter] = Tuning(decays=found[parameter].decays)
        for later, block in enumerate(reversed(self.trunk.blocks)):
            for parameter in block.parameters():
                found[parameter] = Tuning(_TRUNK_RATE * _RATE_DECAY**later, found[parameter].decays)
        return found

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        area = self.samples**2
        pixels = features[:, :area].unflatten(1, (1, self.samples, self.samples))
        places = features[:, area:].unflatten(1, (-1, 2))
        if self.training or not self.mirror:
            return self._moves(pixels, places).flatten(1)
        flip, far_side = places.new_tensor([[-1, 1], [self.samples - 1, 0]])
        mirrored = far_side + flip * places[:, self.mirror]
        moves = self._moves(torch.cat((pixels, pixels.flip(3))), torch.cat((places, mirrored)))
        one, other = moves.unflatten(0, (2, -1))
        return (one + flip * other[:, self.mirror]).flatten(1) / 2

    def _moves(self, pixels: Tensor, places: Tensor) -> Tensor:
        # Where the processor has bfloat16, it takes 40% of the time.
        is_short = self.eight_bit and kernels_apply(pixels) and _has_bfloat16()
        with torch.autocast("cpu", torch.bfloat16) if is_short else nullcontext():
            maps = self._maps(pixels).to(places.dtype)
        cells = (places - (_CELL - 1) / 2) / _CELL
        gain = _CELL * self.step * (1 if self.training else self.trust)
        return gain * count_votes(maps, cells, self.reach, self.training)

    def _maps(self, pixels: Tensor) -> Tensor:
        trunk = self.trunk
        assert trunk.cls_token is not None and trunk.pos_embed is not None
        tokens = trunk.patch_embed(pixels)
        tokens = torch.cat((trunk.cls_token.expand(tokens.shape[0], -1, -1), tokens), 1)
        depths = [tokens + trunk.pos_embed]
        block: Any
        for block in trunk.blocks:
            # On a CPU, the fused attention's backward pass makes a step 40% longer.
            block.attn.fused_attn = not (self.training and pixels.is_cpu)
            depths.append(block(depths[-1]))
        read = torch.cat([layer_norm(depths[tap][:, 1:], [_CHANNELS]) for tap in self.taps], 2)
        cells = self.cells(read).unflatten(1, trunk.patch_embed.grid_size).movedim(3, 1)
        return self.votes(self.mix(pixel_shuffle(cells, 2)))
