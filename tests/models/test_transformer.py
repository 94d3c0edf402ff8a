import lightning
import pytest
import safetensors.torch
import torch

import torch_align
from tests.helpers import network_cascade, quiet_trainer, randomised, weights
from torch_align import (
    FIVE,
    HOG,
    Aligner,
    Cascade,
    Crop,
    GradientFit,
    LandmarkDataModule,
    Phase,
    Stage,
    VotingViT,
)

BOX = [100, 100, 300, 300]


def voting(blocks=1, frozen=0, **options):
    return Cascade("five", [Stage(Crop(900, 28), VotingViT(blocks, frozen, 8, **options))])


def test_it_learns_behind_a_model_that_stays_as_it_is(cartoons, tmp_path):
    lightning.seed_everything(0, verbose=False)
    first = randomised(network_cascade())
    Aligner(first).save(tmp_path / "first.safetensors")
    cascade = voting(3, 1)
    regressor = cascade.stages[0].regressor
    trunk = {k: v + 0.01 for k, v in regressor.trunk.state_dict().items()}
    trunk["patch_embed.proj.weight"] = torch.randn(384, 3, 14, 14) / 30
    trunk["pos_embed"] = torch.randn(1, 1 + 5 * 5, 384)
    safetensors.torch.save_file(trunk, tmp_path / "trunk.safetensors")
    files = {"pretrained": "trunk.safetensors", "after": "first.safetensors"}
    files = {key: str(tmp_path / name) for key, name in files.items()}
    module = GradientFit(cascade, [Phase(1, [2], 1e-3, 1)], weight_decay=0, **files)
    data = LandmarkDataModule(cartoons, copies=1, batch_size=4, epoch_size=4)
    quiet_trainer(limit_val_batches=0).fit(module, data)

    assert weights(cascade.stages[:2]).equal(weights(first))
    assert cascade.reference.equal(first.reference)
    assert cascade.stages[1].regressor.memory["trained"] is None
    grey = trunk["patch_embed.proj.weight"].sum(1, keepdim=True)
    assert regressor.trunk.patch_embed.proj.weight.equal(grey)
    # Adam's first step is as long as its learning rate.
    names, learned = [f"blocks.{i}.mlp.fc1.weight" for i in range(3)], regressor.trunk.state_dict()
    frozen, early, late = ((learned[name] - trunk[name]).abs().max() for name in names)
    assert 0 == frozen < early < 0.9 * late < 1e-4


def test_eight_bits_give_nearly_the_same_points_and_are_saved_as_they_are(tmp_path, photo):
    aligner, path = (
        Aligner(randomised(voting(mirror=FIVE.mirror))).eval(),
        tmp_path / "a.safetensors",
    )
    exact, count = aligner.predict(photo, BOX).points, len(weights(aligner.landmarker))
    aligner.landmarker.stages[0].regressor.quantise()
    rounded = aligner.predict(photo, BOX).points
    assert 0 < (rounded - exact).abs().max() < 0.5
    aligner.save(path)
    assert path.stat().st_size < 1.25 * count
    assert torch_align.load(path).predict(photo, BOX).points.equal(rounded)


def test_with_a_mirror_a_flipped_crop_gives_flipped_moves():
    regressor = randomised(voting(mirror=FIVE.mirror)).eval().stages[0].regressor
    pixels, places = torch.randn(2, 28, 28), 27 * torch.rand(2, 5, 2)
    flip = torch.tensor([-1, 1])

    def moves(pixels, places):
        return regressor(torch.cat((pixels.flatten(1), places.flatten(1)), 1)).view(2, 5, 2)

    mirrored = moves(pixels.flip(2), torch.tensor([27, 0]) + flip * places[:, FIVE.mirror])
    expected = flip * moves(pixels, places)[:, FIVE.mirror]
    torch.testing.assert_close(mirrored, expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (HOG(100), {}, "reads a Crop"),
        (Crop(490, 30), {}, "multiple of 14"),
        (Crop(), {"blocks": 13}, "blocks must be from 1 to 12"),
        (Crop(), {"mirror": [1, 0]}, "each of the 5 points"),
    ],
)
def test_what_does_not_fit_is_refused(features, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Cascade("five", [Stage(features, VotingViT(**options))])


def test_other_weights_and_other_schemes_are_refused(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "none.safetensors")
    with pytest.raises(ValueError, match="not DINOv2-small"):
        voting().stages[0].regressor.load_pretrained(tmp_path / "none.safetensors")
    with pytest.raises(ValueError, match="same scheme"):
        GradientFit(voting(), after="face68")
