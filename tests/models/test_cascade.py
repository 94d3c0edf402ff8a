import itertools

import numpy as np
import pytest
import torch
from torch.func import functional_call

from tests.helpers import random_cascade, random_trees, small_cascade, smooth_image, tree_cascade
from torch_align import HOG, Cascade, Linear, Stage

BOX = torch.tensor([[12.0, 10, 52, 54]])


@pytest.mark.parametrize("seed", range(20))
def test_kernels_equal_their_definitions(seed):
    random = np.random.default_rng(seed)
    cascade = random_cascade(
        seed,
        windows=random.uniform(40, 500, 2).tolist(),
        rank=[None, 3][seed % 2],
        cells=int(random.integers(1, 5)),
        samples=int(random.integers(6, 15)),
        orientations=int(random.integers(4, 11)),
        points=[None, [4, 0], [2]][seed % 3],
    )
    sizes = np.exp(random.uniform(0.7, 6, (3, 2))).astype(int)
    images = [smooth_image(3, *size) for size in sizes]
    boxes = torch.tensor([[-2, -1, w * 0.9, h * 0.8] for h, w in sizes]).float()
    pyramid, stage = cascade.pyramid(images, boxes), cascade.stages[0]
    start = cascade.start(boxes) + torch.randn(3, 5, 2)
    for run in (
        lambda shapes: stage.features(pyramid, shapes, cascade.reference),
        lambda shapes: cascade.refine(pyramid, shapes, stages=1)[-1],
    ):
        defined = run(start.clone().requires_grad_())
        with torch.no_grad():
            fast = run(start)
        assert defined.requires_grad
        torch.testing.assert_close(fast, defined, atol=2e-3, rtol=1e-4)


def test_gradients_reach_the_image_the_start_and_r():
    cascade = random_cascade(windows=(500, 200), cells=2, samples=5, orientations=4).double()
    name = "stages.0.regressor.weight"
    image = torch.rand(1, 3, 20, 22, dtype=torch.float64)
    box = torch.tensor([[3.0, 2, 18, 17]], dtype=torch.float64)
    # Off the pixel grid, where bilinear sampling has kinks.
    start = cascade.start(box) + torch.rand(5, 2)
    inputs = [image, start, cascade.get_parameter(name).detach().clone()]

    def run(image, start, weight):
        return functional_call(cascade, {name: weight}, (image, box), {"start": start})

    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert all(grad.any() for grad in torch.autograd.grad(run(*inputs).sum(), inputs))


def test_a_batch_of_different_sizes_equals_its_faces_one_by_one(device):
    cascade = random_cascade().to(device)
    images = [smooth_image(3, 64, 70).to(device), smooth_image(1, 700, 650).to(device)]
    boxes = torch.cat((BOX, BOX * 11)).to(device)
    together = cascade(images, boxes)
    assert together.device.type == device
    for index, image in enumerate(images):
        torch.testing.assert_close(cascade(image[None], boxes[index])[0], together[index])


def test_a_turned_picture_and_start_give_the_turned_result():
    cascade, image = random_cascade(), smooth_image(1, 64, 64)

    def turned(points):
        return torch.stack((points[..., 1], 63 - points[..., 0]), -1)

    start = cascade.start(BOX)
    result = cascade([image.rot90(1, (1, 2))], start=turned(start))
    torch.testing.assert_close(result, turned(cascade([image], start=start)), atol=0.01, rtol=0)


def test_every_stage_gives_the_start_and_ends_with_the_result():
    cascade, images = random_cascade(), smooth_image(3, 64, 64)[None]
    shapes = cascade(images, BOX, every_stage=True)
    assert shapes.shape == (4, 1, 5, 2)
    assert shapes[0].equal(cascade.start(BOX))
    assert shapes[-1].equal(cascade(images, BOX))


