import math

import numpy as np
import pytest
import torch

from torch_align.images.picture import Picture
from torch_align.ops import (
    Coverage,
    build_pyramid,
    cell_pooling,
    histograms,
    orientation_bins,
    sample_patches,
)
from torch_align.ops.batched_pyramid import batched_pyramid

COVER = Coverage(margin=0.5, finest=0.02, coarsest=0.15)


@pytest.mark.parametrize("seed", range(25))
def test_pyramid_kernel_equals_its_definition(seed):
    random = np.random.default_rng(seed)
    height, width = np.exp(random.uniform(0.7, 6.3, 2)).astype(int)
    pixels = random.integers(0, 256, (height, width, random.choice([1, 3])), np.uint8)
    centre, half = random.uniform(0, (width - 1, height - 1)), np.exp(random.uniform(0.5, 5.5, 2))
    boxes = [[*(centre - half), *(centre + half)]]
    tensor = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    box = torch.tensor(np.array(boxes), dtype=torch.float32)
    others = torch.rand(3, 70, 900), torch.tensor([[300.0, 5, 420, 60]])
    definitions = (
        batched_pyramid(tensor[None], box, COVER),
        batched_pyramid([tensor, others[0]], torch.cat((box, others[1])), COVER),
    )
    for image in (tensor, Picture(pixels), Picture(pixels[..., ::-1].copy(), "bgr")):
        fast = build_pyramid([image], boxes, COVER)
        for defined in definitions:
            assert fast.levels[0, :, 1:6].equal(defined.levels[0, :, 1:6])
            for one, other in zip(levels_of(fast), levels_of(defined), strict=True):
                torch.testing.assert_close(one, other)


def levels_of(pyramid):
    return [
        pyramid.pixels.as_strided((height, width), (stride, 1), offset)
        for offset, width, height, *_, stride in pyramid.levels[0].tolist()
    ]


@pytest.mark.parametrize("seed", range(6))
def test_the_kernels_gradients_equal_the_definitions(seed):
    torch.manual_seed(seed)
    images = torch.rand(2, 1 + seed % 2 * 2, 101 + 3 * (seed > 2), 120 + 7 * (seed < 3))
    size = 40 * (seed + 1)
    boxes = [[5, 9, 5 + size, 9 + size], [40, 60, 90, 100]]
    inputs = images, 120 * torch.rand(2, 5, 2), torch.randn(2, 2) * (1 + seed / 2)
    tables, pull = (cell_pooling(3, 7), orientation_bins(8)), torch.randn(2, 8, 3, 3, 5)
    grain = torch.rand(2, 9, 9, 5) / 10

    def gradients(dtype, twice):
        given = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
        patches = sample_patches(build_pyramid(given[0], boxes, COVER), *given[1:], 9)
        # Past the edge, neighbours are equal, and a vote's gradient has a kink there.
        total = (histograms(patches + grain, *(table.to(dtype) for table in tables)) * pull).sum()
        found = torch.autograd.grad(total, given, create_graph=twice)
        return torch.autograd.grad(found[0].square().sum(), given) if twice else found

    for twice in (False, True):
        for fast, defined in zip(
            *(gradients(t, twice) for t in (torch.float32, torch.float64)), strict=True
        ):
            assert (fast - defined).norm() < 2e-3 * defined.norm()


def test_pyramid_size_depends_on_the_box_and_not_on_the_picture():
    def size(side, box):
        picture = Picture(np.broadcast_to(np.uint8(9), (side, side, 3)))
        return len(build_pyramid([picture], [box], COVER).pixels)

    assert size(400, [100, 100, 200, 200]) == size(15_000, [100, 100, 200, 200])
    assert size(4000, [800, 800, 1600, 1600]) == size(400, [100, 100, 200, 200])


@pytest.mark.parametrize("step", [(0.6, 0.0), (2.0, 1.0), (-3.0, 6.0)])
def test_every_level_samples_the_original_coordinates(step, device):
    ys, xs = torch.meshgrid(torch.arange(300.0), torch.arange(300.0), indexing="ij")
    ramp = ((xs + 2 * ys) / 900).unsqueeze(0).to(device)
    pyramid = build_pyramid([ramp], [[120, 120, 180, 180]], COVER)
    centre, axis = (
        torch.tensor([[[151.3, 148.9]]], device=device),
        torch.tensor([step], device=device),
    )
    patch = sample_patches(pyramid, centre, axis, 3)[0, ..., 0].cpu() * 900
    (dx, dy), ticks = step, torch.tensor([-1.0, 0, 1])
    expected = 151.3 + 2 * 148.9 + ticks * (dx + 2 * dy) + ticks.unsqueeze(1) * (2 * dx - dy)
    torch.testing.assert_close(patch, expected)


@pytest.mark.parametrize("period", [2, 3, 5])
def test_stripes_finer_than_the_step_do_not_alias(period):
    stripes = (0.5 + 0.5 * (torch.arange(900) * 2 * math.pi / period).cos()).expand(1, 900, 900)
    pyramid = build_pyramid([stripes], [[250, 250, 650, 650]], COVER)
    patch = sample_patches(pyramid, torch.full((1, 1, 2), 450.0), torch.tensor([[15.5, 0]]), 12)
    assert patch.std() < 0.1 * stripes.std()


@pytest.mark.parametrize("orientations", [4, 8, 9])
def test_a_ramp_votes_for_its_own_direction(orientations):
    ticks = torch.arange(8.0)
    for index in range(orientations):
        angle = 2 * math.pi * index / orientations
        patch = (ticks * math.cos(angle) + ticks.unsqueeze(1) * math.sin(angle)).view(1, 8, 8, 1)
        result = histograms(patch, cell_pooling(2, 6), orientation_bins(orientations))
        assert result.shape == (1, orientations, 2, 2, 1)
        assert result[0, index].square().sum() > 0.99


def test_a_flat_patch_has_finite_gradients():
    patch = torch.zeros(1, 8, 8, 1, requires_grad=True)
    histograms(patch, cell_pooling(2, 6), orientation_bins(8)).sum().backward()
    assert patch.grad.isfinite().all()


def test_sampling_stays_within_the_pixels_before_a_tiny_last_face():
    images = [torch.rand(1, 200, 900), torch.rand(1, 2, 2)]
    pyramid = build_pyramid(images, [[0, 0, 900, 9], [0, 0, 2, 2]], COVER)
    offset, width, height, *_, stride = pyramid.levels.unbind(2)
    assert (offset + height * stride + width).max() < len(pyramid.pixels)
