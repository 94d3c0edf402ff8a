import numpy as np
import pytest
import torch
from torch.func import functional_call

import torch_align
from tests.helpers import randomised, smooth_image
from torch_align import HOG, Aligner, Cascade, CellConvolution, Crop, Network, Stage, VotingResNet

BOX = torch.tensor([[12.0, 10, 52, 54]])


def random_network(seed):
    random = np.random.default_rng(seed)
    cells = int(random.integers(2, 5))
    convolutions = [
        CellConvolution(int(random.integers(1, 8)), kernel, shared=bool(random.integers(2)))
        for kernel in [[], [None], [2], [2, 1], [1, None]][seed % 5]
    ]
    hidden = random.integers(1, 40, seed % 3).tolist()
    hog = HOG(200, cells, orientations=int(random.integers(4, 9)), points=[None, [3]][seed % 2])
    return randomised(Cascade("five", [Stage(hog, Network(convolutions, hidden))]), seed)


@pytest.mark.parametrize("seed", range(30))
def test_the_kernel_equals_the_definition(seed):
    cascade, images = random_network(seed), [smooth_image(1, 64, 64) for _ in range(3)]
    defined = cascade(images, BOX.expand(3, 4))
    with torch.no_grad():
        fast = cascade(images, BOX.expand(3, 4))
    assert defined.requires_grad
    assert not defined.allclose(cascade.start(BOX), atol=0.01)
    torch.testing.assert_close(fast, defined, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("shared", [True, False])
def test_a_cell_convolution_is_a_convolution(shared):
    layer, cells = CellConvolution(6, kernel=2, shared=shared), torch.randn(5, 7, 3, 4, 4)
    layer.build(3, cells=4, points=5)
    for point in range(5):
        filters = layer.weight[..., 0 if shared else point].view(6, 3, 2, 2)
        expected = torch.conv2d(cells[point], filters).relu()
        torch.testing.assert_close(layer(cells)[point], expected)


def test_gradients_reach_the_image_and_the_first_layer(device):
    cascade = random_network(1).double().to(device)
    name = "stages.0.regressor.convolutions.0.weight"
    image = torch.rand(1, 1, 64, 64, dtype=torch.float64, device=device, requires_grad=True)
    weight = cascade.get_parameter(name).detach().clone().requires_grad_()

    def run(image, weight):
        return functional_call(cascade, {name: weight}, (image, BOX))

    assert torch.autograd.gradcheck(run, (image, weight), fast_mode=True, nondet_tol=1e-9)


@torch.no_grad()
def test_dropout_acts_in_training_alone():
    cascade = randomised(Cascade("five", [Stage(HOG(200), Network(dropout=0.5))]))
    images = [smooth_image(1, 64, 64)]
    assert cascade.eval()(images, BOX).equal(cascade(images, BOX))
    assert not cascade.train()(images, BOX).equal(cascade(images, BOX))


@torch.no_grad()
def test_a_layer_of_the_wrong_size_never_reaches_the_kernel():
    cascade = random_network(1)
    cascade([smooth_image(1, 64, 64)], BOX)
    cascade.stages[0].regressor.hidden[0].weight = torch.nn.Parameter(torch.zeros(2, 2))
    with pytest.raises(ValueError, match="sizes"):
        cascade([smooth_image(1, 64, 64)], BOX)


def test_networks_are_saved_whole(tmp_path, photo):
    network = Network([CellConvolution(4, 2, shared=True), 3], [9, 7], dropout=0.1)
    stages = [Stage(HOG(200), network), Stage(Crop(600, 32), VotingResNet(8, trust=0.5))]
    aligner = Aligner(randomised(Cascade("five", stages))).eval()
    aligner.save(tmp_path / "mine.safetensors")
    loaded, box = torch_align.load(tmp_path / "mine.safetensors"), [100, 100, 300, 300]
    assert loaded.predict(photo, box).points.equal(aligner.predict(photo, box).points)


@pytest.mark.parametrize(
    ("features", "regressor", "message"),
    [
        (HOG(100), Network([CellConvolution(4, kernel=4)]), "kernel of 4 does not fit in 3"),
        (Crop(), Network(), "reads HOG"),
        (HOG(100), VotingResNet(), "reads a Crop"),
    ],
)
def test_parts_that_do_not_fit_are_refused(features, regressor, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Cascade("five", [Stage(features, regressor)])