@torch.no_grad()
def test_kernels_see_every_change_to_the_weights():
    cascade, images = random_cascade(), smooth_image(3, 64, 64)[None]
    regressor = cascade.stages[-1].regressor
    results = [cascade(images, BOX)]
    regressor.weight.data.mul_(2)
    results.append(cascade(images, BOX))
    regressor.weight.data = regressor.weight.data * 2
    results.append(cascade(images, BOX))
    regressor.weight = torch.nn.Parameter(regressor.weight * 2)
    results.append(cascade(images, BOX))
    assert all(not a.equal(b) for a, b in itertools.pairwise(results))


@torch.no_grad()
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30, 0.0])
def test_kernels_stay_in_bounds_from_any_start(value):
    result = random_cascade()(torch.rand(1, 1, 64, 64), BOX, torch.full((1, 5, 2), value))
    assert result.shape == (1, 5, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.rand(2, 3, 64, 64), BOX), "2 images but 1 boxes"),
        ((torch.rand(1, 64, 64, 3), BOX), r"image 0 must be \(1 or 3, H, W\)"),
        ((torch.zeros(1, 3, 64, 64, dtype=torch.uint8), BOX), "float tensor"),
        ((torch.rand(1, 3, 64, 64), BOX, torch.rand(1, 4, 2)), r"must be \(1, 5, 2\)"),
        ((torch.rand(1, 3, 64, 64),), "pass boxes"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_cascade()(*arguments)


def test_a_stage_cannot_stand_twice():
    with pytest.raises(ValueError, match="already in a cascade"):
        Cascade("five", [Stage(HOG(100), Linear())] * 2)


@torch.no_grad()
def test_hooks_and_subclasses_are_not_skipped_by_the_kernels():
    class Still(Linear):
        def forward(self, features):
            return 0 * super().forward(features)

    cascade, images = random_cascade(windows=[300]), smooth_image(3, 64, 64)[None]
    moved, start = cascade(images, BOX), cascade.start(BOX)
    hook = cascade.stages[0].regressor.register_forward_hook(lambda *call: 0 * call[-1])
    assert cascade(images, BOX).equal(start)
    hook.remove()
    assert cascade(images, BOX).equal(moved)
    cascade.stages[0].regressor = Still()
    cascade.stages[0].regressor.build(cascade.stages[0].features)
    cascade.stages[0].regressor.bias += 9
    assert cascade(images, BOX).equal(start)


@torch.no_grad()
def test_the_features_near_a_point_are_those_that_its_pixels_change():
    cascade, image = random_cascade(windows=[100]), torch.zeros(1, 1, 64, 64)
    hog, start = cascade.stages[0].features, cascade.start(BOX)
    before = hog(cascade.pyramid(image, BOX), start, cascade.reference)
    x, y = start[0, 3].round().long()
    image[..., y, x] = 1
    changed = (hog(cascade.pyramid(image, BOX), start, cascade.reference) != before)[0].nonzero()
    assert changed.flatten().tolist() == hog.features_near(cascade.reference, 1)[3, :72].tolist()


@pytest.mark.parametrize(("name", "value"), [("fpt", False), ("sift", True), ("window", 150.0)])
def test_kernels_see_a_changed_setting(name, value):
    cascade, images = random_cascade(windows=[300]), smooth_image(3, 64, 64)[None]
    with torch.no_grad():
        before = cascade(images, BOX)
        setattr(cascade.stages[0].features, name, value)
        after = cascade(images, BOX)
    assert not after.allclose(before, atol=0.05)
    torch.testing.assert_close(after, cascade(images.requires_grad_(), BOX), atol=2e-3, rtol=0)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_cascade_without_a_reference_face_is_refused(gradients):
    for cascade in (small_cascade(), tree_cascade()):
        with torch.set_grad_enabled(gradients), pytest.raises(ValueError, match="set_shapes"):
            cascade(smooth_image(3, 64, 64)[None], BOX)


def test_boxes_for_is_the_inverse_of_start():
    for cascade, box in (
        (random_cascade(), [10.0, 20, 60, 70]),
        (random_trees(0), [9.0, 2, 50, 90]),
    ):
        boxes = torch.tensor([box])
        labels = cascade.start(boxes)
        labels[:, 2] = torch.nan
        torch.testing.assert_close(cascade.boxes_for(labels), boxes, atol=1e-3, rtol=0)
