"""What a detector's networks minimise."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from torch_align.solvers.tiles import FACE, IGNORED

# Of the centre, the sides and the roll, beside the score.
_WEIGHTS = (0.6, 0.6, 0.4, 0.4, 0.25, 0.25)


def detector_losses(
    maps: Tensor, targets: Tensor, is_proposer: bool, offsets: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """The losses of the scores and of the boxes, for each face of the targets.

    Args:
        maps: (B, H, W, 7) a network's outputs.
        targets: (B, H, W, 8) as `tiles` makes them.
        is_proposer: Whether the network is that.
        offsets: (B, H, W) are added to the logits first.
    """
    logits, is_face = maps[..., 0] + offsets, targets[..., 0] == FACE
    entropy = binary_cross_entropy_with_logits(logits, is_face.float(), reduction="none")
    if is_proposer:  # Nearly all of its cells are plainly empty.
        entropy = 2 * entropy * (logits.sigmoid() - is_face.float()).abs()
    wanted, faces = targets[is_face], is_face.sum().clamp_min(1)
    box = smooth_l1_loss(maps[is_face][:, 1:], wanted[:, 1:-1], reduction="none", beta=0.1)
    score = (entropy * (targets[..., 0] != IGNORED)).sum()
    return score / faces, wanted[:, -1] @ (box * box.new_tensor(_WEIGHTS)).sum(1) / faces
